from pathlib import Path

import numpy as np
import pytest
import trimesh

from flowrl.base.errors import FlowRLError
from flowrl.envs.demonstrations import demonstrate
from flowrl.envs.so101.tasks.task_file import read_task
from support.commands import run_command
from support.tasks import CUBE, HERE, LIFT, THERE, make, successes, write


@pytest.mark.parametrize(
    "thing",
    [
        {"shape": "box", "size": [0.035, 0.03, 0.04]},
        {"shape": "cylinder", "size": [0.03, 0.04]},
        {"shape": "sphere", "size": 0.03},
        {"mesh": "part.stl", "scale": 0.001},
        {"mjcf": "part.xml"},
    ],
    ids=str,
)
def test_each_kind_of_object_rests_on_the_table_and_can_be_lifted(thing):
    trimesh.creation.box([25, 20, 30]).apply_translation([40, 0, 100]).export("part.stl")
    body = '<body pos="1 1 1"><freejoint/><geom type="box" size=".012 .012 .015" pos="0 0 .2" mass=".02"/></body>'
    Path("part.xml").write_text(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    file = write(thing | {"start": HERE})
    env = make(file)
    still = env.reset(seed=0)[0]["agent_pos"]
    start = env.unwrapped.middle("thing")
    for _ in range(10):
        env.step(still)
    np.testing.assert_allclose(env.unwrapped.middle("thing"), start, atol=1e-3)
    assert 0.19 <= start[0] <= 0.23
    assert successes(file) == 4


@pytest.mark.parametrize(
    ("relation", "place"),
    [
        ("inside", {"shape": "container", "size": [0.09, 0.03], "mass": 0.1}),
        ("on_top_of", {"shape": "cylinder", "size": [0.06, 0.02], "fixed": True}),
        ("near", {"shape": "mark", "size": 0.03}),
    ],
)
def test_a_goal_is_met_there_and_not_beside_it(relation, place):
    file = write(
        goal={"object": "thing", relation: "place", "released": True}, others={"place": place | {"start": THERE}}
    )
    assert successes(file) == 4
    env = make(file)
    env.reset(seed=0)
    script = env.unwrapped.expert_actions(np.random.default_rng(0))
    env.unwrapped.put("place", (0.19, 0.19))
    env.unwrapped.render_on_step = False
    assert not any(env.step(action)[4]["is_success"] for action in [*script, *[script[-1]] * 16])


def test_every_condition_has_to_hold():
    bowl = {"shape": "container", "size": [0.11, 0.02], "fixed": True, "start": {"x": 0.16, "y": 0.16}}
    others = {"second": CUBE | {"start": {"x": 0.22, "y": 0.04}}, "bowl": bowl}
    goal = [{"object": name, "inside": "bowl"} for name in ("thing", "second")]
    shown = demonstrate(make(write(goal=goal, others=others, steps=320)), 0, stride=1000)
    assert shown.success
    assert len(shown.actions) > 200


def test_each_episode_draws_a_wording_and_an_object():
    others = {"tall_block": CUBE | {"color": "blue", "start": THERE}}
    wordings = ["Lift the {object}.", "Get the {color} one."]
    env = make(write(goal=LIFT | {"object": ["thing", "tall_block"]}, others=others, instruction=wordings))
    said = {(env.reset(seed=seed) and env.unwrapped.target, env.task_description) for seed in range(30)}
    assert said == {
        *(("thing", "Lift the thing."), ("thing", "Get the red one.")),
        *(("tall_block", "Lift the tall block."), ("tall_block", "Get the blue one.")),
    }


def test_python_can_replace_any_part(tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text(
        "from flowrl.envs.so101.expert import Waypoint\n"
        "def wall(spec): spec.worldbody.add_geom(name='wall', size=(0.01,) * 3, pos=(1, 1, 0))\n"
        "def start(env): env.put('thing', (0.3, 0.1))\n"
        "def reached(env): return env.grasp_point()[1] > 0.08\n"
        "def reach(env, rng, error): return [Waypoint(env.middle('thing') + [-0.1, 0, 0.06], 0, 0, 20)]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    names = {"add_objects": "wall", "place_objects": "start", "goal_met": "reached", "waypoints": "reach"}
    env = make(write(python={part: f"my_parts:{name}" for part, name in names.items()}))
    shown = demonstrate(env, 0, stride=1000)
    assert shown.success
    assert len(shown.actions) < 36
    assert env.unwrapped.model.geom("wall")
    np.testing.assert_allclose(env.unwrapped.middle("thing")[:2], (0.3, 0.1), atol=1e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"thing": CUBE | {"colour": "red"}}, "objects.thing.colour: there is no such key"),
        ({"thing": CUBE | {"size": 25}}, "objects.thing.size.0.*metres"),
        ({"thing": CUBE | {"size": [0.02, 0.02]}}, "objects.thing: size is wrong"),
        ({"thing": CUBE | {"color": "redd"}}, "objects.thing.*redd"),
        ({"thing": CUBE | {"start": {"x": [0.3, 0.2], "y": 0}}}, "objects.thing.start.x.*lower end first"),
        ({"thing": {"mesh": "absent.stl", "start": HERE}}, "objects.thing.mesh.*not a file"),
        ({"thing": CUBE | {"fixed": True}}, "goal.0.object has to be loose"),
        ({"goal": {"object": "thing", "inside": "bowl"}}, "goal.0 names 'bowl'"),
        ({"goal": {"object": "thing"}}, "goal.0: give at least one"),
        ({"expert": "push"}, "goal.0.near"),
        ({"instruction": "Lift the {colour} one."}, "instruction has {colour}"),
        ({"python": {"goal_met": "absent:f"}}, "python.goal_met.*absent"),
        ({"others": {"twin": CUBE}, "apart": {"y": 0.5}}, "`apart`"),
        ({"others": {"gripper": CUBE}}, "objects.gripper"),
    ],
)
def test_a_bad_file_gets_a_message_with_its_key(keys, message):
    with pytest.raises(FlowRLError, match=message):
        make(write(**keys)).reset(seed=0)


