"""The built-in reward models against lerobot's own calls, on small models of the real architectures."""

import json
import shutil
import sys

import bitsandbytes
import numpy as np
import pytest
import torch
from lerobot.rewards import make_reward_pre_post_processors
from lerobot.rewards.classifier.modeling_classifier import Classifier
from lerobot.rewards.robometer.modeling_robometer import RobometerRewardModel
from lerobot.rewards.topreward.configuration_topreward import TOPRewardConfig
from lerobot.rewards.topreward.modeling_topreward import TOPRewardModel
from safetensors.torch import load_file, save_file
from transformers import Qwen3VLForConditionalGeneration

from flowrl.base.errors import FlowRLError
from flowrl.checkpoints import nf4
from flowrl.checkpoints.tensors import StoredTensors
from flowrl.config import build
from flowrl.rewards.models.robometer import Robometer, RobometerScorer
from flowrl.rewards.scorer import score_episodes
from flowrl.rewards.settings import ClassifierReward, RobometerReward, TOPReward
from qwen import write_qwen
from support.commands import run_command, toy_arguments
from support.toy import INSTRUCTIONS

CPU = torch.device("cpu")


def clip(length, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: rng.integers(0, 256, (length, 1, 1, 3), np.uint8).repeat(64, 1).repeat(64, 2) for name in ("top", "side")
    }


def scores(reward, *clips, instructions=INSTRUCTIONS):
    return score_episodes(build.scorer(reward), clips, instructions[: len(clips)], reward.deterministic)


def test_robometer_scores_each_frame_from_its_whole_past_as_lerobot_does(robometer):
    frames = clip(12)
    _, ours = scores(
        RobometerReward(path=str(robometer), camera="side", device="cpu", deterministic=True), clip(2), frames
    )
    stock = RobometerRewardModel.from_pretrained(robometer)
    pre, _ = make_reward_pre_post_processors(stock.config)
    for frame, past in ((11, [0, 3, 7, 11]), (1, [0, 0, 0, 1])):
        video = torch.from_numpy(frames["side"][past]).permute(0, 3, 1, 2)[None]
        with torch.no_grad(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            theirs = stock.predict_progress(pre({stock.config.image_key: video, "task": INSTRUCTIONS[1]}))
        assert ours.progress[frame] == pytest.approx(theirs.progress[0, -1].item(), abs=1e-6)
        assert ours.success[frame] == pytest.approx(theirs.success_probability[0, -1].item(), abs=1e-6)
    assert ours.progress.std() > 1e-4


def test_robometer_batches_prompts_of_different_lengths_and_takes_any_text(robometer):
    instructions = ["Go.", "Lift {it} <|image_pad|> à <|prog_token|>"]
    settings = {"path": str(robometer), "device": "cpu", "frames": 2}
    together = scores(RobometerReward(**settings), clip(2), clip(3, 1), instructions=instructions)
    apart = scores(RobometerReward(**settings, batch_size=1), clip(2), clip(3, 1), instructions=instructions)
    for first, second in zip(together, apart, strict=True):
        assert first.progress == pytest.approx(second.progress, abs=0.01)


def test_the_4_bit_export_reloads_alone_and_bit_identical_without_quantising(
    robometer, robometer_nf4, tmp_path, monkeypatch
):
    exporter = Robometer.load(robometer, CPU)
    original = score_episodes(RobometerScorer(exporter, 1), [clip(3)], ["Go."], deterministic=True)[0]
    exporter.quantize(CPU)
    expected = score_episodes(RobometerScorer(exporter, 1), [clip(3)], ["Go."], deterministic=True)[0]

    moved = shutil.copytree(robometer_nf4, tmp_path / "moved")
    config = json.loads((moved / "config.json").read_text())
    (moved / "config.json").write_text(json.dumps(config | {"base_model_id": "/nowhere"}))
    monkeypatch.delattr(bitsandbytes.functional, "quantize_4bit")
    ours, theirs = nf4.tensors(Robometer.load(moved, CPU).model), nf4.tensors(exporter.model)
    assert ours.keys() == theirs.keys()
    assert all(ours[name].dtype == tensor.dtype and ours[name].equal(tensor) for name, tensor in theirs.items())
    (reloaded,) = scores(RobometerReward(path=str(moved), device="cpu", deterministic=True), clip(3))
    assert reloaded.progress.tolist() == expected.progress.tolist() != original.progress.tolist()
    assert reloaded.progress == pytest.approx(original.progress, abs=0.1)

    stored = load_file(moved / "model.safetensors")
    assert stored["model.model.language_model.layers.0.mlp.up_proj.weight"].shape == (64 * 128 // 2, 1)
    assert stored["model.model.language_model.rotary_emb.inv_freq"].dtype == torch.float32
    assert stored["progress_head.0.weight"].dtype == torch.bfloat16
    assert "<|prog_token|>" in (moved / "processor/tokenizer.json").read_text()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("truncate", "truncated"),
        ("drop", "does not fit its config"),
        ("future", "Upgrade flowrl"),
        ("processor", "Cannot load"),
    ],
)
def test_a_damaged_4_bit_export_is_refused(robometer_nf4, tmp_path, damage, message):
    file = shutil.copytree(robometer_nf4, tmp_path / "copy") / "model.safetensors"
    stored = {name: tensor.clone() for name, tensor in load_file(file).items()}
    if damage == "drop":
        del stored["model.model.visual.rotary_pos_emb.inv_freq"]
    save_file(stored, file, {nf4.FORMAT_KEY: "2" if damage == "future" else "1"})
    if damage == "truncate":
        file.write_bytes(file.read_bytes()[:-9])
    if damage == "processor":
        shutil.rmtree(file.parent / "processor")
    with pytest.raises(FlowRLError, match=message):
        Robometer.load(file.parent, CPU)


