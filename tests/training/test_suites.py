"""Many tasks in one run."""

import json
import signal
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowrl import api
from flowrl.algorithms.anchor import AnchorLoss
from flowrl.base import seeds
from flowrl.base.rates import Change
from flowrl.config import build
from flowrl.evaluation.scoring import Evaluation
from flowrl.evaluation.settings import ScoringConfig
from flowrl.reports.summary import Summary
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Player
from flowrl.rollout.records import Episode, Start
from flowrl.rollout.store import Store
from flowrl.simulation.pool import EnvPool
from flowrl.training.budget import Budget
from flowrl.training.evaluator import Evaluator
from flowrl.training.progress import Progress
from flowrl.training.run_folder import RunFolder
from flowrl.training.settings import LoopConfig
from flowrl.training.validation import Validation
from support.commands import COACH, IMITATE, run_command, toy_arguments, train
from support.models import load
from support.processes import start_process, train_until_signal
from support.toy import INSTRUCTIONS, Compass

SUITE = ("env.id=support.toy:Compass-v0", "train.episodes=18", "train.iterations=2", "eval.validation_episodes=6")
KEEPING = ("train.keep_tasks=[north]", "train.keep_episodes=6")


def make_suite():
    import gymnasium

    return gymnasium.make("support.toy:Compass-v0")


@pytest.fixture(scope="module")
def spec():
    with EnvPool(make_suite, slots=1) as pool:
        return pool.spec


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    run = tmp_path_factory.mktemp("suite") / "run"
    train(tiny, run, *COACH, *SUITE, *KEEPING)
    return run


@pytest.mark.slow
@pytest.mark.parametrize(("slots", "builds"), [(7, 7), (3, 3), (2, 5)])
def test_a_slot_stays_on_its_task(adapter, slots, builds):
    """With two slots, one serves two tasks: once each in every rollout."""
    starts = list(map(Start, np.random.default_rng(0).permutation(60).tolist()))
    with EnvPool(make_suite, slots) as pool:
        Player(pool).play(FlowActor.of(adapter), [Start(0)])
        Compass.built = 1
        for _ in range(2):
            played = Player(pool).play(FlowActor.of(adapter), starts)
    assert Compass.built == builds
    assert [episode.start for episode in played.episodes] == starts


def test_a_task_that_lags_gets_more_episodes_and_a_kept_one_none(spec):
    history = [{"train_tasks/east": 1.0, "train_tasks/west": 0.0}]
    starts = seeds.training_starts(0, 0, 100)
    assigned = Budget(spec, ["north"]).assign(starts, history, np.random.default_rng(0))
    assert Counter(map(spec.task_of, assigned)) == {0: 20, 1: 80}
    assert len(set(assigned)) == 100


def test_a_seed_that_is_moved_to_a_task_stays_a_training_seed():
    ends = [seeds.TRAINING[0], seeds.TRAINING[-1]]
    for count in (3, 7, 10):
        for task in range(count):
            moved = seeds.of_tasks(ends, [task] * 2, count)
            assert all(seed in seeds.TRAINING and seed % count == task for seed in moved)


@pytest.mark.slow
def test_each_trained_task_has_a_teacher_and_every_task_is_reported(whole):
    summary = Summary.read(whole)
    assert summary.train_episodes == 2 * 18 + 6
    assert list(summary.baseline.tasks) == list(summary.final.tasks) == ["east", "north", "west"]
    assert str(summary).count("  west: ") == 2
    east, west, north = (task["practice"] for task in torch.load(whole / "last/rl_state.pt")["learner"]["teachers"])
    assert north is None
    assert not east["teacher"]["base.0.weight"].equal(west["teacher"]["base.0.weight"])
    tags = set(EventAccumulator(str(whole)).Reload().Tags()["scalars"])
    assert {"train_tasks/east", "coach_tasks/west", "held_out_tasks/north", "loss/kept_tasks"} <= tags
    assert "train_tasks/north" not in tags
    assert Image.open(whole / "tasks.png").width > 100


@pytest.mark.slow
def test_a_suite_resumes_bit_identical(whole, tiny, tmp_path):
    arguments = toy_arguments(tiny, tmp_path / "run", *COACH, *SUITE, *KEEPING)
    target = "flowrl.algorithms.distillation.distiller.Distiller.distil"
    start_process(train_until_signal, arguments, target, 2, signal.SIGKILL).join()
    train(tiny, tmp_path / "run", *COACH, *SUITE, *KEEPING, "run.resume=true")
    assert (tmp_path / "run/last/model.safetensors").read_bytes() == (whole / "last/model.safetensors").read_bytes()


def test_a_suite_goes_on_with_the_teachers_that_it_has_saved(whole, tiny, adapter, tmp_path):
    state = torch.load(whole / "last/rl_state.pt")["learner"]
    state["teachers"] = [state["teachers"][0] | {"task": None}]  # as a run of format 2 has them
    config = api.settings(*toy_arguments(tiny, "run", *COACH, *SUITE))
    with build.pool(config.env) as pool:
        coach = build.algorithm(config, adapter, Player(pool), whole)
    coach.load_state_dict(state)
    (loaded,) = coach.state_dict()["teachers"]
    assert loaded["practice"]["teacher"]["mean"].equal(state["teachers"][0]["practice"]["teacher"]["mean"])


