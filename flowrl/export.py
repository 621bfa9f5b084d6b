"""`python -m flowrl.export`: write a checkpoint for deployment, verified and measured through stock lerobot."""

import logging
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl import assembly, cli
from flowrl.adapters.loading import PolicyConfig
from flowrl.adapters.stock import StockPolicy
from flowrl.checkpoints import hub
from flowrl.checkpoints.checkpoint import BACKBONE, load_model, read_config
from flowrl.checkpoints.exact import make_exact
from flowrl.checkpoints.locate import locate, read_json
from flowrl.config import EnvConfig, read_run
from flowrl.errors import FlowRLError, require
from flowrl.evaluation import EvalConfig, evaluate
from flowrl.files import fresh_folder, staged, write_atomically
from flowrl.model_card import findings, model_card
from flowrl.noise import SmoothConfig
from flowrl.rates import paired_test
from flowrl.rewards.env import Reward
from flowrl.rollout.collector import Collector
from flowrl.rollout.simulator import STATE, Reset
from flowrl.run_folder import find_run

log = logging.getLogger("flowrl.export")
_TOLERANCE = {True: 2e-3, False: 0.3}  # of the actions' spread, by whether stock lerobot computes in fp32


@dataclass
class ExportConfig:
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    dir: str | None = None  # unset: a new folder in checkpoints/
    exact: bool = False  # make stock lerobot load it in fp32, which takes twice the memory
    baseline: str | None = None  # the policy that RL started from; unset: the run's
    env: EnvConfig | None = None  # unset: the run's
    reward: Reward | None = None  # judges an env that reports no success; unset: the run's
    eval: EvalConfig = field(default_factory=EvalConfig)
    upload: bool = False
    repo_id: str | None = None
    private: bool = True

    def __post_init__(self) -> None:
        require(self.upload or not self.repo_id, "repo_id is set, but nothing is uploaded unasked. Add upload=true.")
        require(
            not self.upload or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.repo_id or "", re.ASCII),
            "upload=true needs a repo_id of the form owner/name.",
        )


def export(config: ExportConfig) -> dict[str, Any]:
    run = find_run(locate(config.policy.path, config.policy.revision))
    env, reward, start = _sources(config, run)
    folder = fresh_folder(config.dir, "checkpoints", "export")
    policy = replace(config.policy, backbone_dtype="float32")
    with assembly.open_envs(env, policy) as pool, staged(folder) as partial:
        judge = assembly.judge_for_evaluation(reward, pool)
        collector = assembly.make_collector(policy, SmoothConfig(), pool, judge=judge)
        adapter = collector.policy.adapter
        if config.exact:
            make_exact(adapter.checkpoint)
        adapter.save(partial, home=folder.resolve())
        report = {"instruction": pool.spec.instruction, "first_seed": config.eval.first_seed}
        report |= _measure(collector, StockPolicy(partial, adapter), start, config.eval)
        if run and config.env is None and config.baseline is None and (run / "summary.json").is_file():
            report["before_rl"] = read_json(run / "summary.json")["baseline"]
        command = assembly.lerobot_eval_command(Path("PATH"), env, config.eval)
        card = model_card(report, adapter.config.type, command, (partial / BACKBONE).is_dir())
        write_atomically(partial / "README.md", card)
        write_atomically(partial / "export.json", report)
    print(*findings(report), f"Exported to {folder}", sep="\n")
    if "rounding" in report:
        print("With exact=true, stock lerobot would load it without rounding.")
    if config.upload:
        hub.upload(folder, str(config.repo_id), config.private)
        print(f"Uploaded to {config.repo_id}")
    return report


