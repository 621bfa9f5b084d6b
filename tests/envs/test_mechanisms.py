"""Task files with joints, with goals in order, and with objects that start in or on others."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

from flowrl.base.errors import FlowRLError
from flowrl.envs.so101.tasks.goals import HOLD_STEPS
from support.tasks import CUBE, HERE, LIFT, THERE, make, successes, write

DRAWER = {"shape": "drawer", "size": [0.08, 0.1, 0.045], "start": {"x": 0.3, "y": [0.02, 0.05]}}
BUTTON = {"shape": "button", "size": [0.04, 0.024], "color": "red", "start": THERE}
BOWL = {"shape": "container", "size": [0.1, 0.02], "start": HERE}
OPEN = {"object": "thing", "joint_above": 0.05}
DOOR = """<mujoco><worldbody><body name="post"><geom size="0.005 0.005 0.02" pos="0 0 0.02" type="box"/>
<body name="leaf" pos="0 0.06 0.025"><joint name="hinge" axis="0 0 1" pos="0 -0.06 0" range="0 90" damping="0.005"/>
<geom size="0.008 0.01 0.012" type="box"/></body></body></worldbody></mujoco>"""


def started(thing, **start):
    return thing | {"start": thing["start"] | start}


def door():
    Path("door.xml").write_text(DOOR)
    return {"mjcf": "door.xml", "joint": "hinge", "fixed": True, "start": {"x": 0.25, "y": -0.04}}


TASKS = {
    "open": lambda: write(DRAWER, OPEN | {"released": True}),
    "close": lambda: write(started(DRAWER, joint=[0.04, 0.06]), {"object": "thing", "joint_below": 0.008}),
    "press": lambda: write(BUTTON, {"object": "thing", "joint_above": 0.005}),
    "swing": lambda: write(door(), {"object": "thing", "joint_above": 0.4}),
    "take out": lambda: write(BOWL, LIFT | {"object": "cube"}, {"cube": CUBE | {"start": {"inside": "thing"}}}),
    "take off": lambda: write(CUBE, LIFT | {"object": "top"}, {"top": CUBE | {"start": {"on_top_of": "thing"}}}),
    "put away": lambda: write(
        DRAWER,
        OPEN,
        {"cube": CUBE | {"size": 0.02, "start": {"x": 0.19, "y": -0.08}}},
        then=[{"object": "cube", "inside": "thing", "released": True}, {"object": "thing", "joint_below": 0.008}],
        steps=400,
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_the_script_does_it(task):
    assert successes(TASKS[task](), image_size=8) >= 3


def hold(env, steps=HOLD_STEPS):
    still = env.unwrapped.observe()["agent_pos"]
    return [env.step(still)[2] for _ in range(steps)][-1]


def test_goals_count_only_in_their_order_and_the_teacher_sees_how_many_are_reached():
    others = {"other": started(DRAWER, y=-0.12)}
    env = make(write(DRAWER, OPEN, others, then=OPEN | {"object": "other"}), image_size=8)
    arm = env.unwrapped

    def slide(**positions):
        for name, position in positions.items():
            arm.data.joint(f"{name}//joint").qpos = position
        return hold(env)

    env.reset(seed=0)
    at_first = arm.privileged_state()
    assert not slide(other=0.06)
    assert not slide(other=0, thing=0.06)
    assert not slide(thing=0)
    assert np.sum(np.abs(arm.privileged_state() - at_first) > 0.5) == 1
    assert slide(other=0.06)
    env.reset(seed=0)
    assert np.array_equal(arm.privileged_state(), at_first)


def test_what_starts_in_a_drawer_rests_there_and_moves_with_it():
    cube = CUBE | {"size": 0.02, "start": {"inside": "thing", "y": [-0.02, 0.02]}}
    env = make(write(started(DRAWER, yaw=0.4, joint=[0, 0.04]), OPEN, {"cube": cube}), image_size=8)
    arm = env.unwrapped
    for seed in range(3):
        env.reset(seed=seed)
        placed = arm.middle("cube")
        hold(env)
        np.testing.assert_allclose(arm.middle("cube"), placed, atol=0.001)
        tray = arm.layout()["thing//tray"]
        assert abs(tray.in_its_frame(placed - tray.middle)[0]) < 1e-3


def test_a_button_springs_back():
    env = make(TASKS["press"](), image_size=8)
    env.reset(seed=0)
    joint = env.unwrapped.data.joint("thing//joint")
    joint.qpos = 0.008
    mujoco.mj_forward(env.unwrapped.model, env.unwrapped.data)
    assert not hold(env)
    assert joint.qpos < 0.001


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (lambda: write(CUBE, OPEN), "has to be a drawer"),
        (lambda: write(DRAWER, LIFT), "has to be loose"),
        (lambda: write(DRAWER, OPEN | {"joint_above": 5}), "goes from 0 to 0.064"),
        (lambda: write(DRAWER, OPEN | {"joint_below": 0.01}), "less than joint_below"),
        (lambda: write(started(DRAWER, joint=0.3), OPEN), "start.joint is 0.3"),
        (lambda: write(started(DRAWER, joint=0.06), OPEN), "holds from the start"),
        (lambda: write(started(DRAWER, x=0.6), OPEN), "The handle of thing is out of"),
        (lambda: write(started(CUBE, joint=0.01)), "start.joint is for a drawer"),
        (lambda: write(door() | {"joint": "hinj"}, OPEN), r"\['hinge'\]"),
        (lambda: write(then={"object": "thng", "held": True}), "then.0.0 names 'thng'"),
        (lambda: write(CUBE | {"start": {"inside": "bowl"}}, others={"bowl": BOWL}), "listed before it"),
        (lambda: write(others={"top": CUBE | {"start": {"inside": "thing"}}}), "has no inside"),
        (lambda: write(BOWL, others={"big": CUBE | {"size": 0.12, "start": {"inside": "thing"}}}), "finds no room"),
    ],
)
def test_a_mistake_is_named(task, message):
    with pytest.raises(FlowRLError, match=message):
        make(task(), image_size=8).unwrapped.try_task()
