"""The fixed differences of a user's desk, and the random ones."""

from dataclasses import fields
from importlib.resources import files

import gymnasium
import numpy as np
import pytest
import yaml
from PIL import Image

from flowrl.base.errors import FlowRLError
from flowrl.envs.demonstrations import demonstrate
from flowrl.envs.so101.settings import Randomization

SENSIBLE = yaml.safe_load(files("flowrl.conf").joinpath("randomize/sensible.yaml").read_text())


def make(**options):
    return gymnasium.make("flowrl/SO101Pick-v0", disable_env_checker=True, **options)


def episode(env, seed):
    """Everything that a policy could notice, in a second of a fixed motion, and the object's mass and friction."""
    first = env.reset(seed=seed)[0]
    env.unwrapped.render_on_step = False
    joints = [env.step(np.array([20, -20, 30, 70, 10, 40.0]))[0]["agent_pos"] for _ in range(8)]
    model = env.unwrapped.model
    physics = [model.body("red_cube").mass[0], model.geom("red_cube").friction[0]]
    return np.concatenate([*(image.ravel() for image in first["pixels"].values()), *joints, physics])


def test_the_preset_sets_every_range_but_the_shadows_which_are_slow_to_render():
    assert set(SENSIBLE) == {field.name for field in fields(Randomization)} - {"shadows"}


@pytest.mark.parametrize("name", SENSIBLE)
def test_each_range_shows_follows_from_the_seed_and_keeps_the_start(name):
    varied, plain = make(randomize={name: SENSIBLE[name]}), make()
    forward = [episode(varied, seed) for seed in range(4)]
    np.testing.assert_array_equal([episode(varied, seed) for seed in reversed(range(4))][::-1], forward)
    assert any((episode(plain, seed) != forward[seed]).any() for seed in range(4))
    for env in (varied, plain):
        env.reset(seed=1)
    np.testing.assert_array_equal(varied.unwrapped.data.qpos[:8], plain.unwrapped.data.qpos[:8])


def test_the_expert_copes_with_all_of_them():
    env = make(randomize=SENSIBLE)
    assert sum(demonstrate(env, seed, stride=1000).success for seed in range(20)) >= 19


def test_commands_arrive_late_and_joints_read_wrong():
    plain, desk = make(), make(desk={"delay": 2, "joint_offsets": [3, 0, 0, 0, 0, 0]})
    true, read = (env.reset(seed=0)[0]["agent_pos"] for env in (plain, desk))
    np.testing.assert_allclose(true - read, [3, 0, 0, 0, 0, 0], atol=1e-4)
    pans = [desk.step(read + 10 * np.eye(6)[0])[0]["agent_pos"][0] - read[0] for _ in range(30)]
    np.testing.assert_allclose(pans[:2], 0, atol=0.01)
    assert pans[2] > 0.5
    assert pans[-1] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("surface", ["table", "backdrop"])
def test_a_photograph_is_shown_the_right_way_up(surface):
    photo = np.zeros((60, 90, 3), np.uint8)
    photo[:, :45, 1], photo[:, 45:, 2] = 255, 255  # green on the left, blue on the right
    photo[:30] //= 3  # and dark at the top
    Image.fromarray(photo).save("photo.jpg")
    ahead = {"front": {"position": [0.9, 0, 0.45], "target": [0, 0, 0.25], "fovy": 80}}
    image = make(desk={surface: "photo.jpg"}, camera_poses=ahead).reset(seed=0)[0]["pixels"]["front"].astype(int)
    green, blue = ((image[..., n] > 2 * image[..., 0] + 20).nonzero() for n in (1, 2))
    assert green[1].mean() < 28 < 36 < blue[1].mean()
    assert np.corrcoef(green[0], image[*green, 1])[0, 1] > 0.5


@pytest.mark.parametrize("desk", [{"shadows": True}, {"clutter": 12}, {"mass": 2}, {"friction": 0.5}], ids=str)
def test_each_setting_of_the_desk_shows(desk):
    assert (episode(make(desk=desk), 0) != episode(make(), 0)).any()


def test_what_is_no_photograph_is_refused():
    with pytest.raises(FlowRLError, match=r"absent\.jpg"):
        make(desk={"table": "absent.jpg"})


def test_random_shadows_fall_on_a_photographed_table_from_any_side():
    for name in ("table.png", "background.png"):
        Image.new("RGB", (64, 64), (200, 200, 200)).save(name)
    desk = {"table": "table.png", "backgrounds": {"front": "background.png"}}
    above = {"front": {"position": [0.21, 0, 0.8], "target": [0.2, 0, 0], "fovy": 60}}
    env = make(desk=desk, camera_poses=above, randomize={"shadows": 0.75})
    middles = []
    for seed in range(12):
        image = env.reset(seed=seed)[0]["pixels"]["front"].astype(int)
        is_shade = (np.ptp(image, axis=-1) < 5) & (image[..., 0] > 80) & (image[..., 0] < 0.8 * np.median(image))
        assert (is_shade.sum() > 10) == env.unwrapped.model.light_castshadow.any()
        middles += [np.argwhere(is_shade).mean(0)] if is_shade.any() else []
    assert 4 < len(middles) < 12
    assert np.ptp(middles, axis=0).min() > 5
