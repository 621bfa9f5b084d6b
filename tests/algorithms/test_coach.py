import json
import shutil
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowrl import api
from flowrl.algorithms.base import Iteration
from flowrl.algorithms.coach import examples
from flowrl.algorithms.coach.practice import Practice
from flowrl.algorithms.coach.schedule import Schedule
from flowrl.algorithms.distillation.label_loss import LabelLoss
from flowrl.config import build
from flowrl.rollout.experience import Experience
from flowrl.rollout.player import Player, never
from flowrl.rollout.records import Episode, Start
from support.commands import COACH, run_command, toy_arguments, train
from support.models import load, save_smolvla, unit_stats
from support.processes import command_on_rank, free_port, start_process, train_until_signal

SHORT = (*COACH, "train.iterations=3", "eval.validation_episodes=0")


def weights(run):
    return (run / "last/model.safetensors").read_bytes()


def scalars(run, tag):
    return [event.value for event in EventAccumulator(str(run)).Reload().Scalars(tag)]


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    """The toy has three instructions, and its policy executes four actions of six."""
    run = tmp_path_factory.mktemp("coach") / "run"
    train(tiny, run, *SHORT)
    return run


def test_every_episode_is_counted_and_the_coach_is_logged(whole, tiny):
    summary = json.loads((whole / "summary.json").read_text())
    clones, sizing, rounds, tests = 2, 2, 3 * 2, 3
    against_the_policy = summary["physics_episodes"] - 16 * (clones + sizing + rounds + tests)
    assert against_the_policy in (0, 8, 16, 24)  # in each iteration in which the teacher seems worse
    assert summary["train_episodes"] == 3 * 8
    assert 0 < summary["physics_seconds"] < summary["wall_seconds"]
    assert len(scalars(whole, "coach/success")) == len(scalars(whole, "train/success")) == 3
    assert np.all(np.diff(scalars(whole, "train/labels")) >= 8)
    before, after = load(tiny), load(whole)
    changed = {
        name for name, weight in after.checkpoint.stored.items() if not weight.equal(before.checkpoint.stored[name])
    }
    assert changed == set(after.trained())


@pytest.mark.slow
@pytest.mark.parametrize("settings", [("env.workers=2",), ("memory.ram_gb=0.00005",)])
def test_workers_and_the_memory_budget_change_nothing(whole, tiny, tmp_path, settings):
    train(tiny, tmp_path / "run", *SHORT, *settings)
    assert weights(tmp_path / "run") == weights(whole)
    if "memory" in settings[0]:
        assert 0 < max(scalars(tmp_path / "run", "memory/prefixes_ram_gb")) <= 0.00005
        assert max(scalars(tmp_path / "run", "memory/prefixes_disk_gb")) > 0.0002


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "call", "number"),
    [
        ("flowrl.algorithms.distillation.distiller.Distiller.distil", 2, signal.SIGKILL),
        ("flowrl.rollout.experience.Experience.begin", 3, signal.SIGTERM),
    ],
)
def test_a_resumed_run_ends_bit_identical(whole, tiny, tmp_path, target, call, number):
    start_process(train_until_signal, toy_arguments(tiny, tmp_path / "run", *SHORT), target, call, number).join()
    assert not (tmp_path / "run/summary.json").exists()
    train(tiny, tmp_path / "run", *SHORT, "run.resume=true")
    assert weights(tmp_path / "run") == weights(whole)


def test_a_run_goes_on_without_observations_that_were_deleted_or_damaged(whole, tiny, tmp_path, capsys):
    run = shutil.copytree(whole, tmp_path / "run", symlinks=True)
    first, second, *_ = sorted((run / "looks").iterdir())
    first.unlink()
    second.write_bytes(b"half")
    assert train(tiny, run, *SHORT, "run.resume=true", "train.iterations=4")["iterations"] == 4
    assert "6 stored observations are missing" in capsys.readouterr().err


@pytest.mark.slow
def test_a_stop_is_heard_during_practice_and_loses_nothing(whole, tiny, tmp_path):
    arguments = toy_arguments(tiny, tmp_path / "run", *SHORT, "run.save_every=10")
    start_process(
        train_until_signal, arguments, "flowrl.algorithms.coach.practice.Practice.round", 4, signal.SIGTERM
    ).join()
    assert torch.load(tmp_path / "run/last/rl_state.pt")["progress"]["iteration"] == 1
    train(tiny, tmp_path / "run", *SHORT, "run.resume=true")
    assert weights(tmp_path / "run") == weights(whole)


