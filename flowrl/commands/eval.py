"""The command `flowrl.eval`."""

from dataclasses import dataclass, replace
from pathlib import Path

from flowrl.adapters.stock import StockPolicy
from flowrl.base import distributed
from flowrl.base.files import fresh_folder, staged, write_atomically
from flowrl.base.rates import Change, paired_test
from flowrl.base.results import Result
from flowrl.config import build
from flowrl.config.commands import EvaluationConfig
from flowrl.data.checkpoint_info import CheckpointInfo
from flowrl.evaluation.deployed import deployed_actor, require_long_chunks
from flowrl.evaluation.scoring import Evaluation, Score, evaluate
from flowrl.evaluation.settings import DeploymentConfig
from flowrl.reports.video import film_grid


@dataclass(frozen=True)
class EvalReport(Result):
    policy: Score
    baseline: Score | None
    paired: Change | None
    zero_noise: Score | None  # of the baseline, if there is one
    deploy: DeploymentConfig


def run(config: EvaluationConfig) -> EvalReport:
    policies = {"policy": config.policy}
    scoring = config.eval
    if config.baseline is not None:
        policies = {"baseline": replace(config.policy, path=config.baseline, revision=None)} | policies
    checkpoints = {name: CheckpointInfo.resolve(policy) for name, policy in policies.items()}
    for checkpoint in checkpoints.values() if config.deploy.delay else ():
        require_long_chunks(checkpoint.config.chunk_size, config.deploy.delay, "deploy.delay")
    env = build.env_for(config.env, config.policy, checkpoints["policy"])
    played: dict[str, Evaluation] = {}
    zero_noise = None
    executed = {}
    with distributed.join(config.policy.device) as world, build.pool(env) as pool:
        folder = world.on_main(lambda: fresh_folder(config.dir, "outputs", "eval"))
        player = build.evaluation_player(pool, config.reward, world)
        for name, policy in policies.items():
            adapter = build.adapter(policy, pool.spec, checkpoints[name])
            stock = StockPolicy.of(adapter)
            executed[name] = adapter.executed
            actor = deployed_actor(stock, adapter, config.deploy)
            hold = config.deploy.hold_seconds
            played[name] = evaluate(player, actor, scoring.test_seeds, scoring.videos, hold_seconds=hold)
            if scoring.zero_noise and zero_noise is None:
                from_zero = deployed_actor(stock, adapter, config.deploy, zero_noise=True)
                zero_noise = evaluate(player, from_zero, scoring.test_seeds).summary()
                del from_zero
            del adapter, stock, actor  # before the next is loaded
    ours, theirs = played["policy"], played.get("baseline")
    paired = paired_test(ours.outcomes, theirs.outcomes) if theirs else None
    report = EvalReport(ours.summary(), theirs.summary() if theirs else None, paired, zero_noise, config.deploy)
    if world.is_main:
        with staged(folder) as partial:
            _write(partial, report, played)
        print(f"Results and videos: {folder}")
        if len(set(executed.values())) > 1:
            print(
                "Warning: n_action_steps is {baseline} in the baseline and {policy} in the policy, which alone can "
                "change success. Set policy.n_action_steps to compare them at one.".format(**executed)
            )
    return report


def _write(folder: Path, report: EvalReport, played: dict[str, Evaluation]) -> None:
    write_atomically(folder / "eval.json", report.as_dict())
    for episodes in zip(*(evaluation.films for evaluation in played.values()), strict=False):
        film = film_grid([list(zip(played, episodes, strict=True))])
        (folder / f"seed_{episodes[0].start.seed}.gif").write_bytes(film)
    for name, evaluation in played.items():
        score = evaluation.summary()
        time = "never" if score.seconds_to_success is None else f"{score.seconds_to_success:.2f} s"
        print(f"{name}: {score}; time to success {time}; jerk {score.jerk:,.0f}", *score.details, sep="\n")
    if report.zero_noise:
        print(f"{next(iter(played))} with zero noise: {report.zero_noise}")
    if report.paired:
        print(f"Paired: {report.paired} (McNemar's exact test)")
