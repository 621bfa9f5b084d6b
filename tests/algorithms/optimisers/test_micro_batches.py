import torch

from flowrl.algorithms.optimisers.micro_batches import bytes_per_row


def test_sizing_counts_each_activation_once_and_no_weight():
    model = torch.nn.Sequential(torch.nn.Linear(100, 300), torch.nn.Tanh(), torch.nn.Linear(300, 300), torch.nn.Tanh())
    assert bytes_per_row(model, lambda rows: model(torch.ones(len(rows), 100))) == 1.5 * 4 * (100 + 300 + 300)