@pytest.mark.slow
def test_a_stop_is_heard_during_validation_which_is_then_made_up_for(tiny, tmp_path):
    whole = train(tiny, tmp_path / "whole", *COACH)
    arguments = toy_arguments(tiny, tmp_path / "run", *COACH)
    target = "flowrl.training.validation.Validation.run"
    start_process(train_until_signal, arguments, target, 2, signal.SIGTERM).join()
    progress = torch.load(tmp_path / "run/last/rl_state.pt")["progress"]
    assert (progress["iteration"], len(progress["history"])) == (2, 2)
    resumed = train(tiny, tmp_path / "run", *COACH, "run.resume=true")
    assert (weights(tmp_path / "run"), resumed["best_iteration"]) == (
        weights(tmp_path / "whole"),
        whole["best_iteration"],
    )
    for tag in ("held_out/success", "train/success"):
        assert scalars(tmp_path / "run", tag) == scalars(tmp_path / "whole", tag)


@pytest.mark.slow
def test_a_nan_loss_is_left_out_of_the_average(tiny, tmp_path, monkeypatch):
    values = iter([1.0, np.nan, 3.0, 5.0] * 4)
    monkeypatch.setattr(LabelLoss, "backward", lambda *_: torch.tensor(next(values)))
    train(tiny, tmp_path / "run", *SHORT, "train.iterations=1")
    assert scalars(tmp_path / "run", "loss/labels") == [3]


def test_a_backbone_that_cannot_be_trained_is_not_recommended():
    schedule = Schedule(None)
    schedule.successes = [(0.4, 0.98)] * 6
    assert "train_backbone" in schedule.advice(trains_backbone=False, could_train_backbone=True)
    assert "train_backbone" not in schedule.advice(trains_backbone=False, could_train_backbone=False)


@pytest.mark.slow
def test_an_unlucky_test_does_not_cost_the_teacher_its_practice(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(Practice, "test", lambda *_: 0.01)
    train(tiny, tmp_path / "run", *SHORT)
    assert scalars(tmp_path / "run", "coach/rounds") == [2, 4, 6]
    assert len(scalars(tmp_path / "run", "loss/labels")) == 3


@pytest.mark.slow
def test_old_observations_are_dropped_without_reading_the_others_again(tiny, tmp_path, monkeypatch):
    monkeypatch.delattr(Experience, "load")
    train(tiny, tmp_path / "run", *SHORT, "algo.keep_iterations=1")
    assert max(scalars(tmp_path / "run", "train/labels")) <= 8 * 3
    assert {file.name[:6] for file in (tmp_path / "run/looks").iterdir()} == {"000002"}


@pytest.mark.slow
def test_two_ranks_teach_what_one_does_and_one_can_go_on(tiny, tmp_path, capsys):
    settings, port = (
        (*SHORT, "env.batch=1", "train.iterations=1", "algo.teach_lr=1e-4", "algo.teach_steps=1"),
        free_port(),
    )
    arguments = toy_arguments(tiny, tmp_path / "two", *settings)
    ranks = [start_process(command_on_rank, "train", arguments, rank, 2, port) for rank in range(2)]
    train(tiny, tmp_path / "one", *settings)
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0
    start, one, two = (
        torch.cat([w.flatten() for w in load(path).trained().values()])
        for path in (tiny, tmp_path / "one", tmp_path / "two")
    )
    assert (two - one).norm() < 0.02 * (one - start).norm()
    train(tiny, tmp_path / "two", *settings, "train.iterations=2", "run.resume=true")
    assert "missing" not in capsys.readouterr().err


@pytest.mark.slow
def test_the_backbone_is_trained_from_stored_frames(tiny, tmp_path):
    settings = (*SHORT, "algo.train_backbone=true")
    train(tiny, tmp_path / "run", *settings, "train.iterations=1")
    summary = train(tiny, tmp_path / "run", *settings, "train.iterations=2", "run.resume=true")
    distilled = 2 * (8 * 4) * (4 + 4)  # forward and backward, and each of these iterations was the run's last
    played = scalars(tmp_path / "run", "train/labels")[-1]
    assert distilled + played < summary["backbone_passes"] < distilled + 2 * played + 30
    before, after = (load(path).checkpoint.stored for path in (tiny, tmp_path / "run"))
    changed = " ".join(name for name in after if not after[name].equal(before[name]))
    assert all(part in changed for part in ("vision_model", "connector", "text_model.layers.0", "state_proj"))
    assert "embed_tokens" not in changed


@pytest.mark.slow
def test_what_is_taught_is_what_stock_lerobot_loads(tmp_path):
    summary = train(save_smolvla(tmp_path / "start", "bfloat16"), tmp_path / "run", *SHORT)
    assert summary["as_trained"]["episodes"] == summary["final"]["episodes"]
    assert run_command("export", ["policy.path=run", "dir=out", "eval.episodes=2"]) == 0
    assert json.loads((tmp_path / "out/export.json").read_text())["update"]["relative_error"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "coach", "settings", "advice"),
    [
        ([0.3, 0.4, 0.4, 0.4, 0.3, 0.4], 0.98, (), "algo.train_backbone=true"),
        ([0.3, 0.4, 0.4, 0.4, 0.3, 0.4], 0.98, ("algo.train_backbone=true",), "cameras"),
        ([0.3, 0.4, 0.4, 0.4, 0.3, 0.4], 0.1, (), "privileged_state()"),
        ([0.3, 0.4, 0.4, 0.5, 0.6, 0.7], 0.98, (), None),
        ([0.66, 0.48, 0.33, 0.38, 0.52, 0.58], 0.98, (), None),
        ([0.9] * 6, 0.98, (), None),
    ],
)
def test_a_stall_is_named_with_its_remedy(tiny, adapter, tmp_path, policy, coach, settings, advice):
    config = api.settings(*toy_arguments(tiny, "run", *COACH, *settings))
    with build.pool(config.env) as pool:
        algorithm = build.algorithm(config, adapter, Player(pool), tmp_path)
    state = algorithm.state_dict()
    state["teachers"][0]["successes"] = [(share, coach) for share in policy]
    algorithm.load_state_dict(state)
    assert algorithm.advice() is None if advice is None else advice in algorithm.advice()


