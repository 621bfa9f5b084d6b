"""Opt-in: `pytest -m full_size`. It downloads the real backbone, and takes some minutes on a CPU."""

import json

import gymnasium
import numpy as np
import pytest
import torch

import support
from flowrl import hardware
from flowrl.algorithms.learner import Learner
from flowrl.algorithms.ppo import PPOConfig
from flowrl.checkpoints.weights import read_weights
from flowrl.evaluation import EvalConfig
from flowrl.rollout.collector import Collector
from flowrl.rollout.pool import EnvPool
from flowrl.run_folder import RunFolder
from flowrl.trainer import Settings, TrainConfig, Trainer
from models import full_size_checkpoint

pytestmark = pytest.mark.full_size


def test_one_iteration_and_an_export_at_full_size(tmp_path):
    torch.set_num_threads(hardware.cores())
    adapter = support.load(full_size_checkpoint(), device="auto", backbone_dtype="float32")
    assert adapter.fused
    assert 440e6 < sum(weight.numel() for weight in adapter.policy.parameters()) < 460e6
    policy, before = support.flow(adapter), adapter.copy_trained()

    batch, latent = adapter.preprocess(*support.observations(adapter, 1)), support.latent(adapter, 1).to(adapter.device)
    ours, _ = policy.sample(adapter.encode(batch), latent[:, :10])
    np.testing.assert_allclose(
        ours.cpu(), adapter.policy.predict_action_chunk(batch, noise=latent)[:, :10].cpu(), atol=1e-4
    )

    def short_episodes():
        return gymnasium.make("flowrl/SO101Pick-v0", image_size=512, max_episode_steps=10)

    settings, folder = Settings(train=TrainConfig(1, 2), eval=EvalConfig(1)), RunFolder(tmp_path)
    learner = Learner(policy, PPOConfig(lr=1e-5, critic_warmup=0, epochs=1), train_steps=1)
    with EnvPool(short_episodes, slots=2, workers=1) as pool:
        metrics = Trainer(Collector(policy, pool), learner, folder, settings).iterate()
    assert metrics["update/first_kl"] < 1e-6 < metrics["update/steps"]

    adapter.save(tmp_path / "saved")
    name = "model.vlm_with_expert.lm_expert.layers.0.mlp.up_proj.weight"
    saved = read_weights(tmp_path / "saved")[name]
    assert saved.equal(adapter.trained()[name].cpu())
    assert not saved.equal(before[name])

    del adapter, policy, learner
    env = ["env=gym", "env.id=flowrl/SO101Pick-v0", "+env.kwargs={image_size:512}", "env.max_steps=10", "env.workers=0"]
    updates = {}
    for form in ("false", "true"):
        settings = ["policy.path=saved", f"baseline={full_size_checkpoint()}", "eval.episodes=1", f"exact={form}"]
        assert support.run_command("export", [*env, *settings, f"dir=exact_{form}"]) == 0
        updates[form] = json.loads((tmp_path / f"exact_{form}/export.json").read_text())["update"]
    assert updates["false"]["weights_kept"] < 0.5 < updates["true"]["weights_kept"] == 1
