"""A run survives kills, signals, full disks and bad numbers."""

import json
import os
import resource
import signal
from pathlib import Path

import psutil
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowrl.training.run_folder import RunFolder
from support.commands import run_command, toy_arguments
from support.models import load, save_smolvla
from support.processes import start_process, train_until_signal, wait_for

OPTIONS = ("algo.critic_warmup=2", "algo.anchor=0.1", "noise.final_scale=0.5")


def arguments(tiny, folder, *others):
    return toy_arguments(tiny, folder, *OPTIONS, *others)


def outcome(folder):
    """Everything about a finished run that does not depend on the clock."""
    state = torch.load(folder / "last/rl_state.pt", weights_only=True)
    summary = json.loads((folder / "summary.json").read_text())
    events = EventAccumulator(str(folder)).Reload()
    return {
        "weights": [(folder / name / "model.safetensors").read_bytes() for name in ("last", "best")],
        "learner": json.dumps(state["learner"], default=torch.Tensor.tolist, sort_keys=True),
        "summary": [summary[key] for key in ("baseline", "final", "train_episodes", "best_iteration")],
        "logs": [[(e.step, e.value) for e in events.Scalars(tag)] for tag in ("loss/value", "held_out/success")],
    }


@pytest.fixture(scope="module")
def uninterrupted(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole") / "run"
    assert run_command("train", arguments(tiny, folder)) == 0
    return outcome(folder)


@pytest.fixture
def finished(tiny, tmp_path):
    assert run_command("train", arguments(tiny, tmp_path / "run", "train.iterations=1")) == 0
    return tmp_path / "run"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "call", "number", "others"),
    [
        pytest.param("flowrl.simulation.pool.EnvPool.receive", 2, signal.SIGKILL, (), id="before the first save"),
        pytest.param("flowrl.algorithms.ppo.CriticEstimator._fit", 2, signal.SIGKILL, (), id="in the warm-up"),
        pytest.param(
            "flowrl.algorithms.policy_gradient.learner.Learner._measure", 2, signal.SIGKILL, (), id="in an update"
        ),
        pytest.param("torch.save", 4, signal.SIGKILL, (), id="inside a save"),
        pytest.param("flowrl.training.run_folder.RunFolder._link", 7, signal.SIGKILL, (), id="before last is switched"),
        pytest.param(
            "flowrl.training.run_folder.RunFolder.settle", 5, signal.SIGKILL, (), id="before best is switched"
        ),
        pytest.param(
            "flowrl.algorithms.policy_gradient.learner.Learner.update",
            3,
            signal.SIGINT,
            ("run.save_every=99",),
            id="SIGINT",
        ),
        pytest.param("flowrl.base.seeds.training_starts", 4, signal.SIGTERM, ("run.save_every=99",), id="SIGTERM"),
    ],
)
def test_a_resumed_run_ends_bit_identical(tiny, tmp_path, uninterrupted, target, call, number, others):
    folder = tmp_path / "run"
    process = start_process(train_until_signal, arguments(tiny, folder, *others), target, call, number)
    process.join()
    assert process.exitcode == (-number if number == signal.SIGKILL else 0)
    assert not (folder / "summary.json").exists()
    if number != signal.SIGKILL:
        assert (folder / "last").resolve().name == "000003"
    assert run_command("train", arguments(tiny, folder, "run.resume=true")) == 0
    assert outcome(folder) == uninterrupted


@pytest.mark.slow
def test_the_curves_go_on_when_a_run_resumes_where_the_clock_is_behind(tiny, finished):
    (events,) = finished.glob("events.*")
    events.rename(finished / "events.out.tfevents.4000000000.another-host.77.0")
    assert run_command("train", arguments(tiny, finished, "run.resume=true", "train.iterations=3")) == 0
    assert [event.step for event in EventAccumulator(str(finished)).Reload().Scalars("train/success")] == [1, 2, 3]


@pytest.mark.slow
def test_more_iterations_are_fine_but_another_model_or_env_is_not(tiny, tmp_path, finished, refused):
    other = save_smolvla(tmp_path / "other", edit=lambda policy, *_: policy.model.state_proj.bias.data.add_(1))
    assert "fingerprint" in refused("train", *arguments(other, finished, "run.resume=true"))
    assert "env.max_steps was None, now 5" in refused(
        "train", *arguments(tiny, finished, "run.resume=true", "env.max_steps=5")
    )
    assert (
        run_command("train", arguments(tiny, finished, "run.resume=true", "train.iterations=2", "env.workers=1")) == 0
    )
    assert json.loads((finished / "summary.json").read_text())["train_episodes"] == 16


def test_two_runs_cannot_share_a_folder(tiny, tmp_path, refused):
    with RunFolder(tmp_path / "run").claim():
        assert "Another run" in refused("train", *arguments(tiny, tmp_path / "run", "run.resume=true"))


@pytest.mark.slow
@pytest.mark.parametrize("room", [5_000, 1_000_000, 3_000_000])
def test_a_full_disk_leaves_the_last_checkpoint_whole(tiny, finished, refused, monkeypatch, room):
    before = {file: file.read_bytes() for file in (finished / "last").rglob("*.*")}
    save, limits = RunFolder.save, resource.getrlimit(resource.RLIMIT_FSIZE)

    def cramped(*args):
        resource.setrlimit(resource.RLIMIT_FSIZE, (min(room, max(map(len, before.values())) - 9999), limits[1]))
        try:
            save(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(RunFolder, "save", cramped)
    assert "Free some disk space" in refused("train", *arguments(tiny, finished, "run.resume=true"))
    assert {file: file.read_bytes() for file in (finished / "last").rglob("*.*")} == before
    assert not (finished / "steps/partial").exists()


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("state", "message"), [({"format_version": 99}, "Upgrade flowrl"), (Planted(), "not flowrl's")]
)
def test_a_foreign_state_is_refused_and_not_executed(tiny, finished, refused, state, message):
    torch.save(state, finished / "last/rl_state.pt")
    assert message in refused("train", *arguments(tiny, finished, "run.resume=true"))
    assert not Path("planted").exists()


@pytest.mark.slow
def test_occasional_faults_are_counted_and_lasting_ones_stop_the_run(tiny, tmp_path, refused):
    assert run_command("train", arguments(tiny, tmp_path / "some", "+env.kwargs={fault:nan_state,every:4}")) == 0
    (count,) = json.loads((tmp_path / "some/summary.json").read_text())["faults"].values()
    assert count > 0
    message = refused("train", *arguments(tiny, tmp_path / "all", "+env.kwargs={fault:nan_reward}"))
    assert "3 iterations in a row" in message
    assert "NaN" in message
    assert load(tmp_path / "all").fused


@pytest.mark.slow
def test_nothing_outlives_a_killed_trainer_even_a_hung_worker(tiny, tmp_path):
    hang = f"+env.kwargs={{fault:hang,once:{tmp_path / 'hung'}}}"
    process = start_process(run_command, "train", arguments(tiny, tmp_path / "run", "env.workers=2", hang))
    wait_for((tmp_path / "hung").exists)
    workers = psutil.Process(process.pid).children()
    assert len(workers) == 2
    holders = [psutil.Process(process.pid), *workers] if psutil.LINUX else []
    mapped = {region.path for holder in holders for region in holder.memory_maps()}
    process.kill()

    def gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(gone, workers)))
    assert not holders or any("flowrl-images" in path for path in mapped)
    assert not [path for path in mapped if ("flowrl-images" in path or "/shm/" in path) and os.path.exists(path)]
