import json

import numpy as np
import pytest
from PIL import Image

from support.commands import run_command


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk") / "data"
    desk = ["env.desk.delay=2", "env.camera_poses.front.fovy=40", "env.image_size=[48,64]"]
    assert run_command("demos", ["episodes=1", *desk, f"dir={folder}"]) == 0
    return f"dataset={folder}"


def match(tmp_path, name, *settings):
    assert run_command("match", [*settings, f"dir={name}"]) == 0
    real, simulated, _ = np.split(np.asarray(Image.open(tmp_path / name / "match.png"), float), 3, axis=1)
    return json.loads((tmp_path / name / "match.json").read_text()), np.abs(real - simulated)[:720].mean()


def test_it_finds_the_delay_and_shows_the_camera(recording, tmp_path):
    wrong, wrong_picture = match(tmp_path, "wrong", recording)
    right, right_picture = match(tmp_path, "right", recording, "env.desk.delay=2", "env.camera_poses.front.fovy=40")
    assert wrong["best_delay"] == right["best_delay"] == 2
    assert right["rms_error"]["shoulder_lift"] < 0.1 < 0.5 < wrong["rms_error"]["shoulder_lift"]
    assert right_picture < wrong_picture / 3


def test_it_says_what_does_not_fit(recording, tmp_path, capsys, refused):
    match(tmp_path, "out", recording, "env.units=radians")
    assert "Set env.units=degrees" in capsys.readouterr().out
    assert "the dataset has ['front', 'wrist']" in refused("match", recording, "cameras.front=top")
    assert "has 1 episodes" in refused("match", recording, "episode=1")
