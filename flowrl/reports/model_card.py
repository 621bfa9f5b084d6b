"""An export's report, in words: for the terminal, and as the README that the hub shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from flowrl.base.rates import Change
from flowrl.base.results import Result
from flowrl.evaluation.parity import Survival
from flowrl.evaluation.scoring import Score
from flowrl.evaluation.settings import DeploymentConfig
from flowrl.reports.lerobot_command import RolloutCommands
from flowrl.reports.plots import TASKS_PLOT


@dataclass(frozen=True)
class ExportReport(Result):
    instruction: str
    first_seed: int
    action_error: float  # between stock lerobot and flowrl, in units of each joint's spread
    stock: Score
    update: Survival | None = None  # if the starting policy is known, and differs
    exact: Score | None = None  # these two, if stock lerobot rounds a trained weight
    rounding: Change | None = None
    before_rl: Score | None = None  # these two, if the starting policy is known
    zero_noise: Score | None = None
    deploy: DeploymentConfig | None = None  # how all were played


def findings(report: ExportReport) -> list[str]:
    lines = [_with_gentleness("Success as stock lerobot loads it", report.stock)]
    if report.before_rl:
        lines.append(_with_gentleness("Success before RL, on the same episodes", report.before_rl))
    if report.zero_noise:
        lines.append(f"The same with the flow started from zero noise: {report.zero_noise}")
    if report.rounding:
        lines.append(f"Success with the exact fp32 expert: {report.exact}. By stock loading, {report.rounding}")
    else:
        lines.append("Stock lerobot loads every trained weight exactly")
    if update := report.update:
        lines.append(
            f"Of the weights that RL changed, {update.weights_kept:.1%} are still changed after loading. That keeps "
            f"{update.share_kept:.1%} of the update, with an error of {update.relative_error:.1%} of its length"
        )
    lines.append(f"Its actions are within {report.action_error:.1e} of flowrl's, in units of their spread")
    return [f"{line}." for line in lines]


def _with_gentleness(title: str, score: Score) -> str:
    return f"{title}: {score}. {score.gentleness or ''}".rstrip(". ")


def by_task(report: ExportReport) -> list[str]:
    before = report.before_rl.parts if report.before_rl else {}
    return [
        f"{part}: {rate}" + (f", from {before[part].share:.1%}" if part in before else "")
        for part, rate in report.stock.parts.items()
    ]


def model_card(report: ExportReport, kind: str, command: str, rollouts: Sequence[RolloutCommands] = ()) -> str:
    """`rollouts` are the commands of this policy, and then those of its start."""
    header = {"library_name": "lerobot", "pipeline_tag": "robotics", "tags": ["lerobot", kind, "flowrl"]}
    tasks = ""
    if lines := by_task(report):
        table = _verbatim("\n".join(lines))
        tasks = f"For each task and instruction:\n\n{table}\n\n![Success for each]({TASKS_PLOT})\n\n"
    return f"""---
{yaml.safe_dump(header)}---

# A {kind} policy, fine-tuned with reinforcement learning

This is a plain lerobot checkpoint, exported by flowrl. {"One of its instructions" if lines else "Its instruction"} was:

{_verbatim(report.instruction)}

## Measured in simulation

The episodes have the env seeds from {report.first_seed} on, which flowrl never trains on. Intervals are Wilson's.

{chr(10).join(f"- {line}" for line in findings(report))}

{tasks}Nothing here was measured on a real robot. To evaluate it again, in a copy of this folder:

{_verbatim(command, "bash")}
{_running(report, *rollouts) if rollouts else ""}"""


def _running(report: ExportReport, rollout: RolloutCommands, before: RolloutCommands | None = None) -> str:
    mode = "The arm waits for each chunk."
    if report.deploy and report.deploy.rtc:
        mode = f"The rates are with real-time chunking, {report.deploy.delay} steps late, which `lerobot-eval` lacks."
    text = f"""
## Running it

Run these in a copy of this folder. They have the settings that were measured, so keep those. {mode}
Rehearse on the simulated arm first:

{_verbatim(rollout.simulated, "bash")}

On an SO-101, give your arm's PORT and NAME, and each camera's number. A camera may have another size with the same
aspect ratio. It stops after `duration` seconds. Nothing on the arm measures force, so keep a hand on the power switch.

{_verbatim(rollout.real, "bash")}
"""
    if before:
        text += f"""
Compare it with the policy before RL, on the simulated arm and on yours:

{_verbatim(before.simulated, "bash")}

{_verbatim(before.real, "bash")}
"""
    return text


def _verbatim(text: str, language: str = "text") -> str:
    """A code block whose fence is longer than any run of backticks in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
