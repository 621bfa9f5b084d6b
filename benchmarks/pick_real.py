"""A clone on SmolVLA's real backbone through the coach's defaults, on `so101_pick`.

Run it again with the same --dir to go on.
"""

import argparse
import functools
from pathlib import Path

from commands import Bench, cost, provenance, report
from own_pass import UNSCORED, own_score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, default=Path("outputs/pick_real"))
    parser.add_argument("--starts", type=int, default=200)
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside other work")
    flags = parser.parse_args()
    bench = Bench(flags.dir, flags.threads)

    def score(name: str, policy: Path, zero_noise: bool = False) -> dict:
        settings = (f"policy.path={policy}", *bench.machine)
        play = functools.partial(own_score, *settings, starts=flags.starts, zero_noise=zero_noise)
        return bench.remember(f"{name}_{flags.starts}", play)

    start = bench.flowrl("starter", "real", "recipe=real")
    run = bench.flowrl("train", "coach", "algo=coach", f"policy.path={start}", *UNSCORED)
    result = {"before": score("before", start), "zero_noise": score("zero_noise", start, zero_noise=True)}
    result |= {"after": score("after", run / "last"), "cost": cost(run)}
    report(result | provenance(), flags.json)


if __name__ == "__main__":
    main()
