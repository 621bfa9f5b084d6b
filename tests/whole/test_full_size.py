"""Opt-in: `pytest -m full_size`. It downloads the real backbone, and takes some minutes on a CPU."""

import json
import shlex

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download

from flowrl.base import threads
from models import BACKBONE, full_size_checkpoint
from support.commands import run_command, stock
from support.models import flow, latent, load, observations

pytestmark = pytest.mark.full_size


def test_our_forward_pass_is_lerobots_at_full_size():
    torch.set_num_threads(threads.cores())
    adapter = load(full_size_checkpoint(True), device="auto", backbone_dtype="float32")
    assert adapter.fused
    assert 440e6 < sum(weight.numel() for weight in adapter.policy.parameters()) < 460e6
    policy = flow(adapter)

    batch, start = adapter.preprocess(*observations(adapter, 1)), latent(adapter, 1).to(adapter.device)
    ours, _ = policy.sample(adapter.encode(batch), start[:, :10])
    np.testing.assert_allclose(
        ours.cpu(), adapter.policy.predict_action_chunk(batch, noise=start)[:, :10].cpu(), atol=1e-4
    )


def test_from_lerobot_train_through_one_iteration_to_an_export_with_three_cameras(tmp_path):
    torch.set_num_threads(threads.cores())
    side = "env.camera_poses={side:{mount:table,position:[0.2,0.4,0.3],target:[0.2,0,0]}}"
    env = ["env=so101_pick", "env.cameras=[front,wrist,side]", side]
    assert run_command("demos", [*env, "episodes=1", "dir=data"]) == 0
    flags = ["--policy.type=smolvla", "--policy.load_vlm_weights=true", "--policy.push_to_hub=false"]
    flags += ["--dataset.repo_id=local/so101_pick", f"--dataset.root={tmp_path / 'data'}", "--output_dir=out"]
    flags += ["--steps=1", "--batch_size=1", "--num_workers=0", "--trackio.enable=false"]
    snapshot_download(BACKBONE, ignore_patterns="onnx/*")  # lerobot's command runs offline
    stock(shlex.join(["lerobot-train", *flags]), tmp_path / "lerobot")

    budget = ["train.iterations=1", "train.episodes=2", "eval.episodes=1", "eval.validation_episodes=0"]
    budget += ["env.workers=0", "eval.zero_noise=false", "eval.as_trained=false"]
    algo = ["algo.lr=1e-5", "algo.epochs=1", "noise.train_steps=1"]
    assert run_command("train", ["policy.path=lerobot/out", "run.dir=run", *env, *budget, *algo]) == 0
    assert run_command("export", ["policy.path=run", "eval.episodes=1", "dir=out"]) == 0
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert sum("images" in name for name in config["input_features"]) == 3
    assert (config["resize_imgs_with_padding"], config["num_vlm_layers"]) == ([512, 512], 16)
    assert json.loads((tmp_path / "out/export.json").read_text())["update"]["weights_kept"] > 0


def test_the_real_backbone_starter_through_the_coach_and_lerobot_eval(tmp_path, capsys):
    torch.set_num_threads(threads.cores())
    assert run_command("starter", ["recipe=real", "dir=start", "episodes=3", "expert_steps=10"]) == 0
    budget = ["train.iterations=1", "train.episodes=4", "eval.episodes=2", "eval.validation_episodes=0"]
    assert run_command("demos", ["env=so101_pick", "simulator_state=true", "episodes=30", "dir=data"]) == 0
    coach = ["algo=coach", "algo.demonstrations=data", "algo.practice_rounds=1", "algo.teach_steps=4"]
    assert run_command("train", ["policy.path=start", "run.dir=run", *budget, *coach]) == 0
    before, after = load("start").trained(), load("run").trained()
    assert sum(not weight.equal(after[name]) for name, weight in before.items()) > len(before) / 2
    assert json.loads((tmp_path / "run/summary.json").read_text())["as_trained"]["episodes"] == 2
    stock(f"{capsys.readouterr().out.splitlines()[-1]} --output_dir=out", tmp_path / "elsewhere")
    assert json.loads((tmp_path / "elsewhere/out/eval_info.json").read_text())["overall"]["n_episodes"] == 2
