import pytest
import torch

from flowrl.algorithms.optimisers.micro_batches import MicroBatches, bytes_per_row


def test_sizing_counts_each_activation_once_and_no_weight():
    model = torch.nn.Sequential(torch.nn.Linear(100, 300), torch.nn.Tanh(), torch.nn.Linear(300, 300), torch.nn.Tanh())
    assert bytes_per_row(model, lambda rows: model(torch.ones(len(rows), 100))) == 1.5 * 4 * (100 + 300 + 300)


@pytest.mark.parametrize("gigabytes", [0, 1])
def test_the_gradient_is_that_of_the_weighted_loss_however_it_is_cut(gigabytes):
    model = torch.nn.Linear(1, 1, bias=False)
    loss = MicroBatches(model, gigabytes).backward(lambda rows: model(rows[:, None] * 1.0).sum(), torch.arange(4), 0.5)
    assert (model.weight.grad.item(), loss.item()) == pytest.approx((0.5 * 6, 6 * model.weight.item()))
