"""An arm and a desk like those in real recordings."""

import numpy as np
import pytest
import yaml
from PIL import Image

from flowrl import api
from flowrl.base.errors import FlowRLError
from flowrl.envs import file_of_task
from flowrl.envs.demonstrations import demonstrate
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.kinematics import solve_pose
from flowrl.simulation.plugin import plugin_for

PICK = str(file_of_task("so101_pick"))
REALISTIC = api.settings("desk=realistic").env.desk
TOP = {"position": [0.2, 0, 0.6], "target": [0.2, 0, 0], "up": [-1, 0, 0]}


def make(task=PICK, **options):
    env = SO101Env(task, **options)
    env.render_on_step = False
    env.reset(seed=0)
    return env


def hold(env, action, steps=40):
    for _ in range(steps):
        observation, _, ended, _, _ = env.step(np.array(action, np.float32))
        if ended:
            return None
    return observation["agent_pos"]


def task_file(tmp_path, objects, goal):
    file = tmp_path / "task.yaml"
    file.write_text(yaml.safe_dump({"instruction": "Go.", "objects": objects, "goal": goal}))
    return str(file)


def test_it_starts_folded_even_beyond_the_makers_ranges_and_never_inside_the_table():
    folded = [-7, -103, 99, 73, 0, -9]
    env = make(desk={"first_pose": folded, "first_pose_spread": 1, "table_height": 0.01})
    for seed in range(10):
        state = env.reset(seed=seed)[0]["agent_pos"]
        np.testing.assert_allclose(state[:3], folded[:3], atol=1.01)
        assert not env.arm_touches()
        np.testing.assert_allclose(hold(env, state, 10), state, atol=0.5)


def test_soft_servos_sag_by_the_load_over_their_stiffness():
    stretched = [0, 30, -40, 0, 0, 20]
    sags = [hold(make(desk={"stiffness": stiffness}), stretched, 90)[1] - 30 for stiffness in (8, 16, 1000)]
    assert sags[0] > 3
    assert sags[0] == pytest.approx(2 * sags[1], rel=0.2)
    assert sags[2] < 0.1


def test_with_backlash_a_joint_stops_short_from_either_side():
    env, ends = make(desk={"backlash": 2}), []
    for side in (-20, 20):
        hold(env, [side, -30, 20, 80, 0, 20])
        ends.append(hold(env, [0, -30, 20, 80, 0, 20])[0])
    np.testing.assert_allclose(ends, [-1, 1], atol=0.05)


def test_a_higher_table_is_nearer_to_the_gripper():
    heights = [make(desk={"table_height": height}).grasp_point()[2] for height in (0, 0.01)]
    assert heights[0] - heights[1] == pytest.approx(0.01)


def test_cameras_take_any_name_and_either_mount():
    hand = {"position": [0, -0.05, -0.03], "target": [0, 0, -0.12], "mount": "gripper"}
    env = make(cameras=["über", "hand eye", "front"], camera_poses={"über": TOP, "hand eye": hand}, render_size=32)
    assert list(env.observe()["pixels"]) == ["über", "hand eye", "front"]
    assert env.render().shape == (32, 96, 3)
    before = [env.data.camera(name).xpos.copy() for name in ("über", "hand eye")]
    hold(env, [40, -30, 20, 80, 0, 20])
    moved = [
        np.linalg.norm(env.data.camera(name).xpos - was) for name, was in zip(("über", "hand eye"), before, strict=True)
    ]
    assert moved[0] == 0
    assert moved[1] > 0.05


def test_a_background_shows_behind_the_arm_and_the_objects(tmp_path):
    Image.new("RGB", (80, 60), (1, 200, 3)).save(tmp_path / "desk.png")
    plain = make(cameras=["top"], camera_poses={"top": TOP}).observe()["pixels"]["top"]
    env = make(cameras=["top"], camera_poses={"top": TOP}, desk={"backgrounds": {"top": str(tmp_path / "desk.png")}})
    image = env.observe()["pixels"]["top"]
    is_photo = (image == (1, 200, 3)).all(-1)
    assert 0.8 < is_photo.mean() < 0.99
    np.testing.assert_array_equal(image[~is_photo], plain[~is_photo])


def test_limits_end_an_episode_that_is_too_fast_or_presses_on_the_table():
    def reach(height, **limits):
        env = make(desk={"stiffness": 20}, limits=limits)
        start, scratch = env.observe()["agent_pos"], type(env.data)(env.model)
        scratch.qpos[:] = env.data.qpos
        angles = solve_pose(env.model, scratch, np.array([0.15, -0.12, height]), np.eye(3))
        path = np.linspace(start, env.units.from_radians(np.append(angles, 0.3)), 30)
        return all(hold(env, action, 1) is not None for action in [*path, *[path[-1]] * 20])

    assert reach(-0.02)
    assert reach(0.03, table_force=3, joint_speed=100)
    assert not reach(-0.02, table_force=3)
    assert not reach(0.03, joint_speed=20)


