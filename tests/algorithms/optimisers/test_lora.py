import copy
import json

import numpy as np
import pytest
import torch

from flowrl.algorithms.optimisers.lora import LoRA
from flowrl.algorithms.optimisers.rounding import stochastically_rounded
from flowrl.base.errors import FlowRLError
from flowrl.rollout.buffer import ObservationBuffer
from flowrl.rollout.settings import MemoryConfig
from flowrl.rollout.store import Store
from support.commands import COACH, run_command, train
from support.models import load, observations, save_smolvla

WITH_LORA = (*COACH, "algo.lora_rank=2", "eval.validation_episodes=0")


@pytest.mark.parametrize("fused", [True, False])
def test_the_merged_backbone_computes_what_the_factors_did(tiny, fused, monkeypatch):
    monkeypatch.setattr("flowrl.adapters.smolvla.linear._LARGE", 0)  # as at full size, where layers are not called
    adapter = load(tiny)
    adapter.fused = fused
    batch = adapter.preprocess(*observations(adapter))
    names = list(adapter.policy.state_dict())
    lora = LoRA(adapter, rank=2, seed=0)
    with torch.no_grad():
        before = adapter.encode(batch).keys
        with lora.phase(np.random.default_rng(0)):
            for factor in lora.factors:
                factor.normal_(0, 0.1)
            learned = adapter.encode(batch).keys
        merged = adapter.encode(batch).keys
        with lora.phase(np.random.default_rng(0)):
            next_phase = adapter.encode(batch).keys
    assert (learned - before).norm() > 0.1 * before.norm()
    torch.testing.assert_close(merged, learned, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(next_phase, learned, atol=1e-4, rtol=1e-4)
    assert list(adapter.policy.state_dict()) == names


@pytest.mark.parametrize("trained", [0, 1])
def test_stored_stems_give_what_the_frames_would_without_the_frozen_layers(tmp_path, trained):
    adapter = load(save_smolvla(tmp_path / "start", cameras=("top", "side")))
    layers = adapter.model.vlm_with_expert.get_vlm_model().vision_model.encoder.layers
    layers.extend(copy.deepcopy(layers[0]) for _ in range(2))
    lora = LoRA(adapter, rank=2, seed=0, vision_layers=trained)
    seen, instructions = observations(adapter)
    buffer = ObservationBuffer(adapter, Store(adapter.device, MemoryConfig(ram_gb=1e-6), tmp_path))
    with torch.no_grad():
        played = adapter.prefix_of(seen, instructions)
    rows = torch.tensor(buffer.add(seen, instructions, played))
    assert adapter.passes.count == 3

    frozen_calls = []
    for layer in layers[: 3 - trained]:
        layer.layer_norm1.register_forward_hook(lambda *_: frozen_calls.append(1))
    with lora.phase(np.random.default_rng(0)):
        for factor in lora.factors:
            factor.data.normal_(0, 0.1)
        from_stems = buffer.prefixes(rows).keys
        assert not frozen_calls
        assert adapter.passes.count == 3 + 3 * 2 * (trained + 1) / 4
        adapter.fused = False
        by_lerobot = adapter.prefix_of(seen, instructions).keys
    mask = played.mask[:, None, None, :, None]
    assert (from_stems - played.keys).norm() > 0.1 * played.keys.norm()
    torch.testing.assert_close(from_stems * mask, by_lerobot * mask, atol=1e-4, rtol=1e-4)
    changed = {int(name.split(".layers.")[1][0]) for name in adapter.trained() if "vision_model" in name}
    assert changed == set(range(3 - trained, 3))


def test_without_the_fused_pass_no_layer_can_be_skipped(tiny):
    adapter = load(tiny)
    adapter.fused = False
    with pytest.raises(FlowRLError, match=r"algo\.lora_layers=null"):
        LoRA(adapter, rank=2, seed=0, vision_layers=0)


def test_rounding_keeps_a_change_that_is_smaller_than_the_gap_on_average():
    weights = torch.tensor([1.0, 1.0, -0.75, 0.0, 0.5]).repeat(20_000, 1)
    change = torch.tensor([1e-3, -1e-3, 5e-4, 0, 0])
    rounded = stochastically_rounded(weights + change, torch.bfloat16, torch.Generator().manual_seed(0))
    assert rounded.dtype == torch.bfloat16
    torch.testing.assert_close((rounded - weights).mean(0), change, atol=6e-5, rtol=0)
    assert rounded[:, 3:].equal(weights[:, 3:].bfloat16())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_run_changes_the_backbones_matrices_and_stock_lerobot_loads_them_exactly(tmp_path, dtype):
    start = save_smolvla(tmp_path / "start", "bfloat16")
    train(start, tmp_path / "run", *WITH_LORA, f"policy.backbone_dtype={dtype}", "train.iterations=1")
    before, after = (load(path).checkpoint.stored for path in (start, tmp_path / "run"))
    assert after.keys() == before.keys()
    changed = [name for name in after if ".vlm." in name and not after[name].float().equal(before[name].float())]
    assert all(part in " ".join(changed) for part in ("vision_model", "connector", "text_model.layers.0"))
    assert all(after[name].ndim == 2 for name in changed)
    rounded = [after[name] for name in load(start).checkpoint.stock_dtypes.keys() & changed]
    assert rounded
    assert all(weight.bfloat16().float().equal(weight.float()) for weight in rounded)
    assert run_command("export", ["policy.path=run", "dir=out", "eval.episodes=1"]) == 0
    assert json.loads((tmp_path / "out/export.json").read_text())["update"]["relative_error"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("layers", [0, "null"])
def test_a_stop_changes_nothing(tiny, tmp_path, layers):
    settings = (*WITH_LORA, f"algo.lora_layers={layers}", "train.iterations=2")
    train(tiny, tmp_path / "whole", *settings, "run.save_every=1")
    (tmp_path / "whole/last").resolve().rename(tmp_path / "uninterrupted")
    (tmp_path / "whole/last").unlink()
    (tmp_path / "whole/last").symlink_to("steps/000001")
    (tmp_path / "whole/summary.json").unlink()
    train(tiny, tmp_path / "whole", *settings, "run.resume=true")
    assert run_command("diff", ["a=whole", "b=uninterrupted"]) == 0
