import json
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from flowrl.base.errors import FlowRLError
from flowrl.checkpoints.dataset import dataset_stats, training_dataset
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


def assert_as_lerobot_reads(root, stride):
    theirs = LeRobotDataset("local/test", root, video_backend="pyav")
    first, second, *_ = read(root, stride=stride)[1]
    assert second.pictured == [0, *range(1, len(second), stride)]
    for step in second.pictured:
        item = theirs[len(first) + step]
        picture = (255 * item[CAMERAS[1]]).round().permute(1, 2, 0)
        np.testing.assert_array_equal(second.images([step])[CAMERAS[1]][0], picture)
        np.testing.assert_array_equal(second.actions[step], item["action"])
        assert second.instructions[step] == item["task"]


def test_it_reads_images_as_lerobot_does(tmp_path):
    assert_as_lerobot_reads(datasets.record(tmp_path / "images", video=False, episodes=2), stride=7)


@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(
    dropped=st.lists(st.tuples(st.integers(0, 60), st.integers(1, 20)), max_size=2),
    switch=st.integers(0, 80),
    stride=st.sampled_from([3, 11, 31]),
)
def test_it_reads_an_edited_dataset_as_lerobot_does(recorded, tmp_path_factory, dropped, switch, stride):
    root = shutil.copytree(recorded, tmp_path_factory.mktemp("edited") / "data")
    datasets.drop_rows(root, [frame for first, count in dropped for frame in range(first, first + count)])
    datasets.switch_task(root, switch, "Put it back.")
    assert_as_lerobot_reads(root, stride)


def name_by_index(root):
    datasets.reorder(root, (2, 5, 1, 0, 3, 4))
    names = {f"{joint}.pos": (2, 5, 1, 0, 3, 4).index(number) for number, joint in enumerate(JOINTS)}
    datasets.edit_info(root, lambda info: [info["features"][key].update(names=names) for key in datasets.NUMBERS])


def name_under_two_headings(root):
    names = {"arm": list(JOINTS[:5]), "hand": list(JOINTS[5:])}
    datasets.edit_info(root, lambda info: info["features"]["action"].update(names=names))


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
        name_by_index,
        name_under_two_headings,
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


def test_statistics_come_from_the_rows_where_no_file_has_them(recorded, picks):
    (picks / "meta/stats.json").unlink()
    ours, saved = dataset_stats(str(picks)), dataset_stats(str(recorded))
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(ours["action"][name], saved["action"][name], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("name", "refs"), [("me/desk", ["v3.0"]), ("me/old", ["v3.0", "v2.1"]), ("me/desk@x", ["x"])])
def test_every_setting_reads_the_revision_that_lerobot_would(recorded, monkeypatch, name, refs):
    asked = []

    def serve(repo, revision, **_):
        asked.append(revision)
        return recorded if revision == refs[-1] else 1 / 0

    monkeypatch.setattr("huggingface_hub.snapshot_download", serve)
    assert open_dataset(name, "dataset").root == recorded
    assert "action" in dataset_stats(name)
    assert asked == 2 * refs


def test_a_run_names_a_subfolder_and_a_revision_of_its_dataset(recorded, tmp_path, monkeypatch):
    monkeypatch.setattr("flowrl.checkpoints.dataset.HF_LEROBOT_HUB_CACHE", tmp_path)
    cached = tmp_path / "datasets--me--many"
    (cached / "refs").mkdir(parents=True)
    for ref, commit in {"v3.0": "aaa", "older": "bbb"}.items():
        (cached / "refs" / ref).write_text(commit)
        shutil.copytree(recorded / "meta", cached / "snapshots" / commit / "desk/meta")
    used = {"repo_id": "me/many", "subfolder": "desk", "revision": "older"}
    (tmp_path / "train_config.json").write_text(json.dumps({"dataset": used}))
    assert training_dataset(tmp_path) == cached / "snapshots/bbb/desk"


def test_rollouts_without_an_outcome_are_not_successes(picks, refused):
    rollouts = shutil.move(picks, "rollout_picks")
    assert [each.success for each in read(rollouts)[1]] == [None] * 3
    assert "does not say which succeed" in refused("train", f"demos.dataset={rollouts}", "env.workers=0", "env.batch=1")
    assert "does not say which succeed" in refused("starter", f"dataset={rollouts}")
