"""`python -m flowrl.export`: write a checkpoint for deployment, verified and measured through stock lerobot."""

if __name__ == "__main__":
    from flowrl.base import quick

    quick.answer("export")

import logging
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flowrl.adapters.base import Adapter
from flowrl.adapters.loading import PolicyConfig
from flowrl.adapters.stock import StockPolicy
from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import fresh_folder, staged, write_atomically
from flowrl.base.rates import paired_test
from flowrl.checkpoints import hub
from flowrl.checkpoints.checkpoint import load_model, read_config
from flowrl.checkpoints.exact import make_exact
from flowrl.checkpoints.locate import locate
from flowrl.config import build, cli
from flowrl.config.identity import essentials
from flowrl.config.schema import read_run
from flowrl.evaluation.parity import action_error, survival
from flowrl.evaluation.scoring import ScoringConfig, evaluate
from flowrl.reports import summary
from flowrl.reports.lerobot_command import lerobot_eval_command, lerobot_rollout_commands
from flowrl.reports.model_card import ExportReport, by_task, findings, model_card
from flowrl.reports.plots import plot_tasks
from flowrl.rewards.settings import RewardConfig
from flowrl.rollout.actors import FlowActor, StockActor
from flowrl.rollout.player import Player
from flowrl.simulation.env_files import by_content, env_fingerprint, with_copies
from flowrl.simulation.settings import EnvConfig
from flowrl.training.run_folder import find_run

log = logging.getLogger("flowrl.export")
_TOLERANCE = {"fp32": 2e-3, "TF32": 0.04, "16 bits": 0.3}  # of the actions' spread, by what stock lerobot computes in


@dataclass
class ExportConfig:
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    dir: str | None = None  # unset: a new folder in checkpoints/
    exact: bool = False  # make stock lerobot load it in fp32, which takes twice the memory
    baseline: str | None = None  # the policy that RL started from; unset: the run's
    env: EnvConfig | None = None  # unset: the run's
    reward: RewardConfig | None = None  # judges an env that reports no success; unset: the run's
    eval: ScoringConfig = field(default_factory=ScoringConfig)
    upload: bool = False
    repo_id: str | None = None
    private: bool = True

    def __post_init__(self) -> None:
        require(self.upload or not self.repo_id, "repo_id is set, but nothing is uploaded unasked. Add upload=true.")
        require(
            not self.upload or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.repo_id or "", re.ASCII),
            "upload=true needs a repo_id of the form owner/name.",
        )


def export(config: ExportConfig) -> ExportReport:
    run = find_run(locate(config.policy.path, config.policy.revision))
    env, reward, start = _sources(config, run)
    if (
        run
        and (run / summary.FILE).is_file()
        and (ended := summary.Summary.read(run)).change
        and ended.recommended == "start"
    ):
        cause = f"harmed {', '.join(ended.harmed)}" if ended.harmed else f"showed no gain ({ended.change})"
        log.warning("Warning: this run %s, and recommended its initial policy.", cause)
    folder = fresh_folder(config.dir, "checkpoints", "export")
    policy = replace(config.policy, backbone_dtype="float32")
    with build.pool(env := build.env_for(env, policy)) as pool, staged(folder) as partial:
        player = build.evaluation_player(pool, reward)
        adapter = build.adapter(policy, pool.spec)
        if config.exact:
            make_exact(adapter.checkpoint)
        adapter.save(partial, home=folder.resolve())
        report = _measure(player, adapter, StockPolicy(partial, adapter), start, config.eval)
        if start is not None:
            report = _with_baseline(report, player, run, replace(config, env=env), start)
        recipe = build.recipe(env)
        command = lerobot_eval_command(partial, recipe, env.batch, config.eval, pool.spec, portable=True)
        card = model_card(report, adapter.config.type, command, lerobot_rollout_commands(partial, recipe, pool.spec))
        write_atomically(partial / "README.md", card)
        plot_tasks(partial, report.before_rl, report.stock)
        write_atomically(partial / "export.json", report.as_dict())
    print(*findings(report), *by_task(report), f"Exported to {folder}", sep="\n")
    if report.rounding:
        print("With exact=true, stock lerobot would load it without rounding.")
    if config.upload:
        hub.upload(folder, str(config.repo_id), config.private)
        print(f"Uploaded to {config.repo_id}")
    return report


