"""The command `flowrl.export`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowrl.adapters.base import Adapter
from flowrl.adapters.loading import load_adapter
from flowrl.adapters.stock import StockPolicy
from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import fresh_folder, staged, write_atomically
from flowrl.base.rates import paired_test
from flowrl.checkpoints import hub
from flowrl.checkpoints.checkpoint import load_model, read_config
from flowrl.checkpoints.exact import make_exact
from flowrl.checkpoints.locate import find_run, locate
from flowrl.config import build
from flowrl.config.commands import ExportConfig
from flowrl.config.identity import STARTING_POLICY, essentials, policy_fingerprint
from flowrl.config.schema import read_run
from flowrl.evaluation.deployed import deployed_actor
from flowrl.evaluation.parity import action_error, survival
from flowrl.evaluation.scoring import Evaluation, evaluate
from flowrl.reports import summary
from flowrl.reports.lerobot_command import BEFORE, HERE, lerobot_eval_command, lerobot_rollout_commands, runs_on_an_arm
from flowrl.reports.model_card import ExportReport, by_task, findings, model_card
from flowrl.reports.plots import plot_tasks
from flowrl.rollout.actors import FlowActor, StockActor
from flowrl.rollout.player import Player
from flowrl.simulation.contract import EnvSpec
from flowrl.simulation.env_files import by_content, env_fingerprint, with_copies, with_portable_copies
from flowrl.simulation.settings import EnvConfig
from flowrl.training.run_folder import RunFolder

log = logging.getLogger("flowrl.export")
_TOLERANCE = {"fp32": 2e-3, "TF32": 0.04, "16 bits": 0.3}  # of the actions' spread, by what stock lerobot computes in


def run(config: ExportConfig) -> ExportReport:
    run = find_run(locate(config.policy.path, config.policy.revision))
    start = _starting_policy(config, run)
    ended = summary.Summary.read(run) if run and (run / summary.FILE).is_file() else None
    if ended and ended.change and ended.recommended == "start":
        cause = f"harmed {', '.join(ended.harmed)}" if ended.harmed else f"showed no gain ({ended.change})"
        log.warning("Warning: this run %s, and recommended its initial policy.", cause)
    folder = fresh_folder(config.dir, "checkpoints", "export")
    policy = replace(config.policy, backbone_dtype="float32")
    env = build.env_for(config.env, policy)
    with build.pool(env) as pool, staged(folder) as partial:
        if run and start and not config.baseline:
            _require_the_runs_start(run, start, pool.spec)
        player = build.evaluation_player(pool, config.reward)
        adapter = build.adapter(policy, pool.spec)
        if config.exact:
            make_exact(adapter.checkpoint)
        adapter.save(partial, home=folder.resolve())
        report = _measure(player, adapter, StockPolicy(partial, adapter), start, config)
        kind = adapter.config.type
        del adapter  # before the next is loaded
        policies = [HERE] if runs_on_an_arm(pool.spec) else []
        if start is not None:
            initial = _load_the_start(config, run, start, pool.spec)
            report = _with_baseline(report, player, run, replace(config, env=env), initial)
            if policies:  # with the env's cameras, which lerobot-rollout needs
                initial.save(partial / BEFORE, home=folder.resolve() / BEFORE)
                policies.append(HERE / BEFORE)
        portable = with_portable_copies(env, partial)
        command = lerobot_eval_command(partial, portable, config.eval, pool.spec, portable=True)
        rollouts = [lerobot_rollout_commands(partial, each, portable, pool.spec, config.deploy) for each in policies]
        card = model_card(report, kind, command, rollouts)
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


def _starting_policy(config: ExportConfig, run: Path | None) -> Path | None:
    if config.baseline:
        return locate(config.baseline)
    if run is None:
        return None
    trained = read_run(run).policy
    try:
        return locate(trained.path, trained.revision)
    except FlowRLError as error:
        log.warning("Set baseline= to the run's starting policy to learn how much of the update survives. %s", error)
        return None


def _require_the_runs_start(run: Path, start: Path, spec: EnvSpec) -> None:
    began_with = RunFolder(run).read_state(locate(run))["identity"][STARTING_POLICY]
    adapter = load_adapter(replace(read_run(run).policy, path=str(start), device="cpu"), spec.cameras)
    require(
        policy_fingerprint(adapter) == began_with,
        f"{start} is no longer the checkpoint that the run began from. Name that one as baseline=, or any other to "
        "compare with.",
    )


def _measure(
    player: Player, adapter: Adapter, stock: StockPolicy, start: Path | None, config: ExportConfig
) -> ExportReport:
    exact = adapter.copy_trained()
    state = stock.policy.state_dict()
    loaded = {name: state[name].cpu() for name in exact}
    error = action_error(player.simulation, adapter, stock, config.eval.test_seeds[:4])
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
    deployed = _as_deployed(player, stock, adapter, config)
    instruction = player.spec.instruction
    report = ExportReport(instruction, config.eval.first_seed, error, deployed.summary(), update, deploy=config.deploy)
    if all(loaded[name].float().equal(weight) for name, weight in exact.items()):
        return report
    seeds = config.eval.test_seeds
    as_stock = evaluate(player, StockActor(stock, adapter), seeds) if config.deploy.rtc else deployed
    as_exact = evaluate(player, FlowActor.of(adapter), seeds)
    return replace(report, exact=as_exact.summary(), rounding=paired_test(as_stock.outcomes, as_exact.outcomes))


def _as_deployed(player: Player, stock: StockPolicy, adapter: Adapter, config: ExportConfig) -> Evaluation:
    actor = deployed_actor(stock, adapter, config.deploy)
    return evaluate(player, actor, config.eval.test_seeds, hold_seconds=config.deploy.hold_seconds)


def _settings_of(env: EnvConfig) -> dict[str, Any]:
    return essentials(by_content(env))


def _load_the_start(config: ExportConfig, run: Path | None, start: Path, spec: EnvSpec) -> Adapter:
    """As the user has it, with its own `n_action_steps`."""
    policy = read_run(run).policy if run else config.policy
    return build.adapter(replace(policy, path=str(start), device=config.policy.device, n_action_steps=None), spec)


def _with_baseline(
    report: ExportReport, player: Player, run: Path | None, config: ExportConfig, initial: Adapter
) -> ExportReport:
    """The run's own results if they were measured in the same way, and otherwise new ones."""
    if run and config.baseline is None and (run / summary.FILE).is_file():
        trained = read_run(run)
        saved = summary.Summary.read(run)
        same_files = saved.env_fingerprint == env_fingerprint(config.env)
        same_env = same_files and _settings_of(with_copies(trained.env, run)) == _settings_of(config.env)
        same_way = trained.deploy == config.deploy and bool(saved.baseline.gentleness) == bool(report.stock.gentleness)
        if same_env and same_way and trained.eval.test_seeds == config.eval.test_seeds:
            return replace(report, before_rl=saved.baseline, zero_noise=saved.zero_noise)
    stock = StockPolicy.of(initial)
    report = replace(report, before_rl=_as_deployed(player, stock, initial, config).summary())
    if not config.eval.zero_noise:
        return report
    from_zero = deployed_actor(stock, initial, config.deploy, zero_noise=True)
    return replace(report, zero_noise=evaluate(player, from_zero, config.eval.test_seeds).summary())
