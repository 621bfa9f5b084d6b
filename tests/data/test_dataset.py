import shutil

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from flowrl.base.errors import FlowRLError
from flowrl.data.recordings import loaded, open_dataset, read_trajectories
from flowrl.envs.so101.units import JOINTS
from support import datasets
from support.datasets import CAMERAS


@pytest.fixture(autouse=True)
def _no_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("It asked the hub."))


def read(root, cameras=CAMERAS, stride=20):
    dataset = open_dataset(str(root), "dataset")
    logs = read_trajectories(dataset, cameras, JOINTS)
    return [log.episode for log in logs], list(loaded(logs, stride))


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_equal(*(vars(each) | {"videos": each.images(each.pictured)} for each in (one, other)))


@pytest.mark.parametrize(("video", "stride"), [(True, 3), (True, 31), (False, 7)])
def test_it_reads_what_lerobot_reads(recorded, tmp_path, video, stride):
    root = recorded if video else datasets.record(tmp_path / "images", video=False, episodes=2)
    first, second, *_ = read(root, stride=stride)[1]
    theirs = LeRobotDataset("local/test", root)
    assert second.pictured == [0, *range(1, len(second.actions), stride)]
    for step in second.pictured:
        item = theirs[len(first.actions) + step]
        np.testing.assert_array_equal(
            second.images([step])[CAMERAS[1]][0], (255 * item[CAMERAS[1]]).round().permute(1, 2, 0)
        )
        np.testing.assert_array_equal(second.actions[step], item["action"])
        assert second.instructions[step] == item["task"]


def add_strays(root):
    for file in list(root.rglob("*.*")):
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")
    (root / "data/.DS_Store").touch()


def add_a_lost_depth_camera(root):
    depth = {"dtype": "video", "shape": [64, 64, 1], "info": {"is_depth_map": True}}
    datasets.edit_info(root, lambda info: info["features"].update({"observation.images.depth": depth}))


@pytest.mark.parametrize(
    "change",
    [
        add_strays,
        add_a_lost_depth_camera,
        lambda root: datasets.reword(root, "Pick up the cube."),
        lambda root: datasets.reorder(root, (2, 5, 1, 0, 3, 4)),
        lambda root: datasets.edit_table(root, "data", lambda rows: rows.sample(frac=1, random_state=0)),
        lambda root: (root / "meta/stats.json").unlink(),
    ],
)
def test_other_ways_to_save_it_read_the_same(recorded, picks, change, warnings):
    change(picks)
    assert_same(read(picks)[1], read(recorded)[1])
    assert list(open_dataset(str(picks), "dataset").cameras) == CAMERAS
    assert not warnings()


def test_format_2_is_read(recorded, picks):
    datasets.to_format_2(picks)
    assert_same(read(picks)[1], read(recorded)[1][:1])


@pytest.mark.parametrize("damage", datasets.ONE_EPISODE)
def test_a_damaged_episode_is_named_and_left_out(recorded, picks, damage, warnings):
    datasets.ONE_EPISODE[damage](picks)
    numbers, episodes = read(picks)
    assert numbers == [0, 2]
    assert_same(episodes, read(recorded)[1][::2])
    assert "episode 1:" in warnings()


def test_a_lost_video_matters_only_if_its_camera_is_used(picks):
    shutil.rmtree(picks / "videos" / CAMERAS[1])
    assert read(picks, CAMERAS[:1])[0] == [0, 1, 2]
    with pytest.raises(FlowRLError, match=r"episode 0, 1, 2: its video of .*wrist is missing"):
        read(picks)


def test_an_episode_whose_frames_do_not_decode_is_left_out(picks, warnings):
    (video,) = (picks / "videos" / CAMERAS[0]).rglob("*.mp4")
    content = bytearray(video.read_bytes())
    begins = content.index(b"mdat") + 4
    size = int.from_bytes(content[begins - 8 : begins - 4])
    content[begins + size * 5 // 6 : begins + size - 8] = bytes(size - 8 - size * 5 // 6)
    video.write_bytes(content)
    assert len(read(picks, stride=1)[1]) == 2
    assert "in episode 2 of" in warnings()


def test_a_table_without_its_footer_is_named(picks, warnings):
    (table,) = (picks / "data").rglob("*.parquet")
    table.write_bytes(table.read_bytes()[:-100])
    with pytest.raises(FlowRLError, match="no usable episode"):
        read(picks)
    assert table.name in warnings()


def test_a_mistyped_folder_is_not_taken_for_a_hub_id(picks):
    with pytest.raises(FlowRLError, match=r"meta/info\.json is missing"):
        read("picks/absent")
