"""The demo policy through the coach's defaults and `lerobot-eval`, on `so101_pick`."""

import argparse
from pathlib import Path

from commands import TEST_SEED, Bench, cost, figures, own_evaluation, percent, provenance, report

MOVED = (
    "env.camera_poses={front:{position:[0.45,-0.09,0.28],target:[0.19,0.05,0.05]},wrist:{target:[0.018,0,-0.125]}}",
    "env.randomize={lighting:0.3,colors:0.2,mass:0.5,friction:0.3}",
    "train.iterations=20",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/pick/SCENE_SEED")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--moved", action="store_true", help="with other cameras and physics than it was cloned with")
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside another seed")
    flags = parser.parse_args()
    scene = "moved" if flags.moved else "usual"
    bench = Bench(flags.dir or Path(f"outputs/pick/{scene}_{flags.seed}"), flags.threads)
    run = bench.flowrl("train", "coach", "algo=coach", f"seed={flags.seed}", *MOVED * flags.moved)
    after = bench.lerobot_eval("after", "coach", run / "last", 200, TEST_SEED)
    result = {"scene": scene, "seed": flags.seed, "after": percent(after), "coach": cost(run) | figures(after)}
    result["own_evaluation"] = own_evaluation(run)
    report(result | provenance(), flags.json)


if __name__ == "__main__":
    main()
