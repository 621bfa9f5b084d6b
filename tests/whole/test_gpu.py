import json

import numpy as np
import pytest
import torch

from flowrl.algorithms.settings import PPOConfig
from flowrl.rollout.settings import MemoryConfig
from support.commands import IMITATE, run_command, toy_arguments, train
from support.models import flow, flowrl_actions, load, observations, save_smolvla
from support.rollouts import explore, make_learner, update

pytestmark = pytest.mark.gpu


@pytest.fixture
def policy(tiny):
    return flow(load(tiny, device="cuda", cuda_graphs=True))


def test_the_gpu_gives_the_cpus_actions(policy, adapter):
    assert policy.adapter.fused
    np.testing.assert_allclose(flowrl_actions(policy.adapter), flowrl_actions(adapter), atol=2e-3)


def test_graphs_equal_eager_sampling_and_follow_the_weights(policy):
    adapter = policy.adapter
    for count in (3, 4, 1, 3):
        prefix = adapter.encode(adapter.preprocess(*observations(adapter, count)))
        latent, eps = (torch.randn(count, *shape, device="cuda") for shape in (policy.latent_shape, policy.eps_shape))
        (chunk, chain), (eager, eager_chain) = (
            policy.sample(prefix, latent, eps),
            policy.sample_eagerly(prefix, latent, eps),
        )
        torch.testing.assert_close((chunk, chain.draw), (eager, eager_chain.draw), atol=1e-4, rtol=1e-4)
        adapter.set_trained({name: weight * 1.01 for name, weight in adapter.trained().items()})
    assert policy.graphs.enabled


def test_a_failed_capture_falls_back_to_eager(policy, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("no capture")

    monkeypatch.setattr(torch.cuda, "graph", refuse)
    assert len(explore(policy).episodes) == 8


def test_prefixes_spill_from_the_device_to_ram_to_disk(policy):
    third = explore(policy).prefixes.bytes["device"] / 3e9
    rollout = explore(policy, memory=MemoryConfig(device_gb=third, ram_gb=third))
    assert min(rollout.prefixes.bytes.values()) > 0
    assert update(make_learner(policy, PPOConfig()), rollout)["update/first_kl"] < 1e-5


def test_a_gradient_needs_no_host_sync(policy):
    rollout, learner = explore(policy), make_learner(policy, PPOConfig())
    minibatch = next(learner.minibatches(rollout, np.ones(len(rollout.prefixes)), np.random.default_rng(0)))
    learner.objective(rollout, minibatch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.objective(rollout, minibatch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.gradient.abs().max() > 0


def test_training_and_resuming_with_a_bf16_backbone(tmp_path):
    model = save_smolvla(tmp_path / "model", "bfloat16")
    for more in (["train.iterations=2"], ["run.resume=true"]):
        assert run_command("train", toy_arguments(model, "run", "policy.device=cuda", *more)) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["iterations"], summary["faults"]) == (4, {})
    assert summary["peak_gpu_memory_gb"] > 0


@pytest.mark.parametrize(
    "more",
    [
        ["algo.bf16=true", "policy.cuda_graphs=true"],
        ["algo.train_backbone=true"],
        ["algo.lora_rank=2", "algo.lora_layers=0"],
    ],
)
def test_teaching(tiny, tmp_path, more):
    summary = train(tiny, tmp_path / "run", *IMITATE, "policy.device=cuda", "train.iterations=2", *more)
    assert (summary["iterations"], summary["faults"]) == (2, {})
