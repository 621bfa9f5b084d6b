"""From a task's YAML file to an improved policy: demonstrations, a fair start, the coach, and `lerobot-eval`."""

import argparse
import json
from pathlib import Path

from commands import TEST_SEED, Bench, cost, figures, percent, provenance, report
from fair_start import fair_start

CLONING = ("backbone=starter", "train_backbone=true")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", type=Path, required=True, help="such as envs/so101/task_files/stack.yaml")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/own_task/NAME")
    parser.add_argument("--demonstrations", type=float, default=8, help="where the search for a fair start begins")
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside another task")
    flags = parser.parse_args()
    bench, task = Bench(flags.dir or Path("outputs/own_task", flags.task.stem), flags.threads), f"env.task={flags.task}"

    start, recipe = fair_start(bench, [task], CLONING, flags.demonstrations)
    test = ("eval.episodes=200", f"eval.first_seed={TEST_SEED}", "eval.validation_episodes=64")
    run = bench.flowrl("train", "coach", task, "algo=coach", "algo.train_backbone=true", f"policy.path={start}", *test)
    after = bench.lerobot_eval("after", "coach", run / "last", 200, TEST_SEED)
    before = bench.lerobot_eval("before", "coach", start, 200, TEST_SEED)
    zero_noise = json.loads((run / "summary.json").read_text())["zero_noise"]
    result = {
        "before": percent(before),
        "after": percent(after),
        "start": recipe | figures(before),
        "zero_noise": zero_noise,
    }
    report(result | {"coach": cost(run) | figures(after)} | provenance(), flags.json)


if __name__ == "__main__":
    main()
