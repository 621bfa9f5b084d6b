"""What is done to a camera's frames before the fit."""

from dataclasses import replace

import cv2
import numpy as np

from flowrl.envs.so101.cameras import CAMERAS
from flowrl.envs.so101.twin.camera import Camera
from flowrl.envs.so101.twin.footage import Footage
from flowrl.envs.so101.twin.search import is_on_gripper
from flowrl.envs.so101.twin.stands import Stands

DESK = cv2.resize(np.random.default_rng(0).integers(40, 200, (40, 50, 3), np.uint8), (400, 320))
EPISODES = np.repeat(np.arange(4), 3)


def view(right=0, down=0):
    return DESK[40 + down : 280 + down, 40 + right : 360 + right].copy()


def footage(frames, later=None):
    return Footage(np.stack(frames), np.stack(later or frames), 3, EPISODES, Stands(np.zeros(4, int), (240, 320)))


def difference(frames):
    return np.abs(frames.astype(int) - view())[:, 60:-60, 80:-80].mean((1, 2, 3))


def test_frames_from_before_a_knock_are_turned_to_the_last_view():
    knocked = footage([view(4, -3)] * 6 + [view()] * 6)
    assert difference(knocked.frames)[0] > 15
    assert difference(knocked.steadied().later).max() < 3
    assert difference(knocked.steadied().frames)[6:].max() == 0


def test_an_object_that_is_put_elsewhere_on_a_plain_desk_is_no_knock():
    frames = np.full((12, 240, 320, 3), 180, np.uint8)
    for frame, episode in zip(frames, EPISODES, strict=True):
        frame[100:190, 150 + 5 * episode :][:, :90] = DESK[:90, :90]
    assert footage(list(frames)).steadied().stands.of_episodes.tolist() == [0] * 4


def test_a_knock_is_found_though_most_corners_are_on_objects_that_are_put_elsewhere():
    frames = np.full((12, 240, 320, 3), 180, np.uint8)
    for frame, episode in zip(frames, EPISODES, strict=True):
        knock = 4 * (episode >= 2)
        for row in range(20, 240, 60):
            for column in (20, 70, 290):
                frame[row:, column + knock :][:8, :8] = 40
        frame[30 + 6 * episode :, 130 + knock :][:60, :60] = DESK[:60, :60]
        frame[160 - 6 * episode :, 190 + knock :][:60, :60] = DESK[-60:, -60:]
    assert footage(list(frames)).steadied().stands.of_episodes.tolist() == [0, 0, 1, 1]


def test_a_point_is_at_the_same_place_in_the_warped_frames_of_each_stand():
    stands = footage([view(4, -3)] * 6 + [view()] * 6).steadied().stands
    assert stands.of_episodes.tolist() == [0, 0, 1, 1]
    camera = replace(Camera.of(CAMERAS["front"], (240, 320)), focal=256, earlier=stands.first_guess())
    points = np.tile([0.2, 0.03, 0.02], (2, 1))
    episodes = np.array([0, 3])
    pixels, depth = stands.project(camera, points, episodes)
    np.testing.assert_allclose(pixels[0], pixels[1], atol=0.1)
    np.testing.assert_allclose(camera.at(0).project(points[0])[0] - pixels[0], [-4, 3], atol=0.5)
    np.testing.assert_allclose(stands.unproject(camera, pixels, depth, episodes), points, atol=1e-6)


def test_an_exposure_that_drifts_is_undone():
    gains = np.array([[1, 1, 1], [1.2, 1.1, 1], [0.8, 0.8, 0.9], [1, 1, 1]])
    drifting = footage([(view() * gains[episode]).astype(np.uint8) for episode in EPISODES])
    assert difference(drifting.evenly_exposed().frames).max() < 1.5 < difference(drifting.frames).max() / 10


def test_a_camera_on_the_gripper_is_told_by_its_name_or_its_pictures():
    with_an_arm = view()
    with_an_arm[:, :130] = view(3)[:, :130]
    fixed = footage([view()] * 12, [with_an_arm] * 12)
    assert not is_on_gripper("camera1", fixed)
    assert is_on_gripper("Left_Wrist", fixed)
    assert is_on_gripper("camera2", footage(*([view(3 * n + ahead) for n in range(12)] for ahead in (0, 3))))
