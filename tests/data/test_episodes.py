"""Every episode is checked, and one bad reading decides nothing."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from flowrl.base.errors import FlowRLError
from flowrl.data.agreement import possible_units
from flowrl.data.episodes import check_against, check_episodes, check_positions
from flowrl.data.recordings import open_dataset, read_trajectories
from flowrl.envs.so101.twin.fit import _until_success
from flowrl.envs.so101.twin.motion import Motion, first_pose, top_speed
from flowrl.envs.so101.twin.replay import Outcome
from flowrl.envs.so101.units import arm_units

DEGREES = arm_units("degrees")
ROLL = np.eye(6, dtype=np.float32)[4]


@pytest.fixture(scope="module")
def episodes(recorded):
    return read_trajectories(open_dataset(str(recorded), "dataset"))


def check(episodes, clean):
    check_episodes("It", episodes)
    check_positions("It", episodes, DEGREES)
    states = np.concatenate([each.states for each in clean])
    check_against("It", episodes, "states", states.mean(0), states.std(0), "")


FAULTS = {
    "steps": (lambda s, a: (s, a - s), "not the positions of"),
    "actions in radians": (lambda s, a: (s, DEGREES.to_radians(a)), "not the positions of"),
    "a gripper at 0": (lambda s, a: (s, a * (1, 1, 1, 1, 1, 0)), "positions of gripper"),
    "a gripper from 0 to 1": (lambda s, a: (s, a * (1, 1, 1, 1, 1, 0.01)), "positions of gripper"),
    "a leader with another zero": (lambda s, a: (s, a + 45 * ROLL), "positions of wrist_roll"),
    "all in radians": (lambda s, a: (DEGREES.to_radians(s), DEGREES.to_radians(a)), "other units than the rest"),
    "all in ticks": (lambda s, a: (2048 + 11 * s, 2048 + 11 * a), "other units than the rest"),
    "calibrated anew": (lambda s, a: (s + 120 * ROLL, a + 120 * ROLL), "in number 5"),
}


@pytest.mark.parametrize(("change", "cause"), FAULTS.values(), ids=FAULTS)
def test_one_episode_that_disagrees_is_named(episodes, change, cause):
    check(episodes, episodes)
    states, actions = change(episodes[1].states, episodes[1].actions)
    with pytest.raises(FlowRLError, match=rf"{cause}.*: episodes 1\. "):
        check([episodes[0], replace(episodes[1], states=states, actions=actions), episodes[2]], episodes)


@pytest.mark.parametrize(("steps", "error"), [([30], 90), ([0], 170), ([30, 31], -60), ([-1], 90), ([20], 12)])
def test_a_glitch_changes_no_limit_no_pose_and_no_units(episodes, steps, error):
    clean = episodes[0]
    glitched = replace(clean, states=clean.states.copy())
    glitched.states[steps, 1] += error
    ours, theirs = (Motion.of(each, DEGREES, 30) for each in (glitched, clean))
    assert top_speed(ours.angles, 30) == pytest.approx(top_speed(theirs.angles, 30), rel=0.15)
    np.testing.assert_allclose(first_pose([ours]), first_pose([theirs]), atol=1)
    assert possible_units([glitched]) == possible_units([clean])


def test_lost_frames_are_no_speed(episodes):
    angles = DEGREES.to_radians(episodes[0].states)
    jumping = np.vstack([angles[:40], angles[40:] + np.radians(40) * ROLL])
    assert top_speed(jumping, 30) == pytest.approx(top_speed(angles, 30), rel=0.05)


@pytest.mark.parametrize(("units", "tick"), [("degrees", 360 / 4095), ("range", 200 / np.arange(2200, 2800, 100))])
def test_an_encoders_ticks_tell_degrees_from_shares_of_the_range(episodes, units, tick):
    counts = np.cumsum(np.random.default_rng(0).integers(-3, 4, (2000, 6)), axis=0)
    assert possible_units([replace(episodes[0], states=np.float32(counts * tick + 20))]) == [units]


def test_a_yank_in_a_failed_recording_or_after_a_success_sets_no_limit(episodes):
    calm = Motion.of(episodes[0], DEGREES, 30)
    yanked = replace(calm, angles=np.vstack([calm.angles, calm.angles[::-4]]))
    replayed = Outcome(SimpleNamespace(actions=calm.commands), None)
    needed = _until_success([calm, yanked, yanked], [replayed, replayed, Outcome(None, "It missed.")])
    limit = max(top_speed(each.angles, 30) for each in needed)
    assert limit == top_speed(calm.angles, 30) < top_speed(yanked.angles, 30) / 2
