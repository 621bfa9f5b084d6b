import numpy as np
import pytest
import torch
from lerobot.policies.smolvla import smolvlm_with_expert

from flowrl.adapters.smolvla import attention, fused
from flowrl.adapters.smolvla.layers import gated_mlp, rms_norm
from flowrl.base import threads
from flowrl.checkpoints.processors import Processors
from support.models import flowrl_actions, load, observations, save_smolvla, stock_actions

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
    "an expert wide enough for the large layers' product": {"expert_width_multiplier": 3},
    "aloha": {"adapt_to_pi_aloha": True, "sizes": (14, 14)},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_fused_outputs_and_gradients_equal_stock(tmp_path, options):
    folder = save_smolvla(tmp_path / "model", **options)
    adapter = load(folder)
    assert adapter.fused
    np.testing.assert_allclose(flowrl_actions(adapter), stock_actions(folder, adapter), atol=1e-5)

    x, t = torch.randn(3, 2, adapter.length, adapter.padded_size), torch.rand(3, 2)
    results = []
    for adapter.fused in (True, False):
        prefix = adapter.encode(adapter.preprocess(*observations(adapter)))
        v = adapter.velocity(prefix)(x, t)
        results.append((v, prefix.features, torch.autograd.grad(v.square().mean(), list(adapter.trained().values()))))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_gradients_that_are_added_in_place_equal_stock(tmp_path):
    adapter = load(save_smolvla(tmp_path / "model", expert_width_multiplier=3))
    prefix, weights = adapter.encode(adapter.preprocess(*observations(adapter))), adapter.trained().values()
    x, t = torch.randn(3, 2, adapter.length, adapter.padded_size), torch.rand(3, 2)
    results = []
    for adapter.fused in (True, False):
        for weight in weights:
            weight.grad = torch.full_like(weight, 0.01)
        adapter.velocity(prefix)(x, t).square().mean().backward()
        results.append([weight.grad for weight in weights])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_the_attention_that_a_gpu_uses_gives_the_same_outputs_and_gradients(adapter, monkeypatch):
    x, t = torch.randn(3, 2, adapter.length, adapter.padded_size), torch.rand(3, 2)
    results = []
    for way in (attention._by_products, attention._by_kernel):
        monkeypatch.setattr(attention, "_by_products", way)
        prefix = adapter.encode(adapter.preprocess(*observations(adapter)))
        assert not prefix.mask.all()
        v = adapter.velocity(prefix)(x, t)
        results.append((v, prefix.features, torch.autograd.grad(v.square().mean(), list(adapter.trained().values()))))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("size", [1e-5, 1.0, 1e3])
def test_the_norm_and_the_mlp_have_the_gradients_of_lerobots_modules(adapter, size):
    layer = adapter.policy.model.vlm_with_expert.lm_expert.layers[0]
    norm, mlp = layer.post_attention_layernorm, layer.mlp
    norm.weight.data.uniform_(-2, 2)
    x = (size * (1 + torch.randn(3, 5, len(norm.weight)))).requires_grad_()
    direction, inputs = torch.randn_like(x), [x, norm.weight, *mlp.parameters()]
    ours, theirs = (
        torch.autograd.grad(y, inputs, direction) for y in (gated_mlp(mlp, rms_norm(norm, x)), mlp(norm(x)))
    )
    for mine, expected in zip(ours, theirs, strict=True):
        assert (mine - expected).norm() < 1e-5 * expected.norm()


def test_the_ways_of_encoding_large_images_and_models_give_the_same_prefix(adapter, monkeypatch):
    batch = adapter.preprocess(*observations(adapter, 4))
    whole = adapter.encode(batch)
    monkeypatch.setattr("flowrl.adapters.smolvla.vision._CPU_PATCHES", 64)
    monkeypatch.setattr("flowrl.adapters.smolvla.linear._LARGE", 0)
    vision, seen_by = adapter.policy.model.vlm_with_expert.get_vlm_model().vision_model, []
    hook = vision.post_layernorm.register_forward_hook(lambda *_: seen_by.append(torch.get_num_threads()))
    with hook, threads.limited(2), torch.no_grad():
        torch.testing.assert_close(adapter.encode(batch).tensors(), whole.tensors(), atol=1e-5, rtol=1e-5)
        assert torch.get_num_threads() == 2
    assert seen_by == [1] * 4


def test_a_large_bf16_backbone_gives_the_fp32_prefix_up_to_rounding(tiny, adapter, monkeypatch):
    monkeypatch.setattr("flowrl.adapters.smolvla.linear._LARGE", 0)
    batch = adapter.preprocess(*observations(adapter))
    with torch.no_grad():
        exact, rounded = (each.encode(batch).values for each in (adapter, load(tiny, backbone_dtype="bfloat16")))
    assert rounded.dtype == torch.bfloat16
    assert (rounded - exact).norm() < 0.02 * exact.norm()


