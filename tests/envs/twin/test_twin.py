"""A twin is fitted to a few small recordings of a desk whose truth is known, and a policy is trained in it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from safetensors.torch import load_file

import from_recordings
import hidden_desk
import on_the_arm
import twins
from flowrl import api
from flowrl.attempts.recorder import COLUMNS, Recorder
from flowrl.data.recordings import open_dataset, read_trajectories
from flowrl.envs.so101.cameras import CameraPose
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.kinematics import yaw_matrix
from flowrl.envs.so101.replays import read_replays
from flowrl.envs.so101.settings import SO101Config
from flowrl.envs.so101.tasks.task_file import read_partial_task, read_task
from flowrl.envs.so101.twin.attempts import follow
from flowrl.envs.so101.twin.footage import Footage
from flowrl.envs.so101.twin.grasps import find_carries
from flowrl.envs.so101.twin.inputs import read_motions
from flowrl.envs.so101.twin.motion import Motion, top_speed
from flowrl.envs.so101.twin.replay import NO_GRASP, replay_recording
from flowrl.envs.so101.twin.search import find_fixed_camera
from flowrl.envs.so101.twin.survey import first_scene
from flowrl.simulation.plugin import plugin_for
from from_recordings import PAN_AXIS
from runner import Bench
from support.commands import run_command

EPISODES = 6


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Its folder, whose name Hydra and a shell could misread, and its true settings."""
    folder = tmp_path_factory.mktemp("twin") / "Ann's desk ${x}"
    world = hidden_desk.draw_desk(5, folder / "desk") | {"meshes": "outline", "image_size": [120, 160]}
    world["camera_poses"]["wrist"]["distortion"] = 0.2
    hidden_desk.record(world, 5, EPISODES, folder / "recordings")
    arguments = [f"dataset={folder / 'recordings'}", f"task={folder / 'desk/owner.yaml'}", f"dir={folder / 'twin'}"]
    arguments.append("tolerance=0.01")  # for so few and so small pictures
    assert run_command("match", [argument.replace("${", "\\${") for argument in arguments]) == 0
    return folder, world


def twin_settings(folder):
    return api.settings("env=twin", "env.image_size=[48,64]", config_dir=str(folder / "twin")).env


@pytest.mark.slow
def test_the_whole_path(desk, tmp_path, refused):
    """One test, since the parts would each fit the twin again on another worker."""
    folder, world = desk
    the_fit_is_close(folder, world)
    a_hint_by_eye_chooses_the_side_that_is_searched(folder, world)
    the_task_is_completed(folder)
    bent_replays_succeed_without_idling_or_hurrying(folder)
    a_recording_that_does_not_replay_is_explained(folder)
    a_policy_of_the_recordings_trains_and_keeps_its_cameras(folder, world, tmp_path)
    attempts_are_replayed_and_labelled_as_far_as_the_twin_follows_them(folder, world, tmp_path, refused)
    what_cannot_give_a_twin_is_refused(folder, tmp_path, refused)


def the_fit_is_close(folder, world):
    errors = from_recordings.fit_errors(world, folder / "twin")
    for camera in errors["cameras"].values():
        assert camera["mm"] < (25 if camera["mount"] == "table" else 6)
        assert camera["degrees"] < 3
    assert np.abs(errors["joint_zeros_degrees"][1:]).max() < 2 < np.abs(world["desk"]["joint_offsets"][1:]).max()
    assert abs(errors["table_height_mm"]) < 3
    assert (errors["delay_steps"], errors["recordings"]) == (0, EPISODES)
    assert errors["replayed"] >= EPISODES - 1
    straight, bent = (pose["distortion"] for pose in twin_settings(folder).camera_poses.values())
    assert straight < 0.1 < bent == pytest.approx(0.2, abs=0.04)
    fitted = twin_settings(folder).desk
    np.testing.assert_allclose(fitted["stiffness"][1:3], world["desk"]["stiffness"][1:3], rtol=0.15)
    np.testing.assert_allclose(fitted["first_pose"], world["desk"]["first_pose"], atol=3)
    assert fitted["camera_lag"] == 0
    assert 10 < max(fitted["max_relative_target"][:5]) < 45
    np.testing.assert_allclose(fitted["arm_color"], world["desk"]["arm_color"], atol=0.08)


