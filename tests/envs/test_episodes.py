"""A seed gives the episode that it always gave, or a resumed run's baseline would be of other episodes."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest


@pytest.mark.parametrize("task", ["SO101Pick", "SO101PickColor", "SO101Place"])
def test_the_included_tasks_have_the_same_episodes(task):
    recorded = json.loads(Path(__file__).with_name("episodes.json").read_text())
    env = gymnasium.make(
        f"flowrl/{task}-v0",
        disable_env_checker=True,
        desk={"torque": 3.35},  # which the runs of those releases keep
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
