"""Does a gain survive leaving the simulator? Train with 50 demonstrations from a world that training never sees.

Run it again with the same --dir to go on, or to add another --variant.
"""

import argparse
import json
from pathlib import Path

from commands import TEST_SEED, Bench, cost, provenance, report
from real_world import write_world

VARIANTS = ("full", "no_randomisation", "no_demonstrations")
CLONING = ("env=so101_pick", "episodes=200", "stride=5", "backbone=starter", "train_backbone=true")
TRAINING = ("algo=coach", "algo.train_backbone=true", "eval.episodes=64", "eval.zero_noise=false", "eval.videos=0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/other_world/SEED")
    parser.add_argument("--variant", choices=VARIANTS, default="full")
    parser.add_argument("--starts", type=int, default=200)
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside another variant")
    flags = parser.parse_args()
    bench, name = Bench(flags.dir or Path(f"outputs/other_world/{flags.seed}"), flags.threads), flags.variant
    real = write_world(bench.folder / "world")

    recorded = bench.flowrl("demos", "recorded", *real, "episodes=50")
    shared = [f"seed={flags.seed}", *["randomize=sensible"] * (name != "no_randomisation")]
    dataset = [f"dataset={recorded}"] * (name != "no_demonstrations")
    start = bench.flowrl("starter", f"{name}_start", *CLONING, *shared, *dataset)
    demos = [f"demos.{setting}" for setting in dataset]
    run = bench.flowrl(
        "train", f"{name}_run", *TRAINING, *shared, *demos, f"policy.path={start}", "eval.validation_episodes=64"
    )

    test = (f"eval.episodes={flags.starts}", f"eval.first_seed={TEST_SEED}", "eval.zero_noise=true")
    found = bench.success(f"{name}_test", *real, *test, f"policy.path={run}", f"baseline={start}")
    before, after = (100 * found[which]["successes"] / flags.starts for which in ("baseline", "policy"))
    summary = json.loads((run / "summary.json").read_text())
    in_simulation = {"before": summary["baseline"], "after": summary["final"]}
    result = {"variant": name, "before": before, "after": after, "in_that_world": found, "in_simulation": in_simulation}
    report(result | cost(run) | provenance(), flags.json)


if __name__ == "__main__":
    main()
