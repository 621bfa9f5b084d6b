import json
import shutil
import socket

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from flowrl.base.files import locked
from flowrl.evaluation.separation import auc, separation
from flowrl.rewards.scorer import Scores
from support.commands import run_command
from support.processes import command_on_rank, start_process

ENDS = [200, 90, 180, 150, 170]  # each episode's last shade
SUCCEEDED = [True, False, True, True, False]


def record(root, kind):
    features = {
        "observation.images.top": {"dtype": kind, "shape": (64, 64, 3), "names": ["height", "width", "channels"]},
        "next.success": {"dtype": "bool", "shape": (1,), "names": None},
    }
    dataset = LeRobotDataset.create("local/toy", 10, features, root, use_videos=kind == "video")
    for episode, (end, success) in enumerate(zip(ENDS, SUCCEEDED, strict=True)):
        for shade in np.linspace(20, end, 3 + episode):
            image, flag = np.full((64, 64, 3), shade, np.uint8), np.array([success and shade == end])
            dataset.add_frame({"observation.images.top": image, "next.success": flag, "task": f"task {episode}"})
        dataset.save_episode()
    dataset.finalize()
    return root


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return record(tmp_path_factory.mktemp("data") / "toy, à 1", "image")


@pytest.fixture
def arguments(dataset):
    return [
        f"dataset={dataset}",
        "reward=custom",
        "reward.target=support.toy.Brightness",
        "+reward.options={log:calls}",
        "stride=3",
    ]


def calls(folder, rank=0):
    return (folder / f"calls.{rank}").read_text().splitlines()


def contents(cache):
    return {str(file.relative_to(cache)): file.read_text() for file in cache.rglob("*.json")}


def test_each_episode_is_scored_once_and_the_report_follows_the_labels(arguments, tmp_path, capsys):
    for _ in range(2):
        assert run_command("score", arguments) == 0
    assert calls(tmp_path) == [f"task {n}" for n in range(5)]
    (cache,) = tmp_path.glob("outputs/scores/*")
    last = json.loads((cache / "episodes/000004.json").read_text())
    assert last["frames"] == [0, 3, 6]
    assert last["progress"] == pytest.approx([20 / 255, 95 / 255, 170 / 255])
    report = json.loads((cache / "report.json").read_text())
    assert [report[key]["successes"] for key in ("called_successes", "successes_found", "failures_passed")] == [3, 2, 1]
    assert report["progress_auc"]["value"] == pytest.approx(5 / 6)
    assert "Scored 0 episodes; 5 were cached" in capsys.readouterr().out

    (tmp_path / "labels.json").write_text('{"0": true, "3": 0}', "utf-16")
    assert run_command("score", [*arguments, "labels=labels.json", "reward.threshold=0.9"]) == 0
    assert json.loads((cache / "report.json").read_text())["success_auc"]["value"] == 1
    assert len(calls(tmp_path)) == 5


def test_an_interrupted_or_damaged_cache_is_completed(arguments, tmp_path, monkeypatch, refused):
    with monkeypatch.context() as patch:
        patch.setenv("BRIGHTNESS_FAILS_ON", "task 3")
        assert run_command("score", arguments) == 130
    (cache,) = tmp_path.glob("outputs/scores/*")
    (cache / "episodes/000001.json").write_text('{"episode": 1, "fra')
    shutil.copy(cache / "episodes/000000.json", cache / "episodes/000004.json")
    assert run_command("score", arguments) == 0
    assert calls(tmp_path)[4:] == ["task 1", "task 3", "task 4"]
    assert run_command("score", [*arguments, "cache=fresh"]) == 0
    assert contents(tmp_path / "fresh") == contents(cache.parent)

    with locked(cache, ""):
        assert "Another flowrl.score" in refused("score", *arguments)
    shutil.copy(cache / "episodes/000000.json", cache / "episodes/000000 copy.json")
    assert "000000 copy.json is no episode's own" in refused("score", *arguments)


