"""`python -m flowrl.eval`: success with an interval, alone or paired with a baseline."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from omegaconf import MISSING

from flowrl import assembly, cli, distributed
from flowrl.adapters.loading import PolicyConfig
from flowrl.adapters.stock import StockPolicy
from flowrl.config import EnvConfig
from flowrl.evaluation import EvalConfig, Evaluation, evaluate
from flowrl.files import fresh_folder, write_atomically
from flowrl.noise import SmoothConfig
from flowrl.rates import describe, paired_test
from flowrl.rewards.env import Reward
from flowrl.video import film_grid


@dataclass
class EvaluationConfig:
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    baseline: str | None = None  # another checkpoint, or `starter`
    env: EnvConfig = MISSING
    reward: Reward = MISSING  # a learned one judges an env that reports no success
    eval: EvalConfig = field(default_factory=EvalConfig)
    dir: str | None = None  # for eval.json and the videos; unset: a new folder in outputs/


def run(config: EvaluationConfig) -> dict[str, Any]:
    policies = {"policy": config.policy}
    if config.baseline is not None:
        policies = {"baseline": replace(config.policy, path=config.baseline, revision=None)} | policies
    results: dict[str, Evaluation] = {}
    with distributed.join(config.policy.device) as world, assembly.open_envs(config.env, config.policy) as pool:
        folder = world.on_main(lambda: fresh_folder(config.dir, "outputs", "eval"))
        judge = assembly.judge_for_evaluation(config.reward, pool)
        for name, policy in policies.items():
            collector = assembly.make_collector(policy, SmoothConfig(), pool, world, judge)
            stock = StockPolicy.of(collector.policy.adapter)
            results[name] = evaluate(collector, config.eval.test_seeds, config.eval.videos, stock=stock)
            del collector, stock  # before the next is loaded
    report = {name: result.summary() for name, result in results.items()}
    if "baseline" in results:
        report["paired"] = paired_test(results["policy"].outcomes, results["baseline"].outcomes)
    if world.is_main:
        _write(folder, report, results)
    return report


def _write(folder: Path, report: dict[str, Any], results: dict[str, Evaluation]) -> None:
    write_atomically(folder / "eval.json", report)
    for episodes in zip(*(result.films for result in results.values()), strict=False):
        film = film_grid([list(zip(results, episodes, strict=True))])
        (folder / f"seed_{episodes[0].start.seed}.gif").write_bytes(film)
    for name in results:
        result = report[name]
        time = "never" if result["seconds_to_success"] is None else f"{result['seconds_to_success']:.2f} s"
        print(f"{name}: {describe(result)}; time to success {time}; jerk {result['jerk']:,.0f}")
        for task, rate in result["tasks"].items():
            print(f"  {task}: {describe(rate)}")
    if paired := report.get("paired"):
        print(
            "Paired: {gained} starts gained and {lost} lost, p = {p_value:.2g} (McNemar's exact test)".format(**paired)
        )
    print(f"Figures and videos: {folder}")


if __name__ == "__main__":
    cli.run("eval", EvaluationConfig, run)
