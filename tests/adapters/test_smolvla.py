import numpy as np
import pytest
import torch
from lerobot.policies.smolvla import smolvlm_with_expert

import support
from flowrl.adapters import smolvla_fused

OPTIONS = {
    "cross attention": {},
    "self attention": {"attention_mode": "self_attn"},
    "only cross attention": {"self_attn_every_n_layers": -1},
    "fewer expert layers, self": {"self_attn_every_n_layers": 3, "num_expert_layers": 1},
    "fewer expert layers, cross": {"self_attn_every_n_layers": -1, "num_expert_layers": 1},
    "prompts padded to the limit": {"pad_language_to": "max_length"},
    "padded prefix": {"prefix_length": 80},
    "empty cameras": {"empty_cameras": 2},
    "special tokens and an empty camera": {"add_image_special_tokens": True, "empty_cameras": 1},
    "two cameras, whole chunk": {"cameras": ("top", "side"), "n_action_steps": 6},
    "an expert wide enough for the transposed product": {"expert_width_multiplier": 3},
    "aloha": {"adapt_to_pi_aloha": True, "sizes": (14, 14)},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_fused_outputs_and_gradients_equal_stock(tmp_path, options):
    folder = support.save_smolvla(tmp_path / "model", **options)
    adapter = support.load(folder)
    assert adapter.fused
    np.testing.assert_allclose(support.flowrl_actions(adapter), support.stock_actions(folder, adapter), atol=1e-5)

    x, t = torch.randn(3, 2, adapter.length, adapter.padded_size), torch.rand(3, 2)
    results = []
    for adapter.fused in (True, False):
        prefix = adapter.encode(adapter.preprocess(*support.observations(adapter)))
        v = adapter.velocity(prefix)(x, t)
        results.append((v, prefix.features, torch.autograd.grad(v.square().mean(), list(adapter.trained().values()))))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_gradients_that_are_added_in_place_equal_stock(tmp_path):
    adapter = support.load(support.save_smolvla(tmp_path / "model", expert_width_multiplier=3))
    prefix, weights = adapter.encode(adapter.preprocess(*support.observations(adapter))), adapter.trained().values()
    x, t = torch.randn(3, 2, adapter.length, adapter.padded_size), torch.rand(3, 2)
    results = []
    for adapter.fused in (True, False):
        for weight in weights:
            weight.grad = torch.full_like(weight, 0.01)
        adapter.velocity(prefix)(x, t).square().mean().backward()
        results.append([weight.grad for weight in weights])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_the_ways_of_encoding_large_images_and_models_give_the_same_prefix(adapter, monkeypatch):
    batch = adapter.preprocess(*support.observations(adapter))
    whole = adapter.encode(batch)
    monkeypatch.setattr(smolvla_fused, "_CPU_PIXELS", 2 * 64 * 64)
    monkeypatch.setattr("flowrl.adapters.linear._LARGE", 0)
    torch.testing.assert_close(adapter.encode(batch).tensors(), whole.tensors(), atol=1e-5, rtol=1e-5)


def test_padding_and_empty_cameras_take_no_tokens(tmp_path, adapter):
    padded = support.save_smolvla(tmp_path / "model", pad_language_to="max_length", empty_cameras=2, prefix_length=200)
    shapes = [
        each.encode(each.preprocess(*support.observations(each, 1))).mask for each in (adapter, support.load(padded))
    ]
    assert shapes[0].shape == shapes[1].shape
    assert shapes[1].all()


def test_a_changed_lerobot_falls_back_to_stock(tiny, monkeypatch):
    rope, warnings = smolvlm_with_expert.apply_rope, []
    monkeypatch.setattr(smolvlm_with_expert, "apply_rope", lambda x, positions: rope(x, positions, 50))
    monkeypatch.setattr("flowrl.adapters.smolvla.log.warning", lambda message, *_: warnings.append(message))
    adapter = support.load(tiny)
    assert not adapter.fused
    assert "stock path" in warnings[0]
    np.testing.assert_allclose(support.flowrl_actions(adapter), support.stock_actions(tiny, adapter), atol=1e-5)


def test_only_the_layers_that_the_expert_reads_are_kept(tmp_path):
    adapter = support.load(support.save_smolvla(tmp_path / "model", self_attn_every_n_layers=3, num_expert_layers=1))
    prefix = smolvla_fused.encode(adapter.policy, adapter.preprocess(*support.observations(adapter)))
    assert prefix.keys.shape[1] == 1


@pytest.mark.parametrize(
    ("fast", "stored", "expected"),
    [(True, "bfloat16", "bfloat16"), (False, "bfloat16", "float32"), (True, "float32", "float32")],
)
def test_the_backbones_dtype_follows_the_hardware(tmp_path, monkeypatch, fast, stored, expected):
    monkeypatch.setattr("flowrl.hardware.has_fast_bf16", lambda _: fast)
    adapter = support.load(support.save_smolvla(tmp_path / "model", stored))
    assert {weight.dtype for weight in adapter.policy.model.vlm_with_expert.vlm.parameters()} == {
        getattr(torch, expected)
    }
    assert {weight.dtype for weight in adapter.trained().values()} == {torch.float32}
