import copy

import pytest
import torch

from flowrl.algorithms.optimisers.muon import Muon
from flowrl.algorithms.optimisers.whitening import WhitenedMuon


def stepped(optimiser, weight, gradients):
    for gradient in gradients:
        weight.grad = gradient.clone()
        optimiser.step()
    return weight.detach().clone()


@pytest.mark.parametrize("outputs", [8, 48])
def test_it_fits_correlated_inputs_far_closer_than_muon_at_any_of_its_rates(outputs):
    mixing = torch.linalg.qr(torch.randn(24, 24)).Q * torch.logspace(0, -2, 24)[:, None]
    inputs = torch.randn(1024, 24) @ mixing
    targets = inputs @ torch.linalg.solve(mixing, torch.randn(24, outputs)) / 100

    def error(kind, lr):
        weight = torch.nn.Parameter(torch.zeros(outputs, 24))
        optimiser = kind([weight], lr)
        for step, rows in enumerate(torch.randint(1024, (60, 32))):
            optimiser.param_groups[0]["lr"] = lr * (1 - step / 60)
            optimiser.zero_grad()
            (inputs[rows] @ weight.T - targets[rows]).square().mean().backward()
            optimiser.step()
        return (inputs @ weight.T - targets).square().mean()

    rates = (0.003, 0.01, 0.03, 0.1, 0.3)
    assert min(error(WhitenedMuon, lr) for lr in rates) < 0.5 * min(error(Muon, lr) for lr in rates)


def test_a_skipped_step_leaves_no_trace_and_a_zero_gradient_moves_nothing():
    gradients = torch.randn(3, 8, 12)
    weight, other = (torch.nn.Parameter(torch.zeros(8, 12)) for _ in range(2))
    optimiser = WhitenedMuon([weight], 0.1)
    assert not stepped(optimiser, weight, 0 * gradients[:1]).any()
    stepped(optimiser, weight, gradients[:2])
    optimiser.found_inf = torch.ones(())
    stepped(optimiser, weight, torch.nan * gradients[:1])
    optimiser.found_inf = torch.zeros(())
    assert stepped(optimiser, weight, gradients[2:]).equal(stepped(WhitenedMuon([other], 0.1), other, gradients))


def test_it_goes_on_from_muons_state():
    weight = torch.nn.Parameter(torch.zeros(8, 12))
    plain, whitened = Muon([weight], 0.1), WhitenedMuon([weight], 0.1)
    before = stepped(plain, weight, torch.randn(2, 8, 12))
    whitened.load_state_dict(copy.deepcopy(plain.state_dict()))
    step = stepped(whitened, weight, torch.randn(1, 8, 12)) - before
    assert step.square().mean().sqrt() == pytest.approx(4 * 0.2 * 0.1)


def test_a_matrix_with_many_inputs_takes_muons_step():
    gradients = torch.randn(2, 4, 513)
    ours, theirs = (torch.nn.Parameter(torch.zeros(4, 513)) for _ in range(2))
    assert stepped(WhitenedMuon([ours], 0.1), ours, gradients).equal(stepped(Muon([theirs], 0.1), theirs, gradients))