def a_hint_by_eye_chooses_the_side_that_is_searched(folder, world):
    task = read_partial_task(str(folder / "desk/owner.yaml"))
    motions, _ = read_motions(open_dataset(str(folder / "recordings"), "dataset"), task, SO101Config(), EPISODES)
    scene = first_scene(motions, task, "outline")
    name, true = next(iter(world["camera_poses"].items()))
    footage = Footage.read(scene, f"observation.images.{name}")

    def degrees_off(hint):
        back = find_fixed_camera(scene, footage, hint).axes[:, 2]
        return np.degrees(np.arccos(back @ CameraPose(**true).axes[:, 2]))

    position, target = np.array(true["position"]), np.array(true["target"])
    assert (
        degrees_off(position + np.array([0.1, -0.1, 0.1]))
        < 15
        < degrees_off(target + (position - target) * (-1, -1, 0))
    )


def the_task_is_completed(folder):
    true, fitted = (yaml.safe_load((folder / name / "task.yaml").read_text()) for name in ("desk", "twin"))
    assert fitted["instruction"] == [hidden_desk.INSTRUCTION]
    assert 400 < fitted["steps"] < 550
    for name, thing in true["objects"].items():
        np.testing.assert_allclose(fitted["objects"][name]["color"], thing["color"], atol=0.08)
        for axis in "xy":
            np.testing.assert_allclose(fitted["objects"][name]["start"][axis], thing["start"][axis], atol=0.035)


def bent_replays_succeed_without_idling_or_hurrying(folder):
    config = twin_settings(folder)
    shown = list(plugin_for(config).demonstrations().demonstrations(12))
    successes = [each for each in shown if each.success]
    assert len(successes) >= 6
    for each in successes:
        assert np.abs(each.states[20] - each.states[0]).max() > 3
        assert top_speed(np.radians(each.states), 30) < 1.1 * config.limits["joint_speed"]


def a_recording_that_does_not_replay_is_explained(folder):
    config = twin_settings(folder)
    env, replay = (
        SO101Env(config.task, desk=config.desk | {"backgrounds": {}}),
        read_replays(config.replays).episodes[0],
    )
    env.render_on_step = False
    motion = Motion.of(
        read_trajectories(open_dataset(str(folder / "recordings"), "dataset"))[replay.episode], env.units, 30
    )
    carries, places = find_carries(motion, read_task(config.task)), {k: np.array(v) for k, v in replay.places.items()}

    def failure(carries, **moved):
        shifted = places | {name: places[name] + shift for name, shift in moved.items()}
        return replay_recording(env, motion, carries, shifted, {"block": True}).failure

    assert failure(carries) is None
    assert "do not show the box" in replay_recording(env, motion, carries, {"block": places["block"]}, {}).failure
    assert failure([]) == NO_GRASP
    assert failure(carries, block=(0.15, 0, 0)) == "the jaws missed the block"
    assert "the goal did not hold" in failure(carries, box=(0.2, 0, 0))


def train_briefly(folder, *settings):
    small = ["env.image_size=[48,64]", "env.workers=0", "env.batch=4", "train.iterations=1", "train.episodes=4"]
    small += ["algo.replay_episodes=16", "algo.practice_rounds=1", "algo.practice_episodes=8", "algo.teach_steps=1"]
    small += ["algo.practice_noise=0.01", "eval.episodes=1", "eval.validation_episodes=0", "eval.zero_noise=false"]
    arguments = ["env=twin", "algo=coach", "preset=small_policy", "policy.path=start", *small, *settings]
    return api.train(api.settings(*arguments, config_dir=str(folder / "twin")))


def stored_in(run):
    return sum(len(load_file(file)["state"]) for file in (run / "looks").iterdir())


def a_policy_of_the_recordings_trains_and_keeps_its_cameras(folder, world, tmp_path):
    shutil.copytree(folder / "recordings", "recordings")
    assert run_command("starter", ["dataset=recordings", "episodes=2", "stride=40", "expert_steps=1", "dir=start"]) == 0
    summary = train_briefly(folder, "run.dir=run")
    assert (summary.train_episodes, summary.physics_episodes) == (4, 16 + 4 * 8)
    assert stored_in(tmp_path / "run") > 4 * 30 + 25 * (EPISODES - 1)  # the recordings' frames are among them
    declared = json.loads((tmp_path / "run/last/config.json").read_text())["input_features"]
    assert [key.rpartition(".")[2] for key in declared if "images" in key] == world["cameras"]