def test_a_file_reads_the_same_however_it_was_saved():
    text = Path(write(instruction="Soulève le cube.")).read_text().replace("0.025", "25e-3")
    Path("windows.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert read_task("windows.yaml") == read_task("task.yaml")
    Path("pasted.yaml").write_text(text.replace(" ", "\N{NO-BREAK SPACE}"))
    assert read_task("pasted.yaml") == read_task("task.yaml")
    Path("twice.yaml").write_text(f"{text}steps: 9\nsteps: 10\n")
    with pytest.raises(FlowRLError, match="duplicate key"):
        read_task("twice.yaml")


def test_a_run_finds_its_task_from_elsewhere_and_notices_an_edit(tmp_path, monkeypatch, refused):
    short = ["env.workers=0", "eval.episodes=1", "eval.validation_episodes=0", "eval.zero_noise=false"]
    assert run_command("train", [f"env.task={write(steps=20)}", *short, "train.iterations=0", "run.dir=run"]) == 0
    write(steps=21)
    monkeypatch.chdir(tmp_path / "run")
    assert "the content of env.task was" in refused("train", "run.dir=.", "run.resume=true")


def test_it_reads_as_it_was_meant_where_yaml_has_other_ideas():
    Path("task.yaml").write_text(
        "instruction: Lift the {color} one, for $5.\nsteps: 0176\nexpert: Carry\nobjects:\n"
        "  thing: {shape: Box, size: 25e-3, color: Light Blue, fixed: no, start: {x: .2, y: -0}}\n"
        "goal: {object: thing, lifted: 0.05, held: Yes}\n",
        encoding="utf-16",
    )
    task = read_task("task.yaml")
    assert (task.steps, task.objects["thing"].size, task.goal[0].held) == (176, [0.025], True)
    assert task.objects["thing"].rgba == pytest.approx((0.68, 0.85, 0.9, 1), abs=0.01)
    assert make("task.yaml").task_description == "Lift the Light Blue one, for $5."


ALIASES = "".join(f"{new}: &{new} [{f'*{old}, ' * 9}]\n" for old, new in ("ab", "bc", "cd", "de"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("objects:\n  thing: {color: #ff0000}", "in quotes: '#ff0000'"),
        ("objects: &all {thing: *all}", "holds itself"),
        ("objects: " + "[" * 5000 + "]" * 5000, "nested over 12"),
        (f"a: &a [0, 0, 0, 0]\n{ALIASES}", "10,000"),
        ("# " + "-" * 100_000, "100,000 bytes"),
        ("objects:\n\tthing: 1", "in line 2"),
        ("Lift the cube.", "not a YAML mapping"),
        ("objects: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
    ids=range(8),
)
def test_yaml_that_cannot_be_meant_is_refused_in_one_line(text, message):
    Path("task.yaml").write_text(text)
    with pytest.raises(FlowRLError, match=f"^[^\n]*{message}[^\n]*$"):
        read_task("task.yaml")
