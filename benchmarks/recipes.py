"""The demo policy on `so101_pick`, trained without the coach, and scored by `lerobot-eval`.

Run it again with the same --dir to go on, or to add another --recipe.
"""

import argparse
from pathlib import Path

from commands import TEST_SEED, Bench, cost, figures, own_evaluation, provenance, report

RECIPES = {
    "imitate": ("algo=imitate",),
    "ppo": ("algo=ppo",),
    "grpo": ("algo=grpo",),
    "reinflow": ("algo=ppo", "noise=reinflow"),
    "sde": ("algo=ppo", "noise=sde"),
    "classifier": ("algo=ppo", "reward=classifier", "algo.privileged=false"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", choices=RECIPES, default="ppo")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/recipes/SEED")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside another recipe")
    flags = parser.parse_args()
    bench = Bench(flags.dir or Path(f"outputs/recipes/{flags.seed}"), flags.threads)
    name = flags.recipe

    settings = [*RECIPES[name], f"seed={flags.seed}"]
    if name == "classifier":
        settings.append(f"reward.path={bench.flowrl('classifier', 'judge', 'env=so101_pick', *bench.machine)}")
    run = bench.flowrl("train", name, *settings)
    after = bench.lerobot_eval(f"{name}_after", name, run / "last", 200, TEST_SEED)
    result = {"recipe": name, "seed": flags.seed, "after": figures(after), "cost": cost(run)}
    result["own_evaluation"] = own_evaluation(run)
    report(result | provenance(), flags.json)


if __name__ == "__main__":
    main()
