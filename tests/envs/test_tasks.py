import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from flowrl.envs.demonstrations import demonstrate
from flowrl.envs.so101.scene import arm_spec
from flowrl.envs.so101.units import arm_units
from flowrl.simulation.units import UNITS

TASKS = ["SO101Pick", "SO101PickColor", "SO101Place", "SO101Stack", "SO101Push"]
LIMITS = arm_spec().compile().jnt_range


def make(task="SO101Pick", **options):
    env = gymnasium.make(f"flowrl/{task}-v0", disable_env_checker=True, **options)
    env.unwrapped.render_on_step = False
    return env


def play(env, actions):
    """The rewards until the episode or the actions end."""
    rewards = []
    for action in actions:
        _, reward, terminated, truncated, _ = env.step(action)
        rewards.append(reward)
        if terminated or truncated:
            break
    return rewards


def script(env):
    actions = env.unwrapped.expert_actions(np.random.default_rng(0))
    return np.concatenate([actions, actions[-1:].repeat(20, axis=0)])


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("task", TASKS)
def test_gymnasium_accepts_it(task):
    check_env(gymnasium.make(f"flowrl/{task}-v0").unwrapped)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "starts"),
    [("SO101Pick", 200), ("SO101PickColor", 50), ("SO101Place", 50), ("SO101Stack", 50), ("SO101Push", 50)],
)
def test_the_expert_succeeds(task, starts):
    env = make(task)
    assert sum(demonstrate(env, seed, stride=1000).success for seed in range(starts)) >= starts * (
        0.9 if task == "SO101Push" else 0.98
    )


@pytest.mark.parametrize("task", TASKS)
def test_holding_still_and_random_actions_never_succeed(task):
    env = make(task)
    env.action_space.seed(0)
    for seed in range(10):
        assert not any(play(env, [env.reset(seed=seed)[0]["agent_pos"]] * 200))
        env.reset(seed=seed)
        assert not any(play(env, (env.action_space.sample() for _ in range(200))))


def test_starts_cover_the_area():
    env, starts = make(), []
    for seed in range(150):
        env.reset(seed=seed)
        qpos = env.unwrapped.data.qpos
        starts.append([*qpos[6:8], 2 * np.arctan2(qpos[12], qpos[9]), qpos[1]])
    np.testing.assert_allclose(np.ptp(starts, axis=0), [0.09, 0.16, 0.6, 0.16], rtol=0.05)
    np.testing.assert_allclose(env.unwrapped.model.geom("red_cube").size, 0.0125)


def test_success_is_eight_steps_at_five_centimetres_and_pays_once():
    env = make()
    env.reset(seed=0)
    steps = []
    for action in script(env):
        _, reward, terminated, _, info = env.step(action)
        steps.append((env.unwrapped.cube.xpos[2] - 0.0125 >= 0.05, reward, info["is_success"]))
        if terminated:
            break
    assert steps[-9:] == [(False, 0, False)] + [(True, 0, False)] * 7 + [(True, 1, True)]


def test_the_grasp_is_friction():
    env = make()
    assert env.unwrapped.model.neq == 0
    env.reset(seed=0)
    env.unwrapped.model.geom_friction[:, 0] = 1e-4
    assert not any(play(env, script(env)))


def test_only_the_named_cube_counts():
    env, named = make("SO101PickColor"), set()
    for seed in range(6):
        env.reset(seed=seed)
        task, right = env.unwrapped, env.unwrapped.target
        named.add((right, env.task_description))
        task.target = "red_cube" if right == "blue_cube" else "blue_cube"
        actions, task.target = script(env), right
        assert not any(play(env, actions))
    assert named == {("red_cube", "Pick up the red cube."), ("blue_cube", "Pick up the blue cube.")}


def test_a_cube_beside_the_bowl_does_not_count():
    env = make("SO101Place")
    env.reset(seed=0)
    actions = script(env)
    env.unwrapped.data.mocap_pos[0, 1] += 0.08
    assert not any(play(env, actions))


def test_the_potential_rises_as_the_task_is_done():
    env = make()
    env.reset(seed=0)
    potentials = [env.unwrapped.potential()]
    for part in np.split(script(env), [44, 54]):
        play(env, part)
        potentials.append(env.unwrapped.potential())
    assert potentials == sorted(potentials)
    assert potentials[0] < 0.2 < 0.8 < potentials[-1] <= 1


def test_a_diverged_simulation_is_an_error(capfd):
    env = make()
    observation, _ = env.reset(seed=0)
    env.unwrapped.data.qvel[:] = 1e20
    with pytest.raises(FloatingPointError, match="diverged"):
        env.step(observation["agent_pos"])


def test_randomisation_follows_the_seed_and_keeps_the_start():
    varied, plain = make(randomize={"lighting": 0.3, "colors": 0.3, "mass": 0.3, "friction": 0.3}), make()

    def draw(env, seed):
        image, model = env.reset(seed=seed)[0]["pixels"]["front"], env.unwrapped.model
        cube = model.geom("red_cube")
        return [image.mean(), model.light_diffuse[0, 0], cube.rgba[0], cube.friction[0], model.body("red_cube").mass[0]]

    first, other, again = draw(varied, 1), draw(varied, 2), draw(varied, 1)
    assert first == again
    assert all(a != b for a, b in zip(first, other, strict=True))
    np.testing.assert_allclose(first[1:], draw(plain, 1)[1:], rtol=0.3)
    np.testing.assert_array_equal(varied.unwrapped.data.qpos, plain.unwrapped.data.qpos)


def test_units_are_lerobots():
    angles = np.array([np.pi / 2, 0, -1.69, 0, 0, LIMITS[5, 1]])
    np.testing.assert_allclose(arm_units("degrees").from_radians(angles), [90, 0, -96.83, 0, 0, 100], atol=0.01)
    expected = [[-100] * 5 + [0], [100] * 6]
    np.testing.assert_allclose(arm_units("range").from_radians(LIMITS.T), expected, atol=1e-4)
    np.testing.assert_allclose(arm_units("radians").from_radians(angles), angles, atol=1e-6)


@given(st.sampled_from(UNITS), st.lists(st.floats(-3, 3), min_size=6, max_size=6))
def test_units_convert_back(name, angles):
    units = arm_units(name)
    np.testing.assert_allclose(units.to_radians(units.from_radians(np.array(angles))), angles, atol=1e-5)


@pytest.mark.parametrize("units", UNITS)
def test_the_task_works_in_all_units(units):
    assert demonstrate(make(units=units), 0, stride=1000).success
