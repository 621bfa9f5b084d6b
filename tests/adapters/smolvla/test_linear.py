from types import SimpleNamespace

import pytest
import torch
from torch import nn

from flowrl.adapters.smolvla import attention
from flowrl.adapters.smolvla import linear as layers


@pytest.fixture(autouse=True, params=[False, True], ids=["torch's product", "oneDNN"])
def library(request, monkeypatch):
    """Each CPU takes one of the two, so both are forced here."""
    if request.param and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("This torch has no oneDNN.")
    monkeypatch.setattr("flowrl.base.products._USE_ONEDNN", request.param)
    torch.manual_seed(0)


@pytest.mark.parametrize(("rows", "width"), [(5, 400), (200, 400), (200, 40)])
@pytest.mark.parametrize("bias", [False, True])
def test_a_large_product_has_torchs_output_and_adds_torchs_gradients(bias, rows, width):
    module, x = nn.Linear(300, width, bias), torch.randn(2, rows, 300, requires_grad=True)
    direction = torch.randn(2, rows, width) / rows
    expected = module(x)
    of_x, of_weight = torch.autograd.grad(expected, [x, module.weight], direction)
    module.weight.grad = torch.ones_like(module.weight)
    layers.linear(module, x).backward(direction)
    torch.testing.assert_close((x.grad, module.weight.grad), (of_x, of_weight + 1))
    with torch.no_grad():
        torch.testing.assert_close(layers.linear(module, x), expected)


@pytest.mark.parametrize(("name", "activation"), [("gelu_pytorch_tanh", nn.GELU("tanh")), ("relu", nn.ReLU())])
def test_a_vision_mlp_keeps_its_own_activation(name, activation):
    mlp = SimpleNamespace(fc1=nn.Linear(300, 400), activation_fn=activation, config=SimpleNamespace(hidden_act=name))
    x = 3 * torch.randn(2, 5, 300)
    with torch.no_grad():
        torch.testing.assert_close(layers.activated(mlp, x), activation(mlp.fc1(x)))


def test_attention_head_by_head_equals_the_fused_kernel(monkeypatch):
    query, key, value = torch.randn(3, 2, 256, 3, 48)
    fused = nn.functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in (query, key, value)))
    monkeypatch.setattr(attention, "mkl_lags", lambda _: True)
    monkeypatch.setattr(attention, "F", None)
    with torch.no_grad():
        torch.testing.assert_close(attention.attend_to_all(query, key, value), fused.transpose(1, 2).flatten(2))


def test_a_wrapped_layer_is_called_however_large_it_is():
    class Doubled(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layer, x = Doubled(400, 400), torch.randn(3, 400)
    assert layers.linear(layer, x).equal(layer(x))
