"""Two gloo ranks over loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from flowrl.base.distributed import slurm_variables
from flowrl.config import build
from support.commands import run_command, toy_arguments
from support.models import load
from support.processes import command_on_rank, free_port, join_with_card, start_process, update_on_rank, wait_for

CASES = {"odd count": ("ppo", 7, 1), "a rank without episodes": ("grpo", 4, 4), "three groups": ("grpo", 12, 4)}


@pytest.mark.slow
def test_the_update_equals_a_single_process(tiny, tmp_path):
    port = free_port()
    ranks = [start_process(update_on_rank, tiny, CASES, tmp_path, rank, 2, port) for rank in range(2)]
    update_on_rank(tiny, CASES, tmp_path)
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0
    alone, first, second = (torch.load(tmp_path / f"{name}.pt") for name in ("0 of 1", "0 of 2", "1 of 2"))
    start = load(tiny).copy_trained()
    for case in CASES:
        torch.testing.assert_close(first[case]["weights"], second[case]["weights"], atol=0, rtol=0)
        torch.testing.assert_close(first[case]["weights"], alone[case]["weights"], atol=1e-5, rtol=0)
        assert max((weight - start[name]).abs().max() for name, weight in alone[case]["weights"].items()) > 5e-5
        assert first[case]["metrics"] == pytest.approx(alone[case]["metrics"], rel=1e-2, abs=1e-5)
    assert first["three groups"]["ranks"] == [0] * 4 + [1] * 4 + [0] * 4


@pytest.mark.slow
def test_torchrun_restarts_after_a_killed_rank_and_one_process_can_go_on(tiny, tmp_path):
    options = ("train.iterations=12", "train.episodes=7")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1", "--master-addr=127.0.0.1"]
    command = [sys.executable, *launch, f"--master-port={free_port()}", "-m", "flowrl.train"]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with open(tmp_path / "log", "w") as log:
        job = psutil.Popen(
            [*command, *toy_arguments(tiny, "null", *options)],
            env=variables,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            wait_for(lambda: any(tmp_path.glob("checkpoints/*/steps/000002")) or job.poll() is not None, 400)
            next(child for child in job.children() if child.environ().get("RANK") == "1").kill()
            assert job.wait(400) == 0, (tmp_path / "log").read_text()
        finally:
            if job.poll() is None:
                job.terminate()
    (folder,) = (tmp_path / "checkpoints").iterdir()
    output = (tmp_path / "log").read_text()
    assert output.count("Resuming after iteration") == output.count("After: ") == 1
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["train_episodes"], summary["final"]["episodes"]) == (12 * 7, 6)

    assert run_command("train", toy_arguments(tiny, folder, *options, "train.iterations=13", "run.resume=true")) == 0
    assert json.loads((folder / "summary.json").read_text())["train_episodes"] == 13 * 7


def test_slurm_tasks_become_ranks():
    task = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1", "SLURM_JOB_ID": "120042"}
    assert slurm_variables(task | {"MASTER_ADDR": "node1"}) == {
        "RANK": "3",
        "WORLD_SIZE": "4",
        "LOCAL_RANK": "1",
        "MASTER_ADDR": "node1",
        "MASTER_PORT": "20042",
    }
    assert slurm_variables(task | {"RANK": "0", "LOCAL_RANK": "0"}) == {}  # torchrun inside srun
    assert slurm_variables({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}) == {}  # the batch script


def test_a_ranks_number_does_not_choose_the_egl_device(monkeypatch):
    from flowrl.envs.so101.settings import SO101Config

    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.delenv("MUJOCO_EGL_DEVICE_ID", raising=False)
    before = set(psutil.Process().children())
    with build.pool(SO101Config(workers=1)):
        (worker,) = set(psutil.Process().children()) - before
        assert "MUJOCO_EGL_DEVICE_ID" not in worker.environ()


@pytest.mark.parametrize(("cards", "code"), [("ab", 0), ("aa", 2)])
def test_two_ranks_on_one_card_are_both_refused(cards, code):
    port = free_port()
    ranks = [start_process(join_with_card, card, rank, 2, port) for rank, card in enumerate(cards)]
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [code, code]


@pytest.mark.slow
def test_the_coach_and_demonstrations_with_more_ranks_than_episodes(tmp_path):
    assert run_command("demos", ["episodes=2", "dir=demos"]) == 0
    small = ["env.workers=0", "env.batch=2", "eval.episodes=1", "eval.validation_episodes=0", "eval.zero_noise=false"]
    coach = ["algo=coach", "algo.practice_rounds=1", "algo.practice_episodes=4", "algo.practice_noise=0.05"]
    budget = ["train.iterations=1", "train.episodes=1", "algo.teach_steps=1", "algo.teach_batch=4"]
    arguments = [*small, *coach, *budget, "policy.device=cpu", "demos.dataset=demos", "demos.stride=16", "run.dir=run"]
    port = free_port()
    ranks = [start_process(command_on_rank, "train", arguments, rank, 2, port) for rank in range(2)]
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    assert json.loads((tmp_path / "run/summary.json").read_text())["train_episodes"] == 1
