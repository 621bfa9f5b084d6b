import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from flowrl.base.errors import FlowRLError
from flowrl.data.recordings import open_dataset, read_episodes, read_logs
from support.commands import train

CAMERA = "observation.images.top"


@pytest.fixture
def dataset(tmp_path):
    """Two episodes in one video file, whose brightness tells the step. The first fails."""
    features = {
        "observation.state": {"dtype": "float32", "shape": (3,), "names": None},
        "action": {"dtype": "float32", "shape": (2,), "names": None},
        "next.success": {"dtype": "bool", "shape": (1,), "names": None},
        CAMERA: {"dtype": "video", "shape": (64, 64, 3), "names": ["height", "width", "channels"]},
    }
    written = LeRobotDataset.create("local/test", 10, features, tmp_path / "data")
    for episode, steps in enumerate((10, 70)):
        for step in range(steps):
            frame = {"observation.state": np.zeros(3, np.float32), "action": np.full(2, step, np.float32)}
            frame |= {CAMERA: np.full((64, 64, 3), 20 + 3 * step, np.uint8), "task": f"Task {episode}."}
            written.add_frame(frame | {"next.success": np.array([step == 69])})
        written.save_episode()
    written.finalize()
    return open_dataset(str(tmp_path / "data"), "dataset")


def test_frames_that_are_decoded_together_are_lerobots_own(dataset):
    assert [(log.instruction, log.success) for log in read_logs(dataset)] == [("Task 0.", False), ("Task 1.", True)]
    (episode,) = read_episodes(dataset, [1], stride=11)
    assert list(episode.observations) == [0, *range(1, 70, 11)]
    for step, observation in episode.observations.items():
        theirs = (255 * dataset[10 + step][CAMERA]).round().permute(1, 2, 0).numpy()
        np.testing.assert_array_equal(observation["pixels"]["top"], theirs)


def test_a_damaged_video_is_named(dataset):
    (video,) = dataset.root.rglob("*.mp4")
    video.write_bytes(video.read_bytes()[:200])
    with pytest.raises(FlowRLError, match="in episode 1 of"):
        list(read_episodes(dataset, [1]))


def test_failed_recordings_are_not_imitated(dataset, tiny, tmp_path, capsys):
    for name, failures in (("without", False), ("with", True)):
        settings = [f"demos.dataset={dataset.root}", f"demos.failures={failures}", "demos.stride=10"]
        train(tiny, tmp_path / name, *settings, "train.iterations=0")
        assert ("Leaving out 1 failed" in capsys.readouterr().err) != failures
