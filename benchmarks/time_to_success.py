"""What a success rate costs, in CPU seconds and in passes through the backbone: the reference, PPO and the coach.

Each method runs on one thread of one process, simulators included, so its CPU seconds are what it used and not what it
waited for. PPO calibrates its noise, and pays for that. Every method is scored with and without initial noise, and
keeps the better figure. In the JSON, `looks` are the passes, forward and backward.

Run it again with the same --dir to go on from the last iteration that was scored.
"""

import argparse
import itertools
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import gymnasium
import torch

import practice
from flowrl import api
from flowrl.adapters.base import Adapter
from flowrl.base import memory, seeds
from flowrl.base.rates import Rate, rate
from flowrl.config import build
from flowrl.config.schema import TrainingConfig
from flowrl.evaluation.scoring import evaluate
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Player, never
from flowrl.simulation.pool import EnvPool
from flowrl.training.run_folder import Identity, RunFolder
from flowrl.training.trainer import Trainer
from measure import machine
from runner import Bench, provenance, report

# The reference has PPO's tuned noise, critic, optimiser and trust region. It lacks what flowrl adds to save work.
METHODS = {
    "coach": ("algo=coach",),
    "ppo": ("algo=ppo", "noise.calibrate=true"),
    "reference": ("algo=ppo", "noise.calibrate=true", "preset=plain", "algo.min_advantage=0", "noise.train_steps=null"),
}
SIZES = {"starter": {"target": 90, "starts": 200}, "real": {"target": 80, "starts": 100}}
FIRST_START = 700_000
WEAK_CLONE = ("recipe=real", "episodes=16", "expert_steps=200")  # the whole recipe begins above the target
REFERENCE_BUDGET = 30  # times the coach's seconds
COSTS = ("cpu_seconds", "looks", "episodes", "physics_episodes", "physics_steps")
Row = dict[str, Any]


class DrawsEveryStep(gymnasium.Wrapper):
    """As a plain rollout does. flowrl never bypasses a wrapper that has a `step` of its own."""

    def step(self, action: Any) -> Any:
        return self.env.step(action)


def held_out(player: Player, actor: FlowActor, starts: int, needed: float) -> Rate:
    """It stops as soon as so many have failed that `needed` percent of all the initial states cannot succeed."""
    outcomes: list[bool] = []
    for block in itertools.batched(seeds.TEST[FIRST_START:][:starts], 25):
        outcomes += evaluate(player, actor, block).outcomes.tolist()
        if 100 * (starts - outcomes.count(False)) < needed * starts:
            break
    return rate(outcomes)


class Racer:
    """One method's training. It goes on from what `save` left in the `folder`."""

    def __init__(self, config: TrainingConfig, training: EnvPool, folder: Path, is_plain: bool) -> None:
        self.adapter = build.adapter(config.policy, training.spec)
        self.curve: list[Row] = []  # the cost and the score, at first and after each iteration
        self._player = Player(training)
        self._algorithm = build.algorithm(config, self.adapter, self._player, folder)
        self._trainer = Trainer(
            self._algorithm, self.adapter, self._player, RunFolder(folder), config, (), Identity(), None
        )
        self._is_plain = is_plain
        self._file = folder / "racer.pt"
        if self._file.exists():
            state = torch.load(self._file)
            self.curve = state["curve"]
            self.adapter.set_trained(state["weights"])
            self._algorithm.load_state_dict(state["algorithm"])
            self._algorithm.noise_scale = state["noise_scale"]
            self._trainer.progress.iteration = len(self.curve) - 1

    def iterate(self) -> Row:
        """Returns all that has been spent so far."""
        tally = self._player.tally
        tally.rendered = tally.physics_only = tally.physics_steps = 0
        self.adapter.passes.count = 0
        self.adapter.fused = not self._is_plain
        began = time.process_time()
        if not self._trainer.progress.iteration:
            self._algorithm.prepare(never)
            self._algorithm.warm_start(never)
        self._trainer.iterate()
        seconds = time.process_time() - began
        self.adapter.fused = True
        costs = (seconds, self.adapter.passes.count, tally.rendered, tally.physics_only, tally.physics_steps)
        return {name: self.curve[-1][name] + cost for name, cost in zip(COSTS, costs, strict=True)}

    def save(self) -> None:
        state = {"curve": self.curve, "weights": self.adapter.copy_trained()}
        state |= {"algorithm": self._algorithm.state_dict(), "noise_scale": self._algorithm.noise_scale}
        partial = self._file.with_suffix(".partial")
        torch.save(state, partial)
        partial.replace(self._file)
        self._algorithm.saved()