@pytest.mark.slow
def test_the_cache_is_keyed_by_the_contents_of_the_model_and_the_data(dataset, robometer, tmp_path):
    def caches(*changes):
        base = ["dataset=data", "reward.path=model", "reward.frames=1", "reward.device=cpu"]
        assert run_command("score", [*base, *changes]) == 0
        return len(list(tmp_path.glob("outputs/scores/*")))

    for source, name in ((dataset, "data"), (robometer, "model")):
        shutil.copytree(source, tmp_path / name)
    assert caches() == 1
    assert caches(f"dataset={dataset}", f"reward.path={robometer}", "reward.batch_size=1") == 1
    assert [caches(change) for change in ("reward.frames=2", "stride=99", "instruction=Go, now")] == [2, 3, 4]
    weights = tmp_path / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-2] + b"\0\0")
    assert caches() == 5
    info = tmp_path / "data/meta/info.json"
    info.write_text(info.read_text().replace('"fps": 10', '"fps": 20'))
    assert caches() == 6


@pytest.mark.slow
def test_two_ranks_share_the_work_and_give_what_one_does(dataset, robometer_nf4, arguments, tmp_path):
    quantised = [f"dataset={dataset}", f"reward.path={robometer_nf4}", "reward.frames=1", "reward.deterministic=true"]
    for command in (arguments, quantised):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        ranks = [
            start_process(command_on_rank, "score", [*command, "cache=two", "reward.device=cpu"], rank, 2, port)
            for rank in range(2)
        ]
        for process in ranks:
            process.join(200)
        assert [process.exitcode for process in ranks] == [0, 0]
    assert (calls(tmp_path, 0), calls(tmp_path, 1)) == (["task 0", "task 2", "task 4"], ["task 1", "task 3"])
    for command in (arguments, quantised):
        assert run_command("score", [*command, "cache=one", "reward.device=cpu"]) == 0
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert len(contents(tmp_path / "one")) == 2 * (5 + 2)


def test_a_dataset_of_videos(arguments, tmp_path):
    assert run_command("score", [*arguments, f"dataset={record(tmp_path / 'videos', 'video')}"]) == 0
    ends = [json.loads(file.read_text())["progress"][-1] for file in sorted(tmp_path.glob("outputs/*/*/episodes/*"))]
    assert ends == pytest.approx(np.array(ENDS) / 255, abs=0.02)


def test_bad_input_is_refused(dataset, arguments, tmp_path, refused):
    assert "no env to ask" in refused("score", f"dataset={dataset}", "reward=env")
    assert "meta/info.json is missing" in refused("score", *arguments, "dataset=.")
    for labels in ('{"5": true}', '{"0": "no"}', '{"0": 0.5}'):
        (tmp_path / "labels.json").write_text(labels)
        assert "true or false for episodes from 0 to 4" in refused("score", *arguments, "labels=labels.json")
    (table,) = shutil.copytree(dataset, tmp_path / "doubled").glob("data/*/*.parquet")
    shutil.copy(table, table.with_name("file-001.parquet"))
    assert "exactly once" in refused("score", *arguments, "dataset=doubled")


@given(*[st.lists(st.integers(0, 4), min_size=1, max_size=6).map(np.array)] * 2)
def test_auc_counts_the_pairs_that_are_in_order(successes, failures):
    pairs = np.sign(successes[:, None] - failures)
    assert auc(successes, failures) == pytest.approx((pairs.mean() + 1) / 2)


def test_the_best_threshold_lies_in_the_gap_and_unlabelled_episodes_give_none():
    scores = [Scores(np.array([1, peak, 0]), None) for peak in (0.01, 0.02, 0.04, 0.3)]
    assert separation(scores, [False, False, True, True], 0.5).best_threshold == pytest.approx(0.03)
    assert separation(scores, [None] * 4, 0.1).as_dict().keys() == {"threshold", "called_successes"}