@pytest.mark.slow
def test_a_coach_that_never_succeeds_does_not_teach(tmp_path):
    stats = unit_stats() | {"action": {"mean": torch.full((2,), -2.0), "std": torch.full((2,), 0.1)}}
    start = save_smolvla(tmp_path / "start", stats=stats)
    assert train(start, tmp_path / "run", *SHORT, "train.iterations=1")["recommended"] == "start"
    assert run_command("diff", ["a=start", "b=run"]) == 0


@pytest.mark.slow
def test_no_time_is_spent_on_hopeless_episodes_or_on_a_task_that_is_mastered(tmp_path):
    stats = unit_stats() | {"action": {"mean": torch.full((2,), 2.0), "std": torch.full((2,), 0.1)}}
    settings = ("algo.practice_rounds=null", "algo.practice_noise=0.1", "env.max_steps=500", "train.iterations=4")
    train(save_smolvla(tmp_path / "start", stats=stats), tmp_path / "run", *SHORT, *settings)
    assert scalars(tmp_path / "run", "coach/rounds") == [2, 4, 4, 4]
    assert torch.load(tmp_path / "run/last/rl_state.pt")["learner"]["teachers"][0]["limits"]["by_task"][""] <= 8
    assert len(scalars(tmp_path / "run", "coach/success")) == 2  # it is not tested again, so nothing is logged


def test_episodes_are_limited_as_soon_as_enough_have_succeeded_and_only_once():
    schedule = Schedule(None)
    for lengths, limit in (([10] * 4, None), ([20] * 5, 40), ([3] * 50, 40)):
        schedule.limit_each_task([Episode(Start(0), 0, success=True, executed=[steps]) for steps in lengths])
        assert schedule.limits.of("") == limit


def test_episodes_that_begin_solved_do_not_cut_the_others_short():
    schedule = Schedule(None)
    schedule.limit_each_task([Episode(Start(0), 0, success=True, executed=[steps]) for steps in [8] * 19 + [100] * 9])
    assert schedule.limits.of("") >= 100


@pytest.mark.slow
def test_a_long_task_is_not_cut_short_by_an_easy_one(tmp_path):
    stats = unit_stats() | {"action": {"mean": torch.full((2,), 2.0), "std": torch.full((2,), 0.1)}}
    settings = ("env.id=support.toy:NearAndFar-v0", "algo.practice_noise=0.1", "train.episodes=16")
    train(save_smolvla(tmp_path / "start", stats=stats), tmp_path / "run", *SHORT, *settings)
    limits = torch.load(tmp_path / "run/last/rl_state.pt")["learner"]["teachers"][0]["limits"]["by_task"]
    assert limits["near"] <= 8
    assert limits.get("far", 40) > 20
    assert scalars(tmp_path / "run", "train/success") == scalars(tmp_path / "run", "coach/success") == [1, 1, 1]


@pytest.mark.slow
def test_check_counts_the_practice_in_its_estimate(tiny, capsys):
    def minutes(*settings):
        assert run_command("check", toy_arguments(tiny, "run", *COACH, "episodes=4", *settings)) == 0
        report = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
        return float(report["Expected time"].split()[0])

    assert minutes() < 60 < 1000 < minutes("algo.practice_rounds=10000", "algo.practice_episodes=10000")