def test_the_model_card_has_every_task(whole, tmp_path):
    assert run_command("export", [f"policy.path={whole}", "dir=out", "eval.episodes=6"]) == 0
    card = (tmp_path / "out/README.md").read_text()
    assert all(f"\n{task}: " in card for task in Compass.task_names)
    assert "(tasks.png)" in card
    assert (tmp_path / "out/tasks.png").is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    [(*IMITATE, "algo.teach_steps=20"), ("algo.lr=0.003",)],
    ids=["distillation", "ppo"],
)
def test_a_kept_task_stays_near_the_starting_policy(tiny, tmp_path, algorithm):
    def north(policy):
        with EnvPool(make_suite, slots=24) as pool:
            played = Player(pool).play(FlowActor.of(load(policy)), [Start(3 * n + 2) for n in range(8)])
        return np.stack([episode.actions[0][0] for episode in played.episodes])

    drift = {}
    for weight in (0, 30):
        run = tmp_path / str(weight)
        keeping = ("train.keep_tasks=[north]", "train.keep_episodes=24", f"train.keep_weight={weight}")
        run_command("train", toy_arguments(tiny, run, *algorithm, *SUITE, *keeping, "eval.validation_episodes=0"))
        drift[weight] = np.abs(north(run) - north(tiny)).mean()
    assert drift[30] < drift[0] / 2


@pytest.mark.parametrize("command", ["train", "check"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((*SUITE, "train.keep_tasks=[south]"), "east, west, north"),
        ((*SUITE, "train.keep_tasks=[east,west,north]"), "every task"),
        (("train.keep_tasks=[east]",), "several tasks"),
    ],
)
def test_tasks_that_cannot_be_kept_are_refused(tiny, refused, command, settings, message):
    assert message in refused(command, *toy_arguments(tiny, "run", *settings))


def played(outcomes, tasks=("a", "b"), instructions=("a", "b")):
    return Evaluation(
        [
            Episode(Start(n), 0, tasks[n % len(tasks)], instructions[n % len(instructions)], success)
            for n, success in enumerate(outcomes)
        ],
        fps=10,
    )


def test_instructions_are_reported_where_they_tell_more_than_tasks():
    outcomes = [True, False] * 30
    assert list(played(outcomes).summary().parts) == ["a", "b"]
    colours = played(outcomes, tasks=[""], instructions=["red", "blue"]).summary()
    assert {name: rate.share for name, rate in colours.parts.items()} == {"blue": 0, "red": 1}
    assert played(outcomes, tasks=[""], instructions=list(map(str, range(60)))).summary().parts == {}


def test_a_gain_on_one_task_does_not_hide_the_collapse_of_another(adapter, monkeypatch):
    before = played([False, True] * 12 + [False, False] * 28)
    after = played([True, False] * 40)
    progress = Progress(iteration=1, baseline=before.summary(), baseline_outcomes=before.outcomes.tolist())
    progress.best_success, progress.best_outcomes = before.outcomes.mean(), before.outcomes.tolist()
    evaluator = Evaluator(
        None, adapter, RunFolder("run"), LoopConfig(eval=ScoringConfig(as_trained=False)), progress, None
    )
    monkeypatch.setattr("flowrl.training.evaluator.StockPolicy", lambda *_: None)
    monkeypatch.setattr(evaluator, "_play", lambda *_, **__: after)
    validation = Validation(evaluator, None, adapter, None, None, progress)
    assert (validation._compare_with_the_best(after), progress.best_iteration) == ("on b", 0)
    outcome = evaluator.measure_result(None)
    assert (outcome.change.is_gain(), list(outcome.harmed), outcome.is_better) == (True, ["b"], False)


def test_harm_to_one_task_is_the_verdict_and_the_exit_code(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Evaluation, "changes_from", lambda *_: {"west": Change(0, 12, 0.001)})
    settings = (*IMITATE, *SUITE, "eval.validation_episodes=0")
    assert run_command("train", toy_arguments(tiny, tmp_path / "run", *settings)) == 1
    assert "WORSE on west" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/summary.json").read_text())["recommended"] == "start"
    assert Summary.read(tmp_path / "run").harmed["west"].lost == 12


def test_the_toys_instructions_each_get_a_curve(tiny, tmp_path):
    train(tiny, tmp_path / "run", *IMITATE, "train.iterations=1")
    tags = EventAccumulator(str(tmp_path / "run")).Reload().Tags()["scalars"]
    assert {f"held_out_instructions/{text}" for text in INSTRUCTIONS} <= set(tags)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env.task=[so101_pick,so101_push]"], "env.tasks="),
        (["env.tasks=[so101_pick]"], "two tasks"),
        (["env.tasks=[so101_pick,so101_pik]"], "so101_pik"),
        (["env.tasks=[so101_pick,so101_pick]"], "a name of its own"),
        (["env.tasks=[so101_pick,gone.yaml]"], "gone.yaml does not exist"),
        (["env=so101_stack", "env.tasks=[so101_pick,so101_push]"], "so101_stack"),
        (["env.tasks=[so101_pick,so101_push]", "env.instruction=Go."], "env.instruction"),
    ],
)
def test_a_bad_list_of_tasks_is_refused(refused, settings, message):
    assert message in refused("train", *settings, "env.workers=0")


def test_the_algorithm_and_the_kept_tasks_share_the_memory_budget(monkeypatch):
    budgets = []
    monkeypatch.setattr(Store, "__init__", lambda store, device, memory, *_, **__: budgets.append(memory.ram_gb))
    monkeypatch.setattr(AnchorLoss, "play", lambda *_: None)
    suite = ["env.tasks=[so101_pick,so101_push]", "train.keep_tasks=[so101_push]", "env.workers=0", "env.batch=2"]
    config = api.settings("algo=imitate", "memory.ram_gb=6", *suite)
    with build.pool(config.env) as pool:
        build.trainer(config, pool, RunFolder("run"))
    assert budgets == [3, 3, 3]