def test_inside_an_open_box_goes_by_its_sides(tmp_path):
    block = {"shape": "box", "size": 0.02, "start": {"x": 0.2, "y": -0.1}}
    box = {"shape": "container", "size": [0.16, 0.05, 0.03], "fixed": True, "start": {"x": 0.2, "y": 0.15, "yaw": 1.57}}
    env = make(task_file(tmp_path, {"block": block, "box": box}, {"object": "block", "inside": "box"}))
    for place, is_inside in (((0.2, 0.21), True), ((0.245, 0.15), False), ((0.2, 0.25), False)):
        env.put("block", place)
        assert (hold(env, env.observe()["agent_pos"], 12) is None) == is_inside
        env.reset(seed=0)


@pytest.mark.parametrize(
    ("thing", "height"),
    [
        ({"shape": "box", "size": [0.016, 0.032, 0.011]}, 0.011),
        ({"shape": "box", "size": [0.032, 0.016, 0.011]}, 0.011),
        ({"shape": "cylinder", "size": [0.018, 0.09], "lying": True}, 0.018),
    ],
)
def test_flat_and_lying_objects_rest_and_are_lifted(tmp_path, thing, height):
    start = {"x": [0.19, 0.24], "y": [-0.05, 0.05], "yaw": [-0.3, 0.3]}
    env = make(task_file(tmp_path, {"it": thing | {"start": start}}, {"object": "it", "lifted": 0.04, "held": True}))
    before = env.middle("it")
    hold(env, env.observe()["agent_pos"])
    np.testing.assert_allclose(env.middle("it"), [*before[:2], height / 2], atol=5e-4)
    assert sum(demonstrate(env, seed, stride=1000).success for seed in range(8)) >= 7


def test_the_scripted_expert_copes_with_the_realistic_arm():
    env = make(desk=REALISTIC)
    assert sum(demonstrate(env, seed, stride=1000).success for seed in range(10)) >= 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"desk": {"first_pose": [0, 0, 0]}}, "Six angles"),
        ({"desk": {"stiffness": [10, "soft", 10, 10, 10, 10]}}, "one number, or six"),
        ({"desk": {"stiffness": float("nan")}}, "one number, or six"),
        ({"desk": {"backgrounds": {"wrist": "a.png"}}}, "on the table"),
        ({"camera_poses": {"top": {"fovy": 40}}}, "a position and a target"),
        ({"camera_poses": {"top": TOP | {"mount": "wall"}}}, "gripper"),
        ({"limits": {"table_force": -1}}, "env.limits.table_force"),
    ],
)
def test_impossible_settings_are_named(options, message):
    with pytest.raises((FlowRLError, ValueError), match=message):
        SO101Env(PICK, **options)


@pytest.mark.parametrize(("setting", "is_stopped"), [("seed=0", True), ("env.limits.table_force=null", False)])
def test_by_default_pressing_on_the_table_ends_an_episode_in_flowrl_and_in_lerobot(setting, is_stopped):
    plugin = plugin_for(api.settings(setting).env)
    env = plugin.make().unwrapped
    env.reset(seed=0)
    pressing = env.expert_actions(np.random.default_rng(0))[:45] + np.float32([0, 12, 0, 0, 0, 0])
    assert any(ended and not success for _, success, ended in env.play(pressing)) == is_stopped
    assert ("table_force" in plugin.lerobot_args().env["limits"]) == is_stopped


def test_a_barrel_lens_keeps_the_middle_and_pulls_the_rest_in():
    def offset_of_the_cube(place, distortion):
        env = make(cameras=["top"], camera_poses={"top": TOP | {"distortion": distortion}}, image_size=[120, 160])
        env.put(env.target, place)
        env.move_arm(np.float32([-100, -90, 90, 0, 0, 0]))
        image = env.observe()["pixels"]["top"].astype(int)
        return np.argwhere(image[..., 0] > 2 * image[..., 1]).mean(0) - (59.5, 79.5)

    np.testing.assert_allclose(offset_of_the_cube((0.21, 0), 0.3), offset_of_the_cube((0.21, 0), 0), atol=0.3)
    straight, bent = (offset_of_the_cube((0.4, -0.3), distortion) for distortion in (0, 0.3))
    assert np.linalg.norm(straight) > 75
    np.testing.assert_allclose(bent / (1 - 0.3 * (bent @ bent) / 100**2), straight, atol=0.7)


def test_a_shifted_lens_moves_the_whole_picture():
    def picture(shift):
        env = make(cameras=["top"], camera_poses={"top": TOP | {"shift": shift}}, image_size=[100, 200])
        return env.reset(seed=0)[0]["pixels"]["top"].astype(int)

    assert np.abs(picture([0.05, -0.04])[:-4, 10:] - picture([0, 0])[4:, :-10]).mean() < 0.5


@pytest.mark.parametrize("fps", [15, 20, 60])
def test_the_arm_moves_as_far_in_a_second_at_any_frame_rate(fps):
    def after_a_fifth_of_a_second(fps):
        env = make(desk={"fps": fps, "stiffness": 10}, image_size=8)
        target = env.reset(seed=0)[0]["agent_pos"] + 10
        assert env.metadata["render_fps"] == fps
        return [env.step(target)[0]["agent_pos"] for _ in range(fps // 5)][-1]

    np.testing.assert_allclose(after_a_fifth_of_a_second(fps), after_a_fifth_of_a_second(30), atol=0.1)
