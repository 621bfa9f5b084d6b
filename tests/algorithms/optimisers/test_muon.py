import pytest
import torch

from flowrl.algorithms.optimisers import muon

SHAPES = [(24, 32), (24, 96), (96, 24)]


def orthogonalise(matrix):
    """Between two others, which must not matter."""
    return muon.orthogonalise([torch.randn_like(matrix), matrix, 100 * torch.randn_like(matrix)])[1]


def distance_from_torchs(shape):
    ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for _ in range(2))
    reference = torch.optim.Muon([theirs], lr=1, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimizers = muon.Muon([ours], lr=1), reference
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    return (ours - theirs).norm() / theirs.norm()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_step_is_near_torchs_own(shape):
    assert distance_from_torchs(shape) < 0.25  # each has a ripple of its own around the exact step


@pytest.mark.parametrize("shape", SHAPES)
def test_singular_values_come_near_one_and_their_vectors_stay(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    core = left.T @ orthogonalise(left * torch.logspace(0, -2.5, min(shape)) @ right) @ right.T
    assert 0.76 < core.diagonal().min() <= core.diagonal().max() < 1.08
    torch.testing.assert_close(core, core.diagonal().diag(), atol=5e-3, rtol=0)


@pytest.mark.parametrize("size", [1e-9, 1.0])
def test_a_gradient_of_rank_one_or_zero_gains_no_new_directions(size):
    gradient = size * torch.ones(240, 1) * torch.rand(1, 2048)
    first, second, *_ = torch.linalg.svdvals(orthogonalise(gradient))
    assert 0.76 < first < 1.08
    assert second < 0.02
    assert not orthogonalise(0 * gradient).any()


@pytest.mark.parametrize("tall", [False, True])
def test_a_large_matrix_is_orthogonalised_in_strips_and_takes_as_long_a_step(tall):
    gradient = torch.randn(360, 500) * torch.logspace(0, -1, 360)[:, None]
    weight = torch.nn.Parameter(torch.zeros(500, 360) if tall else torch.zeros(360, 500))
    weight.grad = gradient.T.contiguous() if tall else gradient
    muon.Muon([weight], lr=-1 / (0.2 * 500**0.5)).step()
    step = weight.detach().T if tall else weight.detach()
    values = torch.linalg.svdvals(step.unflatten(0, (3, 120)))
    assert 0.76 < values.min() <= values.max() < 1.08
    assert torch.cosine_similarity(step, gradient).min() > 0.8


def test_its_switch_for_skipping_goes_to_the_weights_device():
    """MPS never sets it, so there it stays where it was made."""
    weight = torch.nn.Parameter(torch.zeros(4, 6, device="meta"))
    weight.grad, optimiser, seen = torch.zeros_like(weight), muon.Muon([weight], lr=1), []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function in (torch.where, torch.Tensor.addcmul_):
                seen.extend(argument.device.type for argument in args)
            return function(*args, **kwargs or {})

    with Watch():
        optimiser.step()
    assert set(seen) == {"meta"}
