"""A program that was written against release 0.1 keeps working."""

import importlib
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml

from flowrl.config import cli
from flowrl.starter.__main__ import StarterConfig
from support.commands import run_command

HERE = Path(__file__).parent


def test_every_name_can_still_be_imported():
    lines = [line.split() for line in (HERE / "names_0.1.txt").read_text().splitlines()]
    assert not [
        (module, name)
        for module, *names in lines
        for name in names
        if not hasattr(importlib.import_module(module), name)
    ]
    with pytest.raises(ImportError):
        from flowrl.noise import Pink  # noqa: F401


def test_its_functions_still_give_what_they_gave():
    from flowrl.rates import describe, paired_test, rate, wilson

    assert wilson(50, 100) == pytest.approx((0.404, 0.596), abs=1e-3)
    figures = rate([True, False, True, True])
    assert (figures["successes"], figures["episodes"]) == (3, 4)
    from_json = {"successes": 3, "episodes": 4, "ci95": figures["ci95"]}
    assert describe(figures) == describe(from_json) == "75.0% (3/4, 95% interval 30.1% to 95.4%)"
    assert paired_test([True] * 6, [False] * 6)["p_value"] == pytest.approx(2 / 2**6)


def test_the_example_in_its_manual_runs_unchanged(monkeypatch):
    """Only the default budget is cut."""
    from flowrl.evaluation.scoring import ScoringConfig
    from flowrl.training.settings import BudgetConfig

    monkeypatch.setattr(BudgetConfig.__init__, "__defaults__", (2, 8, *BudgetConfig.__init__.__defaults__[2:]))
    monkeypatch.setattr(
        ScoringConfig.__init__, "__defaults__", (4, 1000, 0, 8, 4, *ScoringConfig.__init__.__defaults__[5:])
    )
    names = {}
    exec((HERE / "example_0.1.txt").read_text(), names)
    assert isinstance(names["summary"], dict)
    assert (names["summary"]["train_episodes"], names["summary"]["final"]["episodes"]) == (16, 4)
    assert Path("checkpoints/mine/last/model.safetensors").is_file()

    from flowrl.comparison import summarise, table
    from flowrl.rates import describe

    assert "/4, 95% interval" in describe(names["summary"]["final"])
    assert "| mine | 0 |" in table({"mine": summarise({0: names["summary"]})})


def test_its_learned_rewards_and_grpo_still_train(tiny):
    from flowrl.adapters.loading import PolicyConfig, load_adapter
    from flowrl.algorithms.grpo import GRPOConfig
    from flowrl.algorithms.learner import Learner
    from flowrl.noise import SDEConfig
    from flowrl.policy import FlowRL
    from flowrl.rewards.config import CustomReward
    from flowrl.rewards.judge import ModelJudge
    from flowrl.rollout.collector import Collector
    from flowrl.rollout.pool import EnvPool
    from flowrl.run_folder import RunFolder
    from flowrl.trainer import Settings, TrainConfig, Trainer
    from support.toy import toy

    adapter, reward = load_adapter(PolicyConfig(str(tiny))), CustomReward(target="support.toy.Brightness")
    policy = FlowRL(adapter, SDEConfig().build(adapter.steps, adapter.executed, adapter.action_size))
    with EnvPool(toy()) as pool:
        collector, learner = Collector(policy, pool, judge=ModelJudge(reward)), Learner(policy, GRPOConfig())
        metrics = Trainer(
            collector, learner, RunFolder("run"), Settings(train=TrainConfig(1, 16)), reward=reward
        ).iterate()
    assert {"train/useful_groups", "reward/agreement"} <= metrics.keys()


@pytest.mark.parametrize(("command", "settings"), yaml.safe_load((HERE / "settings_0.1.yaml").read_text()).items())
def test_every_setting_is_still_taken_with_its_old_default(command, settings, capsys):
    name, *groups = command.split()
    if name == "starter":  # some of its defaults now depend on what is cloned
        assert cli.parse(name, StarterConfig, settings) == cli.parse(name, StarterConfig, [])
        return
    assert run_command(name, [*groups, *settings, "--cfg=job"]) == 0
    given = capsys.readouterr().out
    assert run_command(name, [*groups, "--cfg=job"]) == 0
    assert given == capsys.readouterr().out


@pytest.mark.parametrize("task", ["SO101Pick", "SO101PickColor", "SO101Place"])
def test_its_tasks_have_the_same_episodes(task):
    recorded = json.loads(Path(__file__).with_name("episodes_0.1.json").read_text())
    env = gymnasium.make(
        f"flowrl/{task}-v0",
        disable_env_checker=True,
        randomize={"colors": 0.2, "mass": 0.3, "lighting": 0.3, "friction": 0.2},
    )
    arm = env.unwrapped
    arm.render_on_step = False
    for seed in range(3):
        then, images = recorded[f"{task} {seed}"], env.reset(seed=seed)[0]["pixels"].values()
        assert env.task_description == then["instruction"]
        np.testing.assert_allclose([image.mean() for image in images], then["brightness"], atol=1)
        np.testing.assert_allclose(arm.privileged_state(), then["state"], atol=1e-3)
        script = arm.expert_actions(np.random.default_rng(seed), 0.004)
        for action in [*script, *[script[-1]] * 16][: then["steps"]]:
            env.step(action)
        np.testing.assert_allclose(arm.data.qpos[:9], then["end"], atol=5e-3)


def test_every_share_below_one_is_still_a_randomisation():
    from flowrl.envs.so101.randomize import Randomization

    assert Randomization(lighting=0.999).lighting == 0.999
    with pytest.raises(ValueError, match="less than 1"):
        Randomization(lighting=1)
