"""Real processes, and what the tests have them do."""

import itertools
import json
import multiprocessing
import os
import pkgutil
import runpy
import shlex
import socket
import sys
import time
from pathlib import Path

import torch

from flowrl.algorithms.settings import GRPOConfig, PPOConfig
from flowrl.base import devices, distributed
from flowrl.base.errors import FlowRLError
from support.commands import run_command
from support.models import flow, load
from support.rollouts import explore, make_learner, update

_PRELOADED = ["flowrl.commands.train", "flowrl.starter.model", "torch._dynamo", "lerobot.scripts.lerobot_eval"]


def run_benchmark_sides(file):
    """Both sides of the throughput benchmark play two episodes of 40 steps, which is too few to succeed."""

    import sides

    sides.SIZES["tiny"] = sides.Size(image=64, max_steps=40, batch=2, episodes=2, same_work=2)
    theirs, ours = sides.ReferenceSide("tiny", "cpu"), sides.FlowRLSide("tiny", "cpu")
    figures = {"decisions": [side.iterate()["decisions"] for side in (theirs, ours)]} | theirs.same_work(1)
    theirs.close()
    ours.close()
    Path(file).write_text(json.dumps(figures))


def start_process(function, *arguments):
    """A real process, forked from a server that has paid for the imports once."""

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    process = context.Process(target=function, args=arguments)
    process.start()
    return process


def forked(command, folder):
    """As `stock`, without paying for the imports again. It is a script of lerobot's, or one that `python` is given."""
    folder.mkdir(exist_ok=True)
    process = start_process(_run_script, shlex.split(command), folder)
    process.join()
    assert process.exitcode == 0


def _run_script(words, folder):
    while "=" in words[0]:
        os.environ.update([words.pop(0).split("=", 1)])
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.chdir(folder)
    sys.path[:0] = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    sys.argv = words[1:] if words[0] == "python" else [str(Path(sys.executable).with_name(words[0])), *words[1:]]
    runpy.run_path(sys.argv[0], run_name="__main__")


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def train_until_signal(*arguments):
    command_until_signal("train", *arguments)


def command_until_signal(command, arguments, target, call, number):
    """Run it, and send this process signal `number` just before the `call`-th call of `target`."""

    owner_name, name = target.rsplit(".", 1)
    owner = pkgutil.resolve_name(owner_name)
    original, calls = getattr(owner, name), itertools.count(1)

    def struck(*args, **kwargs):
        if next(calls) == call:
            os.kill(os.getpid(), number)
        return original(*args, **kwargs)

    setattr(owner, name, struck)
    raise SystemExit(run_command(command, arguments))


def update_on_rank(folder, cases, results, rank=0, size=1, port=0):
    """Play and update once per case, one env at a time so that the episodes are the same on any number of ranks."""

    torch.set_num_threads(1)
    if size > 1:
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    outcomes = {}
    with distributed.join("cpu") as world:
        for case, (algo, episodes, group) in cases.items():
            policy = flow(load(folder))
            rollout = explore(policy, episodes, group, world=world, slots=1)
            for n, episode in enumerate(rollout.episodes):
                episode.success = episode.held = n % 3 == 0
            config = PPOConfig() if algo == "ppo" else GRPOConfig(group_size=group)
            config.minibatch, config.lr = 6, 1e-4
            config.critic_width = 128 + rank  # so the ranks' critics disagree
            metrics = update(make_learner(policy, config, train_steps=2, world=world), rollout)
            ranks = [episode.rank for episode in rollout.episodes]
            outcomes[case] = {"weights": policy.adapter.copy_trained(), "metrics": metrics, "ranks": ranks}
    torch.save(outcomes, results / f"{rank} of {size}.pt")


def command_on_rank(name, arguments, rank, size, port):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    raise SystemExit(run_command(name, arguments))


def join_with_card(card, rank, size, port):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    devices.card_id = lambda _: card
    try:
        with distributed.join("cpu") as world:
            assert world.gather([card]) == ["a", "b"]
    except FlowRLError as error:
        raise SystemExit(2 if "2 ranks were started" in str(error) else 1) from None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def exit_with_command(name, arguments):
    raise SystemExit(run_command(name, arguments))
