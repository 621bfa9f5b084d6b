"""An export's report, in words: for the terminal, and as the README that the hub shows."""

import re
from typing import Any

import yaml

from flowrl.rates import describe


def findings(report: dict[str, Any]) -> list[str]:
    lines = [f"Success as stock lerobot loads it: {describe(report['stock'])}"]
    if before := report.get("before_rl"):
        lines.append(f"Success before RL, from the run's own evaluation: {describe(before)}")
    if paired := report.get("rounding"):
        lines.append(
            f"Success with the exact fp32 expert: {describe(report['exact'])}. Stock loading gains {paired['gained']} "
            f"starts and loses {paired['lost']} (p = {paired['p_value']:.2g})"
        )
    else:
        lines.append("Stock lerobot loads every trained weight exactly")
    if update := report.get("update"):
        lines.append(
            f"Of the weights that RL changed, {update['weights_kept']:.1%} are still changed after loading. That keeps "
            f"{update['share_kept']:.1%} of the update, with an error of {update['relative_error']:.1%} of its length"
        )
    lines.append(f"Its actions are within {report['action_error']:.1e} of flowrl's, in units of their spread")
    return [f"{line}." for line in lines]


def model_card(report: dict[str, Any], kind: str, command: str, local_backbone: bool) -> str:
    header = {"library_name": "lerobot", "pipeline_tag": "robotics", "tags": ["lerobot", kind, "flowrl"]}
    moved = (
        "\nIn a local copy that has been moved, add `--policy.vlm_model_name=PATH/backbone`.\n"
        if local_backbone
        else ""
    )
    return f"""---
{yaml.safe_dump(header)}---

# A {kind} policy, fine-tuned with reinforcement learning

This is a plain lerobot checkpoint, exported by flowrl. Its instruction was:

{_verbatim(report["instruction"])}

## Measured in simulation

The starts are env seeds from {report["first_seed"]} on, which flowrl never trains on. Intervals are Wilson's.

{chr(10).join(f"- {line}" for line in findings(report))}

Nothing here was measured on a real robot. To evaluate it again, with this folder or repository as PATH:

{_verbatim(command, "bash")}
{moved}"""


def _verbatim(text: str, language: str = "text") -> str:
    """A code block whose fence is longer than any run of backticks in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