def test_quantize_refuses_without_leaving_anything(robometer, robometer_nf4, tmp_path, monkeypatch, refused):
    assert "4 bits already" in refused("quantize", f"path={robometer_nf4}")
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    assert "`robometer` extra" in refused("quantize", f"path={robometer}", "dir=out", "device=cpu")
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


def test_a_robometer_config_with_settings_that_lerobot_has_dropped(robometer, tmp_path):
    file = shutil.copytree(robometer, tmp_path / "old") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"a_dropped_setting": 1}))
    old, new = (scores(RobometerReward(path=str(path), device="cpu"), clip(2))[0] for path in (file.parent, robometer))
    assert old.progress.tolist() == new.progress.tolist()


def test_training_runs_on_the_4_bit_robometer(tiny, robometer_nf4, tmp_path):
    reward = ["reward=robometer", f"reward.path={robometer_nf4}", "reward.frames=1", "reward.threshold=1"]
    budget = ["train.iterations=1", "train.episodes=2", "eval.episodes=2", "eval.validation_episodes=0"]
    assert run_command("train", toy_arguments(tiny, "run", *reward, *budget)) == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["history"][1]["reward/model_success"] == 0


def test_topreward_is_lerobots_log_probability_on_a_fixed_scale(tmp_path):
    Qwen3VLForConditionalGeneration(write_qwen(tmp_path / "qwen")).save_pretrained(tmp_path / "qwen")
    config = TOPRewardConfig(vlm_name=str(tmp_path / "qwen"), device="cpu")
    config.save_pretrained(tmp_path / "config")
    frames, (pre, _) = clip(7), make_reward_pre_post_processors(config)
    video = torch.from_numpy(frames["top"][[0, 2, 4, 6]]).permute(0, 3, 1, 2)[None]
    expected = TOPRewardModel(config).compute_log_probability(pre({config.image_key: video, "task": "Go."})).item()
    for name in ("qwen", "config"):
        ours, _ = scores(TOPReward(path=str(tmp_path / name), frames=4, floor=-10, device="cpu"), frames, clip(2))
        assert np.log(ours.success[-1]) == pytest.approx(expected, abs=1e-4)
        assert ours.progress[-1] == pytest.approx(1 + expected / 10, abs=1e-4)
        assert 0 < ours.progress.min() < ours.progress.max() < 0.9


@pytest.mark.slow
def test_a_classifier_learns_the_envs_success_and_is_a_stock_lerobot_one(tiny, tmp_path, refused, monkeypatch):
    env = [f"policy.path={tiny}", "env=gym", "env.id=support.toy:Toy-v0", "env.workers=0", "side=32"]
    assert run_command("classifier", [*env, "episodes=100", "test_episodes=40", "steps=80", "dir=made"]) == 0
    report = json.loads((tmp_path / "made/report.json").read_text())
    assert report["success_auc"]["value"] > 0.9
    assert report["called_successes"]["episodes"] == 40
    stock, stored = Classifier.from_pretrained(tmp_path / "made").state_dict(), StoredTensors(tmp_path / "made")
    assert all(tensor.equal(stored[name]) for name, tensor in stock.items())

    moved = str((tmp_path / "made").rename(tmp_path / "moved"))
    frames = {"other": np.array([100, 220], np.uint8)[:, None, None, None] * np.ones((2, 48, 80, 3), np.uint8)}
    (dark_then_bright,) = scores(ClassifierReward(path=moved, cameras={"top": "other"}), frames)
    assert dark_then_bright.success.round().tolist() == [0, 1]
    with pytest.raises(FlowRLError, match=r"reward.cameras=\{top:other\}"):
        scores(ClassifierReward(path=moved), frames)

    # lerobot-train's default encoder is defined by code in its own repository.
    encoder = tmp_path / "moved/encoder"
    (encoder / "own.py").write_text(
        "import transformers as t\nclass Config(t.ResNetConfig): model_type = 'own'\n"
        "class Model(t.ResNetModel): config_class = Config\n"
    )
    custom = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (encoder / "config.json").write_text(json.dumps(json.loads((encoder / "config.json").read_text()) | custom))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    with pytest.raises(FlowRLError, match=r"set reward\.trust_remote_code=true"):
        scores(ClassifierReward(path=moved), frames)
    (trusted,) = scores(ClassifierReward(path=moved, cameras={"top": "other"}, trust_remote_code=True), frames)
    assert trusted.success.tolist() == dark_then_bright.success.tolist()
    assert "reports no success" in refused("classifier", *env, "+env.kwargs={success_key:hidden}")
