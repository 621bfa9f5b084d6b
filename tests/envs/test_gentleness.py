"""What keeps the arm within its limits: the cap, the servos' torque, and the guard on a teacher's actions."""

import numpy as np
import pytest
from lerobot.robots.utils import ensure_safe_goal_position

from flowrl.envs import file_of_task
from flowrl.envs.so101.env import SO101Env

SOFT = {"stiffness": 12, "delay": 2}
LIMITS = {"joint_speed": 200, "table_force": 3}


def make(**options):
    env = SO101Env(str(file_of_task("so101_pick")), **options)
    env.render_on_step = False
    return env, env.reset(seed=0)[0]["agent_pos"]


@pytest.mark.parametrize("units", ["degrees", "range"])
def test_the_cap_is_lerobots(units):
    ours, state = make(desk=SOFT | {"max_relative_target": [4, 9, 6, 6, 6, 3]}, units=units)
    theirs, _ = make(desk=SOFT, units=units)
    wanted = state + np.float32([50, -20, 0, 0, -40, 30])
    for _ in range(20):
        pairs = dict(enumerate(zip(wanted.tolist(), state.tolist(), strict=True)))
        sent = ensure_safe_goal_position(pairs, dict(enumerate(ours.max_relative_target)))
        state = theirs.step(np.float32(list(sent.values())))[0]["agent_pos"]
        np.testing.assert_allclose(ours.step(wanted)[0]["agent_pos"], state, atol=1e-3)
    assert 5 < state[0] < 30


@pytest.mark.parametrize("desk", [{}, SOFT])
def test_under_the_usual_cap_a_jump_of_the_command_keeps_to_the_speed_limit(desk):
    def top_speed(**more):
        env, state = make(desk=desk | more, limits=LIMITS)
        list(env.play([state + np.float32([90, 0, 0, 0, 90, 0])] * 25))
        return env.strain.joint_speed

    assert 120 < top_speed() < 200 < top_speed(max_relative_target=1000)


def test_a_servo_stalls_at_its_torque_and_keeps_its_top_speed():
    speeds = []
    for torque in (1.9, 3.35):
        env, state = make(desk={"stiffness": 20, "torque": torque})
        list(env.play([state + np.float32([0, 0, 0, 0, 150, 0])] * 12))
        assert env.data.actuator_force[4] == pytest.approx(torque)
        speeds.append(env.strain.joint_speed)
    assert speeds[0] == pytest.approx(speeds[1], rel=0.1)


@pytest.mark.parametrize("desk", [{}, SOFT | {"joint_offsets": [3, 4, -3, 2, 20, 0], "table_height": 0.01}])
def test_the_guard_lifts_a_path_out_of_the_table_and_no_further(desk):
    def lowest_and_force(change):
        env, _ = make(desk=desk, limits=LIMITS)
        path = env.expert_actions(np.random.default_rng(0))[:45]
        path[:, 1] += np.linspace(0, 12, len(path))
        heights = [env.grasp_point()[2] for _ in env.play(change(env, np.vstack([path, [path[-1]] * 15])))]
        return min(heights), env.strain.table_force

    assert lowest_and_force(lambda env, path: path)[1] > 3
    lowest, force = lowest_and_force(lambda env, path: env.guard(path[None])[0])
    assert force < 1
    assert lowest < 0.025


def test_the_guard_slows_what_is_too_fast_and_leaves_the_rest():
    env, state = make(limits=LIMITS)
    slow, fast = (state + np.outer(np.arange(8), [step, 0, 0, 0, 0, 9]) for step in (2, 12))
    guarded = env.guard(np.stack([slow, fast]))
    np.testing.assert_allclose(guarded[0], slow, atol=1e-3)
    assert 4 < np.diff(guarded[1, :, 0]).max() < 200 / 30


@pytest.mark.parametrize("positions", [1, 2, 5, 16, 50])
def test_the_guard_keeps_a_curve_and_takes_out_a_tremor(positions):
    env, state = make(limits=LIMITS)
    curve = state + np.outer(np.linspace(0, 1, positions) ** 2, [3, 0, 0, 0, -2, 4])
    tremor = 0.2 * (-1) ** np.arange(positions)[:, None]
    kept, steadied = env.guard(np.stack([curve, curve + tremor]))
    np.testing.assert_allclose(kept, curve, atol=1e-3)
    assert np.abs(steadied - curve).mean() < (0.1 if positions >= 5 else 0.21)


def test_a_lifted_cube_is_kept_firmly_and_well_above_its_height():
    env, _ = make(desk=SOFT | {"joint_offsets": [3, -2, 2, 1, 0, 2]})
    script = env.expert_actions(np.random.default_rng(0))
    actions = np.vstack([script, [script[-1]] * 16])
    actions[len(script) - 6 :] = actions[len(script) - 6]  # it stops short
    *_, (joints, _, _) = env.play(actions)
    before = env.middle("red_cube")
    keeping = env.keeping_action(actions[-1])
    list(env.play(np.linspace(actions[-1], keeping, 16).tolist() + [keeping] * 30))
    assert keeping[-1] < joints[-1] - 4
    assert before[2] < 0.085 < env.middle("red_cube")[2] < 0.1
    np.testing.assert_allclose(env.middle("red_cube")[:2], before[:2], atol=0.004)


def test_after_placing_the_arm_stays_where_it_is():
    env = SO101Env(str(file_of_task("so101_place")))
    state = env.reset(seed=0)[0]["agent_pos"]
    np.testing.assert_allclose(env.keeping_action(state), state, atol=1e-4)


def test_a_late_camera_shows_an_earlier_step():
    def film(lag):
        env, state = make(desk={"camera_lag": lag})
        return [env.observe() for _ in env.play([state + np.float32([30, 0, 0, 0, 0, 0])] * 6)]

    fresh, late = film(0), film(3)
    np.testing.assert_array_equal(late[5]["agent_pos"], fresh[5]["agent_pos"])
    errors = [np.abs(late[5]["pixels"]["front"] - each["pixels"]["front"].astype(int)).sum() for each in fresh]
    assert np.argmin(errors) == 2


def test_a_broken_limit_is_not_forgiven_in_an_episode_that_goes_on():
    env, _ = make(limits={"joint_speed": 20}, desk={"max_relative_target": 30})
    script = env.expert_actions(np.random.default_rng(0))
    assert not any(success for _, success, _ in env.play([*script, *[script[-1]] * 16]))
    assert env.definition.goal_met(env)