def test_padding_and_empty_cameras_take_no_tokens(tmp_path, adapter):
    padded = save_smolvla(tmp_path / "model", pad_language_to="max_length", empty_cameras=2, prefix_length=200)
    shapes = [each.encode(each.preprocess(*observations(each, 1))).mask for each in (adapter, load(padded))]
    assert shapes[0].shape == shapes[1].shape
    assert shapes[1].all()


def test_a_changed_lerobot_falls_back_to_stock(tiny, monkeypatch):
    rope, warnings = smolvlm_with_expert.apply_rope, []
    monkeypatch.setattr(smolvlm_with_expert, "apply_rope", lambda x, positions: rope(x, positions, 50))
    monkeypatch.setattr("flowrl.adapters.smolvla.adapter.log.warning", lambda message, *_: warnings.append(message))
    adapter = load(tiny)
    assert not adapter.fused
    assert "stock path" in warnings[0]
    np.testing.assert_allclose(flowrl_actions(adapter), stock_actions(tiny, adapter), atol=1e-5)


def test_only_the_layers_that_the_expert_reads_are_kept(tmp_path):
    adapter = load(save_smolvla(tmp_path / "model", self_attn_every_n_layers=3, num_expert_layers=1))
    prefix = adapter.encode(adapter.preprocess(*observations(adapter)))
    assert prefix.keys.shape[1] == 1


@pytest.mark.parametrize(
    ("fast", "stored", "expected"),
    [(True, "bfloat16", "bfloat16"), (False, "bfloat16", "float32"), (True, "float32", "float32")],
)
def test_the_backbones_dtype_follows_the_hardware(tmp_path, monkeypatch, fast, stored, expected):
    monkeypatch.setattr("flowrl.base.devices.has_fast_bf16", lambda _: fast)
    adapter = load(save_smolvla(tmp_path / "model", stored))
    assert {weight.dtype for weight in adapter.policy.model.vlm_with_expert.vlm.parameters()} == {
        getattr(torch, expected)
    }
    assert {weight.dtype for weight in adapter.trained().values()} == {torch.float32}


def test_the_backbone_is_cast_before_it_goes_to_the_device(tiny, monkeypatch):
    moved, to = [], torch.nn.Module.to

    def noting(module, device):
        if torch.device(device).type == "meta":
            moved.append({weight.dtype for name, weight in module.named_parameters() if ".vlm." in name})
        return to(module, "cpu")

    monkeypatch.setattr("flowrl.base.devices.choose_device", lambda _: torch.device("meta"))
    monkeypatch.setattr("flowrl.checkpoints.processors.Processors.load", on_the_cpu(Processors.load))
    monkeypatch.setattr("lerobot.policies.smolvla.modeling_smolvla.SmolVLAPolicy.to", noting)
    assert load(tiny, backbone_dtype="bfloat16").fused
    assert moved == [{torch.bfloat16}]


def on_the_cpu(load_processors):
    return lambda folder, config, stats: load_processors(folder, setattr(config, "device", "cpu") or config, stats)


def test_a_device_whose_kernels_give_other_actions_gets_the_stock_path(adapter, monkeypatch):
    monkeypatch.setattr(adapter.policy, "to", lambda _: None)
    monkeypatch.setattr(fused, "rms_norm", lambda _, x: 3 * x)
    adapter.move_to(torch.device("cuda"))
    assert not adapter.fused


def test_the_expert_in_bf16_has_fp32s_gradients_up_to_rounding(tmp_path):
    adapter = load(save_smolvla(tmp_path / "model", expert_width_multiplier=3))
    prefix, weights = adapter.encode(adapter.preprocess(*observations(adapter))), list(adapter.trained().values())
    x, t, gradients = torch.randn(3, 2, adapter.length, adapter.padded_size), torch.rand(3, 2), []
    for adapter.expert_dtype in (torch.float32, torch.bfloat16):
        of_each = torch.autograd.grad(adapter.velocity(prefix)(x, t).square().mean(), weights)
        gradients.append(torch.cat([gradient.flatten() for gradient in of_each]))
    exact, rounded = gradients
    assert {weight.dtype for weight in weights} == {rounded.dtype} == {torch.float32}
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.03


@pytest.mark.parametrize("is_broken", [False, True])
def test_the_expert_stays_in_fp32_where_bf16_goes_wrong(adapter, monkeypatch, is_broken):
    if is_broken:
        monkeypatch.setattr("flowrl.adapters.smolvla.fused.in_dtype", None)
    adapter.use_bf16_expert()
    assert adapter.fused
    assert adapter.expert_dtype == (torch.float32 if is_broken else torch.bfloat16)