def _sources(config: ExportConfig, run: Path | None) -> tuple[EnvConfig, RewardConfig | None, Path | None]:
    """The env, the reward and the starting policy: as given, or else as in the run."""
    env = config.env
    reward = config.reward
    start = config.baseline and locate(config.baseline)
    if run is not None and not (env and start):
        trained = read_run(run)
        env = env or with_copies(trained.env, run)
        reward = reward or trained.reward
        try:
            start = start or locate(trained.policy.path, trained.policy.revision)
        except FlowRLError as error:
            log.warning(
                "Set baseline= to the run's starting policy to learn how much of the update survives. %s", error
            )
    if env is None:
        raise FlowRLError("policy.path is not in a flowrl run, so name the env to measure it in: env=so101_pick, say.")
    return env, reward, start or None


def _measure(
    player: Player, adapter: Adapter, stock: StockPolicy, start: Path | None, config: ScoringConfig
) -> ExportReport:
    exact = adapter.copy_trained()
    state = stock.policy.state_dict()
    loaded = {name: state[name].cpu() for name in exact}
    error = action_error(player.simulation, adapter, stock, config.test_seeds[:4])
    require(
        error <= _TOLERANCE[stock.precision],
        f"Stock lerobot's actions differ from flowrl's by {error:.2g} of their spread, so nothing was exported. "
        f"{'Use the lerobot release that it was trained with' if stock.in_fp32 else 'Try exact=true'}.",
    )
    update = None
    if start is not None:
        before = load_model(read_config(start), start)[1]
        fits = all(name in before and before[name].shape == weight.shape for name, weight in exact.items())
        require(fits, f"{start} is another architecture. Set baseline to the policy that RL started from.")
        update = survival(before, exact, loaded)
    as_stock = evaluate(player, StockActor(stock, adapter), config.test_seeds)
    report = ExportReport(player.spec.instruction, config.first_seed, error, as_stock.summary(), update)
    if all(loaded[name].float().equal(weight) for name, weight in exact.items()):
        return report
    as_exact = evaluate(player, FlowActor.of(adapter), config.test_seeds)
    return replace(report, exact=as_exact.summary(), rounding=paired_test(as_stock.outcomes, as_exact.outcomes))


def _settings_of(env: EnvConfig) -> dict[str, Any]:
    return essentials("env", by_content(env))


def _with_baseline(
    report: ExportReport, player: Player, run: Path | None, config: ExportConfig, start: Path
) -> ExportReport:
    """The run's own results if they are for the same episodes in the same env, and otherwise new ones."""
    trained = read_run(run) if run else None
    if run and trained and config.baseline is None and (run / summary.FILE).is_file():
        saved = summary.Summary.read(run)
        assert config.env is not None
        same_env = saved.env_fingerprint == env_fingerprint(config.env) and _settings_of(
            with_copies(trained.env, run)
        ) == _settings_of(config.env)
        if same_env and trained.eval.test_seeds == config.eval.test_seeds:
            return replace(report, before_rl=saved.baseline, zero_noise=saved.zero_noise)
    policy = replace(trained.policy if trained else config.policy, path=str(start), device=config.policy.device)
    adapter = build.adapter(policy, player.spec)
    seeds = config.eval.test_seeds
    stock = StockPolicy.of(adapter)
    report = replace(report, before_rl=evaluate(player, StockActor(stock, adapter), seeds).summary())
    if not config.eval.zero_noise:
        return report
    return replace(report, zero_noise=evaluate(player, StockActor(stock, adapter, zero_noise=True), seeds).summary())


if __name__ == "__main__":
    cli.run("export", ExportConfig, export)
