"""What a success rate costs, in CPU seconds and in looks through the backbone: the plain reference, PPO and the coach.

Each method runs on one thread of one process, simulators included, so its CPU seconds are what it used and not what it
waited for. Run it again with the same --dir to go on with the methods that are left.
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import torch

from commands import Bench, report
from flowrl import api
from flowrl.adapters.base import Adapter
from flowrl.base import memory, seeds
from flowrl.base.rates import Rate, rate
from flowrl.config import build
from flowrl.evaluation.scoring import evaluate
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Player
from flowrl.training.run_folder import RunFolder
from flowrl.training.trainer import Trainer
from measure import machine

# The reference has PPO's tuned noise, critic, optimiser and trust region. It lacks what flowrl adds to save work.
METHODS = {
    "coach": ("algo=coach",),
    "ppo": ("algo=ppo",),
    "reference": ("algo=ppo", "algo.min_advantage=0", "noise.train_steps=null"),
}
SIZES = {"starter": {"target": 90, "starts": 200}, "real": {"target": 80, "starts": 100}}
FIRST_START = 700_000
Row = dict[str, Any]


class DrawsEveryStep(gymnasium.Wrapper):
    """As a plain rollout does. flowrl never bypasses a wrapper that has a `step` of its own."""

    def step(self, action: Any) -> Any:
        return self.env.step(action)


class LookCounter:
    """Counts the observations that go through an adapter's backbone."""

    def __init__(self, adapter: Adapter) -> None:
        self.looks, self._encode = 0, adapter.encode
        adapter.encode = self

    def __call__(self, batch: dict[str, Any]) -> Any:
        prefix = self._encode(batch)
        self.looks += len(prefix)
        return prefix


def held_out(player: Player, actor: FlowActor, starts: int, needed: float) -> Rate:
    """It stops as soon as so many have failed that `needed` percent of all the starts cannot succeed."""
    outcomes: list[bool] = []
    for block in itertools.batched(seeds.TEST[FIRST_START:][:starts], 25):
        outcomes += evaluate(player, actor, block).outcomes.tolist()
        if 100 * (starts - outcomes.count(False)) < needed * starts:
            break
    return rate(outcomes)


def race(method: str, settings: list[str], target: float, starts: int, budget: float) -> Row:
    """Train until `target` percent of the held-out starts succeed. Scoring them is not charged to the method."""
    config = api.settings(*METHODS[method], *settings, "env.workers=0", "policy.threads=1", "policy.device=cpu")
    env, is_plain = build.env_for(config.env, config.policy), method == "reference"
    make_env = build.env_factory(env)
    with (
        tempfile.TemporaryDirectory() as folder,
        build.pool(env, (lambda: DrawsEveryStep(make_env())) if is_plain else None) as training,
        build.pool(env) as testing,
    ):
        adapter, player = build.adapter(config.policy, training.spec), Player(training)
        counter, actor = LookCounter(adapter), FlowActor.of(adapter)
        trainer = Trainer(
            build.algorithm(config, adapter, player, Path(folder)), adapter, player, RunFolder(folder), config
        )
        spent = {"cpu_seconds": 0.0, "looks": 0, "episodes": 0, "physics_episodes": 0}
        curve = []
        while True:
            adapter.fused = True
            is_last = spent["cpu_seconds"] >= budget or trainer.progress.iteration == config.train.iterations
            score = held_out(Player(testing), actor, starts, 0 if is_last or not curve else target)
            curve.append(spent | {"successes": score.successes, "starts": score.episodes})
            print(f"{method}: {score} after {spent['cpu_seconds']:.0f} s and {spent['looks']:,} looks", flush=True)
            arrived = 100 * score.successes >= target * starts
            if arrived or is_last:
                return spent | {"arrived": arrived, "success": score.as_dict(), "curve": curve}

            adapter.fused, counter.looks, began = not is_plain, spent["looks"], time.process_time()
            trainer.iterate()
            spent["cpu_seconds"] += time.process_time() - began
            spent |= {"looks": counter.looks, "episodes": trainer.progress.episodes}
            spent["physics_episodes"] = trainer.progress.physics_episodes


def speedups(rows: dict[str, Row]) -> Row:
    """Against the fastest of flowrl's methods that arrived. If the reference did not, these are lower bounds."""
    arrived = [name for name in rows if name != "reference" and rows[name]["arrived"]]
    if "reference" not in rows or not arrived:
        return {"time_to_success": None}
    best, reference = min(arrived, key=lambda name: rows[name]["cpu_seconds"]), rows["reference"]
    if not rows[best]["looks"]:
        raise SystemExit("The policy starts above the target. Raise --target.")
    return {
        "time_to_success": reference["cpu_seconds"] / rows[best]["cpu_seconds"],
        "looks_to_success": reference["looks"] / rows[best]["looks"],
        "is_lower_bound": not reference["arrived"],
        "best": best,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="starter", help="the included starter, or recipe=real")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: a temporary folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", type=Path, help="start from this checkpoint instead")
    parser.add_argument("--target", type=float, help="in percent; default: 90, and 80 on the real backbone")
    parser.add_argument("--starts", type=int, help="held out; default: 200, and 100 on the real backbone")
    parser.add_argument("--budget", type=float, default=1200, help="CPU seconds, after which no iteration is begun")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("settings", nargs="*", metavar="key=value", help="for every method")
    flags = parser.parse_args()
    memory.keep_freed_memory()
    terms = {name: getattr(flags, name) or value for name, value in SIZES[flags.size].items()} | {
        "budget": flags.budget
    }

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(flags.dir or Path(scratch))
        policy = flags.policy or (bench.flowrl("starter", "real", "recipe=real") if flags.size == "real" else "starter")
        settings, rows = [f"policy.path={policy}", f"seed={flags.seed}", *flags.settings], {}
        for method in flags.methods:
            file, question = bench.folder / f"{method}.json", terms | {"settings": settings}
            if not file.exists() or json.loads(file.read_text())["question"] != question:
                file.write_text(json.dumps({"question": question, "row": race(method, settings, **terms)}))
            rows[method] = json.loads(file.read_text())["row"]
    torch.set_num_threads(1)
    about = {"size": flags.size, "seed": flags.seed, "machine": machine(torch.device("cpu"))}
    report(about | terms | rows | {"speedup": speedups(rows)}, flags.json)


if __name__ == "__main__":
    main()