@pytest.fixture(scope="module")
def hopeless(tmp_path_factory):
    """A policy that always moves away from the toy's goal."""
    stats = unit_stats() | {"action": {"mean": torch.full((2,), -2.0), "std": torch.full((2,), 0.5)}}
    return save_smolvla(tmp_path_factory.mktemp("hopeless") / "start", stats=stats)


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demonstrations") / "data"
    env = ["env=gym", "env.id=support.toy:Open-v0", "expert=support.toy:steady", "simulator_state=true"]
    assert run_command("demos", [*env, "episodes=12", f"dir={folder}"]) == 0
    return f"algo.demonstrations={folder}"


def test_a_run_without_any_success_stops_early_and_names_the_way_out(hopeless, tmp_path, refused):
    message = refused("train", *toy_arguments(hopeless, tmp_path / "run", *SHORT, "train.iterations=50"))
    assert all(part in message for part in ("in 3 iterations", "flowrl.match", "algo.demonstrations"))
    assert Image.open(tmp_path / "run/why_it_stopped.gif").n_frames > 1
    assert torch.load(tmp_path / "run/last/rl_state.pt")["progress"]["physics_episodes"] == 0


@pytest.mark.slow
def test_from_demonstrations_the_teacher_drives_until_the_policy_can(hopeless, demonstrations, tmp_path, capsys):
    settings = (*SHORT, demonstrations, "algo.teach_steps=40", "algo.teach_lr=0.02", "algo.practice_noise=0.1")
    summary = train(hopeless, tmp_path / "run", *settings, "train.iterations=4", "eval.episodes=12")
    assert (summary["baseline"]["successes"], summary["train_episodes"]) == (0, 4 * 8)
    assert summary["final"]["successes"] >= 10
    driven = scalars(tmp_path / "run", "coach/driven_episodes")
    assert (driven[0], driven[-1]) == (7, 0)
    assert "too rare" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_that_stops_while_the_teacher_drives_resumes_bit_identical(hopeless, demonstrations, tmp_path):
    settings = (*SHORT, demonstrations, "algo.practice_noise=0.1", "train.iterations=2")
    train(hopeless, tmp_path / "whole", *settings)
    arguments = toy_arguments(hopeless, tmp_path / "run", *settings)
    target = "flowrl.algorithms.coach.actors.DrivingActor.act"
    start_process(train_until_signal, arguments, target, 2, signal.SIGTERM).join()
    assert not (tmp_path / "run/summary.json").exists()
    train(hopeless, tmp_path / "run", *settings, "run.resume=true")
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


def test_demonstrations_without_this_envs_state_are_refused(tiny, demonstrations, refused):
    env = ["env=gym", "env.id=support.toy:Open-v0", "expert=support.toy:steady"]
    assert run_command("demos", [*env, "episodes=1", "dir=plain"]) == 0
    assert "simulator_state=true" in refused("train", *toy_arguments(tiny, "run", *COACH, "algo.demonstrations=plain"))
    narrower = (demonstrations, "env.privileged=['agent_pos[:2]']")
    assert "[3, 3, 2] numbers" in refused("train", *toy_arguments(tiny, "run", *COACH, *narrower))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env.id=support.toy:Toy-v0"], "privileged_state()"),
        (["reward=custom", "reward.target=support.toy.Brightness"], "cannot judge it"),
        (["reward.dense=true"], "success alone"),
        (["noise.calibrate=true"], "sizes its own noise"),
        (["algo.teach_steps=0"], "algo.teach_steps"),
    ],
)
def test_what_it_cannot_use_is_refused(tiny, refused, settings, message):
    assert message in refused("train", *toy_arguments(tiny, "run", *COACH, *settings))


def test_only_the_first_clone_is_of_the_policy_without_its_noise(tiny, tmp_path, monkeypatch):
    cloned = []
    of_the_policy = examples.of_the_policy
    monkeypatch.setattr(examples, "of_the_policy", lambda shown: cloned.append(shown.chunk) or of_the_policy(shown))
    monkeypatch.setattr(Practice, "test", lambda *_: 0.0)
    train(tiny, tmp_path / "run", *SHORT, "train.iterations=2")
    _, first, _, second = cloned  # each after one of the successes alone
    assert first.std(0).mean() < 0.5 * second[: len(first)].std(0).mean()


def test_every_fourth_episode_on_an_arm_goes_on_after_its_failure(tmp_path):
    config = api.settings("algo=coach", "env.workers=0", "env.batch=8", "env.limits.joint_speed=10")  # none succeeds
    with build.pool(build.env_for(config.env, config.policy)) as pool:
        coach = build.algorithm(config, build.adapter(config.policy, pool.spec), Player(pool), tmp_path)
        iteration = Iteration(0, 0, np.random.default_rng(0), 1, False, never)
        episodes = coach.collect(list(map(Start, range(8))), iteration, never).episodes
        assert not any(episode.success for episode in episodes)
        assert [episode.steps > pool.spec.max_steps for episode in episodes] == [True, False, False, False] * 2