def attempts_are_replayed_and_labelled_as_far_as_the_twin_follows_them(folder, world, tmp_path, refused):
    """A success, a miss, and the first one's commands again at a desk that lacks the block."""
    env = on_the_arm.RecordedArm(**world)
    env.render_on_step = env.render_on_reset = False
    sizes = dict.fromkeys(world["cameras"], world["image_size"])
    with hidden_desk.new_dataset(sizes, 30, tmp_path / "attempts", COLUMNS) as dataset:
        people = []
        for seed, mishap in ((0, None), (1, "misses"), (0, "no block")):
            env.reset(seed=seed)
            env.recorder = Recorder(dataset, dataset.features, hidden_desk.INSTRUCTION, 0)
            if mishap == "no block":
                env.put("block", (-1, 0))
                list(env.play(people[0].actions))
            else:
                people.append(hidden_desk.Person(env, world, np.random.default_rng(seed)))
                people[-1].do_the_task(mishap)
            env.recorder.save(env.has_succeeded)

    train_briefly(folder, "run.dir=with_attempts", "algo.attempts=[attempts]")
    found = json.loads((tmp_path / "with_attempts/attempts.json").read_text())
    assert (found["attempts"], found["replayed"]) == (3, 2)
    assert (found["successes"]["successes"], found["failures"]["successes"]) == (1, 1)
    more = stored_in(tmp_path / "with_attempts") - stored_in(tmp_path / "run")
    assert 50 < found["frames"] == pytest.approx(more, abs=20)

    # The twin's jaws grasp a block that the real ones did not, and from there on its state is not the arm's.
    config = twin_settings(folder)
    twin = SO101Env(config.task, desk=config.desk | {"backgrounds": {}})
    grasping, _, empty = (
        Motion.of(log, twin.units, 30) for log in read_trajectories(open_dataset("attempts", "dataset"))
    )
    env.reset(seed=0)
    turn = yaw_matrix(-np.radians(world["desk"]["joint_offsets"][0]))
    places = {name: turn @ (env.middle(name) - PAN_AXIS) + PAN_AXIS for name in ("block", "box")}
    replay = (
        read_replays(config.replays)
        .episodes[0]
        .model_copy(
            update={
                "places": {name: (*place[:2], 0) for name, place in places.items()},
                "first_pose": grasping.angles[0].tolist(),
                "actions": grasping.commands.tolist(),
            }
        )
    )
    hold = grasping.holds()[0]
    assert len(follow(twin, empty, replay)[0]) < hold.start + 10 < hold.stop < len(follow(twin, grasping, replay)[0])
    assert "needs a twin" in refused("train", "algo=coach", "algo.attempts=[attempts]")


def what_cannot_give_a_twin_is_refused(folder, tmp_path, refused):
    task = json.loads((folder / "desk/owner.yaml").read_text())

    def refusal(*settings, change=lambda info: None, objects=None):
        shutil.copytree("recordings", "changed", dirs_exist_ok=True)
        info = json.loads((tmp_path / "changed/meta/info.json").read_text())
        change(info)
        (tmp_path / "changed/meta/info.json").write_text(json.dumps(info))
        (tmp_path / "owner.yaml").write_text(json.dumps(task | {"objects": task["objects"] | (objects or {})}))
        return refused("match", "dataset=changed", "task=owner.yaml", "dir=refused", *settings)

    assert "Record at 10 to 60" in refusal(change=lambda info: info.update(fps=5))
    assert "ball" in refusal(objects={"ball": {"shape": "sphere", "size": 0.03}})
    assert "the dataset's cameras" in refusal("env.camera_poses.nowhere.mount=table")
    assert "env.desk is fitted" in refusal("env.desk.delay=2")
    assert "objects.block.start" in refused("demos", "env.task=owner.yaml")

    (table,) = (tmp_path / "recordings/data").rglob("*.parquet")
    rows = pd.read_parquet(table)
    still = [rows["observation.state"][0]] * len(rows)
    rows.assign(**{"observation.state": still}).to_parquet(table)
    assert "not the positions" in refusal()
    rows.assign(**{"observation.state": still, "action": still}).to_parquet(table)
    assert "moves in none" in refusal()
    assert not any((tmp_path / "refused").iterdir())


@pytest.mark.slow
def test_an_untidy_desk_gets_a_close_twin_whose_replays_are_no_failures(tmp_path):
    """It has 15 fps, a knocked camera, and a box as white as the arm."""
    result = twins.twins(Bench(tmp_path), first=101, desks=1, recordings=16)["desks"][0]
    assert max(result["mm"].values()) < 3
    assert result["pixels"]["side"] < 1.5
    assert result["pixels"]["handeye"] < 4  # from so few recordings
    assert (result["failures_replayed"], result["replayed"] >= 7) == (0, True)
    assert api.settings("env=twin", config_dir=str(tmp_path / "101/twin")).env.desk["fps"] == 15
