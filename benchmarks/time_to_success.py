"""What a success rate costs, in CPU seconds and in passes through the backbone: the reference, PPO and the coach.

Each method runs on one thread of one process, simulators included, so its CPU seconds are what it used and not what it
waited for. PPO calibrates its noise, and pays for that. Every method is scored with and without initial noise, and
keeps the better figure. In the JSON, `looks` are the passes, forward and backward.

Run it again with the same --dir to go on with the methods that are left.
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

import practice
from commands import Bench, provenance, report
from flowrl import api
from flowrl.base import memory, seeds
from flowrl.base.rates import Rate, rate
from flowrl.config import build
from flowrl.evaluation.scoring import evaluate
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Player, never
from flowrl.training.run_folder import RunFolder
from flowrl.training.trainer import Trainer
from measure import machine

# The reference has PPO's tuned noise, critic, optimiser and trust region. It lacks what flowrl adds to save work.
METHODS = {
    "coach": ("algo=coach",),
    "ppo": ("algo=ppo", "noise.calibrate=true"),
    "reference": ("algo=ppo", "noise.calibrate=true", "algo.min_advantage=0", "noise.train_steps=null"),
}
SIZES = {"starter": {"target": 90, "starts": 200}, "real": {"target": 80, "starts": 100}}
FIRST_START = 700_000
REFERENCE_BUDGET = 20  # times the coach's seconds
Row = dict[str, Any]


class DrawsEveryStep(gymnasium.Wrapper):
    """As a plain rollout does. flowrl never bypasses a wrapper that has a `step` of its own."""

    def step(self, action: Any) -> Any:
        return self.env.step(action)


def held_out(player: Player, actor: FlowActor, starts: int, needed: float) -> Rate:
    """It stops as soon as so many have failed that `needed` percent of all the starts cannot succeed."""
    outcomes: list[bool] = []
    for block in itertools.batched(seeds.TEST[FIRST_START:][:starts], 25):
        outcomes += evaluate(player, actor, block).outcomes.tolist()
        if 100 * (starts - outcomes.count(False)) < needed * starts:
            break
    return rate(outcomes)


def race(method: str, settings: list[str], target: float, starts: int, budget: float) -> Row:
    """Train until `target` percent of the held-out starts succeed. Scoring them is not charged to the method.

    A policy that starts near the target, or above it, has to halve its failures instead.
    """
    config = api.settings(*METHODS[method], *settings, "env.workers=0", "policy.threads=1", "policy.device=cpu")
    env, is_plain = build.env_for(config.env, config.policy), method == "reference"
    make_env = build.env_factory(env)
    with (
        tempfile.TemporaryDirectory() as folder,
        build.pool(env, (lambda: DrawsEveryStep(make_env())) if is_plain else None) as training,
        build.pool(env) as testing,
    ):
        adapter, player = build.adapter(config.policy, training.spec), Player(training)
        actors = {"with_noise": FlowActor.of(adapter), "zero_noise": FlowActor.of(adapter, zero_noise=True)}
        algorithm = build.algorithm(config, adapter, player, Path(folder))
        trainer = Trainer(algorithm, adapter, player, RunFolder(folder), config)
        spent = {"cpu_seconds": 0.0, "looks": 0, "episodes": 0, "physics_episodes": 0, "physics_steps": 0}
        curve = []
        while True:
            adapter.fused = True
            is_last = spent["cpu_seconds"] >= budget or trainer.progress.iteration == config.train.iterations
            needed = 0 if is_last or not curve else target
            scores = {name: held_out(Player(testing), actor, starts, needed) for name, actor in actors.items()}
            sampling = max(scores, key=lambda name: scores[name].successes)
            score = scores[sampling]
            if not curve:
                target = max(target, 50 + 50 * score.successes / starts)
            both = {name: each.as_dict() for name, each in scores.items()}
            curve.append(spent | {"successes": score.successes, "starts": score.episodes, "sampling": sampling} | both)
            print(f"{method}: {score} after {spent['cpu_seconds']:.0f} s and {spent['looks']:,} passes", flush=True)
            arrived = 100 * score.successes >= target * starts
            if arrived or is_last:
                ending = {"target": target, "arrived": arrived, "success": score.as_dict(), "sampling": sampling}
                return spent | ending | {"curve": curve}

            adapter.fused = not is_plain
            adapter.passes.count = spent["looks"]
            began = time.process_time()
            if not trainer.progress.iteration:
                algorithm.prepare(never)
                algorithm.warm_start(never)
            trainer.iterate()
            spent["cpu_seconds"] += time.process_time() - began
            tally = player.tally
            spent |= {"looks": adapter.passes.count, "episodes": tally.rendered}
            spent |= {"physics_episodes": tally.physics_only, "physics_steps": tally.physics_steps}


def speedups(rows: dict[str, Row]) -> Row:
    """Against the fastest of flowrl's methods that arrived. If the reference did not, these are lower bounds."""
    arrived = [name for name in rows if name != "reference" and rows[name]["arrived"]]
    if "reference" not in rows or not arrived:
        return {"time_to_success": None}
    best, reference = min(arrived, key=lambda name: rows[name]["cpu_seconds"]), rows["reference"]
    if not rows[best]["looks"]:
        raise SystemExit("The policy never fails, so there is nothing to race for. Name another with --policy.")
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
    parser.add_argument("--budget", type=float, help="CPU seconds for each method; default: 20 times the coach's")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("settings", nargs="*", metavar="key=value", help="for every method")
    flags = parser.parse_args()
    memory.keep_freed_memory()
    terms = {name: getattr(flags, name) or value for name, value in SIZES[flags.size].items()}

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(flags.dir or Path(scratch))
        policy = flags.policy or (bench.flowrl("starter", "real", "recipe=real") if flags.size == "real" else "starter")
        settings, rows = [f"policy.path={policy}", f"seed={flags.seed}", *flags.settings], {}
        for method in flags.methods:
            budget = flags.budget or (REFERENCE_BUDGET * rows["coach"]["cpu_seconds"] if "coach" in rows else 1200)
            file, question = bench.folder / f"{method}.json", terms | {"settings": settings, "budget": budget}
            if not file.exists() or json.loads(file.read_text())["question"] != question:
                row = race(method, settings, budget=budget, **terms)
                file.write_text(json.dumps({"question": question, "row": row}))
            rows[method] = json.loads(file.read_text())["row"] | {"budget": budget}
        share = practice.measure(settings)["practice_share_of_physics"] if "coach" in rows else None
    torch.set_num_threads(1)
    about = {"size": flags.size, "seed": flags.seed, "machine": machine(torch.device("cpu"))}
    figures = {"budget": flags.budget, "speedup": speedups(rows), "practice_share_of_physics": share}
    report(about | terms | rows | figures | provenance(), flags.json)


if __name__ == "__main__":
    main()
