"""Does LoRA teach the real backbone what a frozen one cannot learn?

A clone that has seen no randomisation is coached with it, on a frozen backbone. Two runs then go on from there: one
still frozen, and one with LoRA. Run it again with the same --dir to go on.
"""

import argparse
import functools
from pathlib import Path

from commands import Bench, cost, figures, provenance, report
from flowrl.base.rates import paired_test
from own_pass import UNSCORED, own_play, own_score

SCENE = "randomize=sensible"
FIRST_ITERATIONS, MORE_ITERATIONS = 8, 6
# Each observation now costs a pass through the backbone and back, so a CPU affords three eighths of the default's.
LORA = ("algo.lora_rank=16", "algo.teach_steps=75", "algo.teach_batch=16")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/lora/SEED")
    parser.add_argument("--seed", type=int, default=0, help="of the clone and of the runs")
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside other work")
    flags = parser.parse_args()
    bench = Bench(flags.dir or Path(f"outputs/lora/{flags.seed}"), flags.threads)

    def coach(name: str, policy: Path, iterations: int, seed: int, *settings: str) -> Path:
        training = ("algo=coach", f"policy.path={policy}", f"train.iterations={iterations}", f"seed={seed}")
        return bench.flowrl("train", name, *training, SCENE, *settings, *UNSCORED)

    def play(policy: Path) -> dict[str, list[bool]]:
        played = own_play(f"policy.path={policy}", SCENE, *bench.machine, starts=flags.starts)
        return {"outcomes": played.outcomes.tolist()}

    def outcomes(name: str, policy: Path) -> list[bool]:
        return bench.remember(f"{name}_{flags.starts}", functools.partial(play, policy))["outcomes"]

    start = bench.flowrl("starter", "start", "recipe=real", f"seed={flags.seed}")
    runs = {"first": coach("first", start, FIRST_ITERATIONS, flags.seed)}
    for name, settings in {"lora": LORA, "frozen": ()}.items():  # another seed, for other training episodes
        runs[name] = coach(name, runs["first"] / "last", MORE_ITERATIONS, flags.seed + 1, *settings)
    played = {name: outcomes(name, run / "last") for name, run in runs.items()}
    result = {"seed": flags.seed, "start": figures(outcomes("start", start))}
    result |= {name: cost(run) | figures(played[name]) for name, run in runs.items()}
    from_zero = functools.partial(
        own_score, f"policy.path={start}", SCENE, *bench.machine, starts=flags.starts, zero_noise=True
    )
    result["zero_noise"] = bench.remember(f"zero_noise_{flags.starts}", from_zero)
    result["lora_against_frozen"] = paired_test(played["lora"], played["frozen"]).as_dict()
    report(result | provenance(), flags.json)


if __name__ == "__main__":
    main()
