"""Clones a policy that works about half the time, which is where a user of flowrl begins."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner import Bench

FAIR, AIM = (0.25, 0.55), 0.4  # narrower than 20% to 60%, since this is judged on fewer starts
MOST_DEMONSTRATIONS, FULL_STEPS = 80, 1000
TRIES, TRIES_IN_A_SUITE = 10, 3
SHORT_STEP, LONG_STEP = 2, 4  # the most that the effort is multiplied by, after a near miss and after a wide one
SEARCH_SEED = 900_000


def clone(
    bench: Bench, dataset: Path, cloning: Sequence[str], effort: float, tasks: int = 1
) -> tuple[Path, dict[str, Any]]:
    """`effort` is the demonstrations of each task. Under 1, it is the share of the usual steps on a single one."""
    episodes = tasks * max(1, min(round(effort), MOST_DEMONSTRATIONS))
    steps = round(FULL_STEPS * min(1, effort) * max(1, effort / 40) * math.sqrt(tasks))
    recipe = (f"dataset={dataset}", f"episodes={episodes}", f"expert_steps={steps}", *cloning)
    return bench.flowrl("starter", f"start_{episodes}_{steps}", *recipe), {"demonstrations": episodes, "steps": steps}


def fair_start(
    bench: Bench, env: list[str], cloning: Sequence[str], effort: float, tasks: int = 1, judged_in: Sequence[str] = ()
) -> tuple[Path, dict[str, Any]]:
    """Bisect how much the policy is taught: more demonstrations or, where a single one is enough, fewer steps on it.

    `effort` is for each of the env's `tasks`. The clones play in `judged_in`, if that is another env.
    """
    tries = TRIES if tasks == 1 else TRIES_IN_A_SUITE
    reachable = min(math.ceil(effort * LONG_STEP ** (tries - 1)), MOST_DEMONSTRATIONS)
    dataset = bench.flowrl("demos", "demos", *env, f"episodes={tasks * reachable}")
    fps = json.loads((dataset / "meta/info.json").read_text())["fps"]
    low, high, tried = 1 / 256, 2.0 * MOST_DEMONSTRATIONS, {}
    for _ in range(tries):
        start, recipe = clone(bench, dataset, cloning, effort, tasks)
        trial = ("eval.episodes=64", f"eval.first_seed={SEARCH_SEED}", "eval.zero_noise=false", "eval.videos=0")
        found = bench.success(f"{start.name}_trial", *(judged_in or env), f"policy.path={start}", *trial)["policy"]
        share = found["successes"] / found["episodes"]
        tried[start] = recipe | {"trial_success": share}
        tried[start]["steps_to_success"] = round((found["seconds_to_success"] or 1) * fps)
        if FAIR[0] <= share <= FAIR[1]:
            break
        low, high = (effort, high) if share < AIM else (low, effort)
        reach = SHORT_STEP if 0.1 < share < 0.8 else LONG_STEP
        effort = min(max(math.sqrt(low * high), effort / reach), effort * reach)
    return min(tried.items(), key=lambda item: abs(item[1]["trial_success"] - AIM))
