import pytest
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig

from flowrl.adapters.smolvla import fused
from flowrl.starter import cloning
from flowrl.starter.model import small_smolvla, write_backbone
from support.commands import run_command
from support.models import load


def test_the_starters_builder_keeps_the_backbone_and_renews_the_expert(tmp_path):
    whole = ["dir=first", "backbone_episodes=4", "backbone_steps=2", "episodes=1", "expert_steps=2"]
    assert run_command("starter", whole) == 0
    short = ["episodes=1", "expert_steps=2", "chunk_size=50", "n_action_steps=10", "max_action_dim=32"]
    assert run_command("starter", ["dir=second", "backbone=first", *short]) == 0
    first, second = load(tmp_path / "first"), load(tmp_path / "second")
    assert (second.config.chunk_size, second.executed, second.padded_size) == (50, 10, 32)
    for name, weight in second.checkpoint.stored.items():
        assert weight.equal(first.checkpoint.stored[name]) == (name not in second.trained())


def test_the_full_size_recipe_has_smolvlas_shape_and_still_teaches_whole_chunks(tmp_path, monkeypatch):
    write_backbone(tmp_path / "vlm", "bfloat16")
    small_smolvla(tmp_path / "vlm").model.vlm_with_expert.vlm.bfloat16().save_pretrained(tmp_path / "vlm")
    shapes, velocity = [], fused.FusedVelocity
    monkeypatch.setattr(fused, "FusedVelocity", lambda *a: shapes.append((len(a[1]), a[2])) or velocity(*a))
    small = ["vlm=vlm", "vlm_layers=2", "image_size=64", "episodes=1", "expert_steps=8"]
    assert run_command("starter", ["recipe=full_size", *small, "dir=start"]) == 0
    assert shapes[-8:] == [(32, 16)] * 7 + [(11, 50)]
    ours, lerobots = load(tmp_path / "start").config, SmolVLAConfig(device="cpu")
    for name in ("chunk_size", "num_steps", "max_state_dim", "max_action_dim", "expert_width_multiplier"):
        assert getattr(ours, name) == getattr(lerobots, name)


@pytest.mark.parametrize("live", [False, True])
def test_the_padded_actions_are_read_from_the_start_only_on_request(tmp_path, live):
    write_backbone(tmp_path / "vlm")
    small_smolvla(tmp_path / "vlm").model.vlm_with_expert.vlm.save_pretrained(tmp_path / "vlm")
    policy = small_smolvla(tmp_path / "vlm", load_vlm_weights=True, max_action_dim=32, live_padding=live)
    assert policy.model.action_in_proj.weight[:, 6:].any() == live


def test_a_stopped_build_on_a_pretrained_backbone_goes_on_to_the_same_weights(tmp_path, monkeypatch, refused):
    write_backbone(tmp_path / "vlm", "bfloat16")
    vlm = small_smolvla(tmp_path / "vlm").model.vlm_with_expert.vlm.bfloat16()
    vlm.save_pretrained(tmp_path / "vlm")
    settings = [
        "recipe=real",
        "vlm=vlm",
        "vlm_layers=2",
        "expert_width=0.5",
        "image_size=64",
        "episodes=1",
        "expert_steps=4",
    ]
    assert run_command("starter", [*settings, "dir=whole"]) == 0

    def stop_after_a_save(cache, name, content, save=cloning.BuildCache.save):
        save(cache, name, content)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cloning, "_SAVE_EVERY", 2)
        patch.setattr(cloning.BuildCache, "save", stop_after_a_save)
        assert run_command("starter", [*settings, "dir=stopped"]) == 130
    assert "expert_steps=4" in refused("starter", *settings, "dir=stopped", "expert_steps=5")
    monkeypatch.delattr("flowrl.rollout.buffer.ObservationBuffer.add")  # nothing is encoded again
    assert run_command("starter", [*settings, "dir=stopped"]) == 0
    assert run_command("diff", ["a=whole", "b=stopped"]) == 0
    assert not (tmp_path / "stopped/.unfinished").exists()
    frozen = load(tmp_path / "stopped").checkpoint.stored[
        "model.vlm_with_expert.vlm.model.connector.modality_projection.proj.weight"
    ]
    assert frozen.equal(vlm.model.connector.modality_projection.proj.weight)
