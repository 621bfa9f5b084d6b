"""A task is tried when it is loaded."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from flowrl import api
from flowrl.base.errors import FlowRLError
from flowrl.simulation.probe import open_env
from support.tasks import CUBE, HERE, LIFT, THERE, make, write

STOCK = {"x": [0.17, 0.26], "y": [-0.08, 0.08]}
BOWL = {"shape": "container", "size": [0.08, 0.025], "fixed": True, "start": THERE}


def tried(file):
    return open_env(lambda: make(file, max_episode_steps=176))[1].warnings


def unrendered(file):
    env = make(file).unwrapped
    env.render_on_reset = False
    return env


def test_an_object_in_a_fixed_ones_place_is_sampled_again():
    bowl = BOWL | {"start": {"x": 0.17, "y": 0.125}}
    env = unrendered(write(CUBE | {"start": STOCK}, {"object": "thing", "inside": "bowl"}, {"bowl": bowl}))
    hard = [seed for seed in range(200) if env.reset(seed=seed) and env.definition.samples_taken > 1000]
    assert hard
    for seed in hard:
        env.reset(seed=seed)
        assert sum((env.middle("thing") - env.middle("bowl"))[:2] ** 2) > 0.05**2


def test_initial_states_that_meet_the_goal_are_sampled_again_with_a_warning():
    mark = {"shape": "mark", "size": 0.01, "start": STOCK}
    file = write(CUBE | {"start": STOCK}, {"object": "thing", "near": "mark", "within": 0.05}, {"mark": mark})
    assert "initial states meet the goal" in tried(file)[0]
    env = unrendered(file)
    assert not any(env.reset(seed=seed) and env.definition.goal_met(env) for seed in range(50))


def into(holder):
    return {"goal": {"object": "thing", "inside": "holder"}, "others": {"holder": holder | {"start": THERE}}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (into({"shape": "mark", "size": 0.05}), "has no inside"),
        (into({"shape": "box", "size": 0.05}), "has no inside"),
        (into(BOWL | {"size": [0.015, 0.02]}), "does not fit"),
        (into(BOWL) | {"others": {"holder": BOWL | {"start": {"x": 0.3, "y": 0.6}}}}, "goal of thing is out of"),
        ({"thing": CUBE | {"start": {"x": 0.6, "y": 0}}}, "objects.thing is out of the arm's reach"),
        ({"thing": CUBE | {"start": {"x": -0.25, "y": 0}}}, "out of the arm's reach"),
        ({"goal": LIFT | {"lifted": 0.5}}, "out of the arm's reach"),
        ({"thing": CUBE | {"size": 0.25}}, "the jaws open to"),
        ({"steps": 6}, "too few"),
        ({"goal": {"object": "thing", "released": True}}, "holds from the start"),
    ],
)
def test_what_cannot_be_done_or_is_done_already_is_refused(keys, message):
    with pytest.raises(FlowRLError, match=message):
        tried(write(**keys))


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({}, None),
        ({"steps": 40}, "the task allows 40"),
        ({"thing": CUBE | {"mass": 5}}, "expert fails"),
        ({"thing": CUBE | {"start": HERE | {"x": [0.15, 0.48]}}}, "out of the arm's reach in"),
    ],
)
def test_what_is_doubtful_is_warned_of(keys, warning):
    warnings = tried(write(**keys))
    assert warning in warnings[0] if warning else not warnings


@pytest.mark.parametrize("command", ["demos", "starter"])
def test_an_expert_that_always_fails_is_not_recorded_or_cloned(command, refused):
    assert "expert failed 3 of 3" in refused(
        command, "env=so101_pick", f"env.task={write(CUBE | {'mass': 5})}", "episodes=3"
    )


def mostly(usual, *odd):
    return st.one_of(usual, usual, usual, usual, usual, usual, st.sampled_from(odd))


length = mostly(st.floats(0.015, 0.06).map(lambda size: round(size, 3)), 0.0004, 0.3, 25)
shapes = st.one_of(
    st.fixed_dictionaries({"shape": st.sampled_from(["box", "Sphere"]), "size": length}),
    st.fixed_dictionaries(
        {"shape": st.sampled_from(["cylinder", "container"]), "size": st.lists(length, min_size=2, max_size=2)}
    ),
)


def things(y):
    start = st.fixed_dictionaries({"x": mostly(st.just([0.16, 0.25]), 0.2, 0, 0.7), "y": mostly(st.just(y), 0)})
    others = {"color": mostly(st.just("dark red"), "#123456", [1, 2, 3]), "mass": mostly(st.just(0.02), 1e-9, 10)}
    return st.builds(dict.__or__, shapes, st.fixed_dictionaries({"start": start}, optional=others))


goals = st.sampled_from([LIFT, *({"object": "thing", kind: "other"} for kind in ("near", "inside", "on_top_of"))])


@pytest.mark.slow
@settings(max_examples=20, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(things([-0.08, 0]), things([0.05, 0.15]), goals, mostly(st.just(32), 6, "soon"))
def test_any_task_file_trains_or_is_refused_in_one_line(thing, other, goal, steps):
    short = ["env.workers=0", "env.batch=2", "train.iterations=1", "train.episodes=2", "eval.episodes=1"]
    short += ["eval.validation_episodes=0", "eval.zero_noise=false", "run.loggers=[]"]
    try:
        outcome = api.train(api.settings(f"env.task={write(thing, goal, {'other': other}, steps=steps)}", *short))
    except FlowRLError as refusal:
        outcome = str(refusal)
    assert "\n" not in outcome if isinstance(outcome, str) else outcome.iterations == 1