def _sources(config: ExportConfig, run: Path | None) -> tuple[EnvConfig, Reward | None, Path | None]:
    """The env, the reward and the starting policy: as given, or else as in the run."""
    env, reward, start = config.env, config.reward, config.baseline and locate(config.baseline)
    if run is not None and not (env and start):
        trained = read_run(run)
        env, reward = env or trained.env, reward or trained.reward
        try:
            start = start or locate(trained.policy.path, trained.policy.revision)
        except FlowRLError as error:
            log.warning(
                "Set baseline= to the run's starting policy to learn how much of the update survives. %s", error
            )
    if env is None:
        raise FlowRLError("policy.path is not in a flowrl run, so name the env to measure it in: env=so101_pick, say.")
    return env, reward, start or None


def _measure(collector: Collector, stock: StockPolicy, start: Path | None, config: EvalConfig) -> dict[str, Any]:
    exact, state = collector.policy.adapter.copy_trained(), stock.policy.state_dict()
    loaded = {name: state[name].cpu() for name in exact}
    in_fp32 = all(weight.dtype == torch.float32 for weight in stock.policy.parameters())
    report: dict[str, Any] = {"action_error": _action_error(collector, stock, config.test_seeds[:4])}
    require(
        report["action_error"] <= _TOLERANCE[in_fp32],
        f"Stock lerobot's actions differ from flowrl's by {report['action_error']:.2g} of their spread, so nothing was "
        f"exported. {'Use the lerobot release that it was trained with' if in_fp32 else 'Try exact=true'}.",
    )
    if start is not None:
        before = load_model(read_config(start), start)[1]
        fits = all(name in before and before[name].shape == weight.shape for name, weight in exact.items())
        require(fits, f"{start} is another architecture. Set baseline to the policy that RL started from.")
        report["update"] = survival(before, exact, loaded)
    as_stock = evaluate(collector, config.test_seeds, stock=stock)
    report["stock"] = as_stock.summary()
    if any(not loaded[name].float().equal(weight) for name, weight in exact.items()):
        as_exact = evaluate(collector, config.test_seeds)
        report |= {"exact": as_exact.summary(), "rounding": paired_test(as_stock.outcomes, as_exact.outcomes)}
    return report


def survival(before: dict[str, Tensor], exact: dict[str, Tensor], loaded: dict[str, Tensor]) -> dict[str, float] | None:
    """How the update that stock lerobot sees compares with the real one. None if nothing was learned."""
    sums = torch.zeros(5, dtype=torch.float64)
    for name, weight in exact.items():
        real = weight.double() - before[name].double()
        seen = loaded[name].double() - before[name].to(loaded[name].dtype).double()
        parts = (real != 0, (real != 0) & (seen != 0), real.square(), real * seen, (seen - real).square())
        sums += torch.stack([part.sum(dtype=torch.float64) for part in parts])
    changed, kept, length, along, error = sums.tolist()
    if not changed:
        return None
    return {"weights_kept": kept / changed, "share_kept": along / length, "relative_error": (error / length) ** 0.5}


@torch.no_grad()
def _action_error(collector: Collector, stock: StockPolicy, env_seeds: range) -> float:
    """The largest difference between the two first chunks from these starts, in units of each joint's spread."""
    pool, adapter = collector.pool, collector.policy.adapter
    pool.send({slot: Reset(seed) for slot, seed in enumerate(env_seeds[: pool.slots])})
    reports = [report for _, report in sorted(pool.receive().items())]
    seen = {key: images[: len(reports)] for key, images in pool.images.items()}
    seen[STATE], instructions = np.stack([each.state for each in reports]), [each.instruction for each in reports]
    shape = (len(reports), adapter.config.chunk_size, adapter.padded_size)
    latent = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(adapter.device)
    chunk, _ = collector.policy.sample(
        adapter.encode(adapter.preprocess(seen, instructions)), latent[:, : adapter.length]
    )
    ours = adapter.postprocess(chunk)
    spread = np.abs(adapter.postprocess(chunk + 1) - ours)
    return float(np.max(np.abs(stock.act(seen, instructions, latent) - ours) / spread))


if __name__ == "__main__":
    cli.run("export", ExportConfig, export)