def score(player: Player, adapter: Adapter, starts: int, needed: float) -> Row:
    """With and without initial noise. The better figure counts."""
    actors = {"with_noise": FlowActor.of(adapter), "zero_noise": FlowActor.of(adapter, zero_noise=True)}
    scores = {name: held_out(player, actor, starts, needed) for name, actor in actors.items()}
    sampling = max(scores, key=lambda name: scores[name].successes)
    better = {"successes": scores[sampling].successes, "starts": scores[sampling].episodes, "sampling": sampling}
    return better | {name: each.as_dict() for name, each in scores.items()}


def race(method: str, settings: list[str], target: float, starts: int, budget: float, folder: Path) -> Row:
    """Train until `target` percent of the held-out initial states succeed. Scoring them is not charged to the method.

    A policy that starts near the target, or above it, has to halve its failures instead.
    """
    config = api.settings(*METHODS[method], *settings, "env.workers=0", "policy.threads=1", "policy.device=cpu")
    env, is_plain = build.env_for(config.env, config.policy), method == "reference"
    make_env = build.env_factory(env)
    folder.mkdir(exist_ok=True)
    with (
        build.pool(env, (lambda: DrawsEveryStep(make_env())) if is_plain else None) as training,
        build.pool(env) as testing,
    ):
        racer = Racer(config, training, folder, is_plain)
        curve = racer.curve

        def is_last(spent: Row, iteration: int) -> bool:
            return spent["cpu_seconds"] >= budget or iteration == config.train.iterations

        def record(spent: Row, needed: float) -> None:
            curve.append(spent | score(Player(testing), racer.adapter, starts, needed))
            racer.save()
            line = "{successes} of {starts} after {cpu_seconds:.0f} s and {looks:,} passes".format(**curve[-1])
            print(f"{method}: {line}", flush=True)

        if not curve:
            record(dict.fromkeys(COSTS, 0), needed=0)
        target = max(target, 50 + 50 * curve[0]["successes"] / starts)
        while not (arrived := 100 * curve[-1]["successes"] >= target * starts):
            if is_last(curve[-1], len(curve) - 1):
                break
            spent = racer.iterate()
            record(spent, needed=0 if is_last(spent, len(curve)) else target)
    end = curve[-1]
    ending = {"target": target, "arrived": arrived, "success": end[end["sampling"]], "sampling": end["sampling"]}
    return {name: end[name] for name in COSTS} | ending | {"curve": curve}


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
    parser.add_argument("--size", choices=SIZES, default="starter", help="the starter, or a clone on the real backbone")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: a temporary folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", type=Path, help="start from this checkpoint instead")
    parser.add_argument("--target", type=float, help="in percent; default: 90, and 80 on the real backbone")
    parser.add_argument("--starts", type=int, help="held out; default: 200, and 100 on the real backbone")
    parser.add_argument("--budget", type=float, help="CPU seconds for each method; default: 30 times the coach's")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("settings", nargs="*", metavar="key=value", help="for every method")
    flags = parser.parse_args()
    memory.keep_freed_memory()
    terms = {name: getattr(flags, name) or value for name, value in SIZES[flags.size].items()}

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(flags.dir or Path(scratch))
        policy = flags.policy or (bench.flowrl("starter", "real", *WEAK_CLONE) if flags.size == "real" else "starter")
        settings, rows = [f"policy.path={policy}", f"seed={flags.seed}", *flags.settings], {}
        for method in flags.methods:
            budget = flags.budget or (REFERENCE_BUDGET * rows["coach"]["cpu_seconds"] if "coach" in rows else 1200)
            question = zlib.crc32(repr((settings, terms)).encode())  # so that another one starts afresh
            folder = bench.folder / f"{method}_{question:08x}"
            rows[method] = race(method, settings, budget=budget, folder=folder, **terms) | {"budget": budget}
        share = practice.measure(settings)["practice_share_of_physics"] if "coach" in rows else None
    torch.set_num_threads(1)
    about = {"size": flags.size, "seed": flags.seed, "machine": machine(torch.device("cpu"))}
    figures = {"budget": flags.budget, "speedup": speedups(rows), "practice_share_of_physics": share}
    report(about | terms | rows | figures | provenance(), flags.json)


if __name__ == "__main__":
    main()
