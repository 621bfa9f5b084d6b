"""Does LoRA teach the real backbone what a frozen one cannot learn? Both runs begin from one clone, in a moved scene.

Every stage is resumable: run it again with the same --dir to go on.
"""

import argparse
from pathlib import Path

from commands import TEST_SEED, Bench, cost, figures, percent, provenance, report
from flowrl.base.rates import paired_test
from own_pass import UNSCORED
from pick import MOVED_SCENE

BACKBONES = {"frozen": (), "lora": ("algo.lora_rank=16",)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/lora/SEED")
    parser.add_argument("--seed", type=int, default=0, help="of the clone and of both runs")
    parser.add_argument("--iterations", type=int, default=8)
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside other work")
    flags = parser.parse_args()
    bench = Bench(flags.dir or Path(f"outputs/lora/{flags.seed}"), flags.threads)

    start = bench.flowrl("starter", "start", "recipe=real", f"seed={flags.seed}")
    training = ("algo=coach", f"policy.path={start}", f"seed={flags.seed}", f"train.iterations={flags.iterations}")
    played, rows = {}, {}
    for name, backbone in BACKBONES.items():
        run = bench.flowrl("train", name, *training, *MOVED_SCENE, *backbone, *UNSCORED)
        played[name] = bench.lerobot_eval(f"after_{name}", name, run / "last", flags.starts, TEST_SEED)
        rows[name] = cost(run) | figures(played[name])
    before = bench.lerobot_eval("before", "frozen", start, flags.starts, TEST_SEED)
    result = {"seed": flags.seed, "before": percent(before), "after": percent(played["lora"]), "start": figures(before)}
    result["lora_against_frozen"] = paired_test(played["lora"], played["frozen"]).as_dict()
    report(result | rows | provenance(), flags.json)


if __name__ == "__main__":
    main()
