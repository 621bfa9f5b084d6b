"""What a task file's owner can do without any RL: clone more demonstrations. It is scored as `own_task.py` is."""

import argparse
from pathlib import Path

from commands import TEST_SEED, Bench, provenance, report
from fair_start import clone
from own_task import CLONING

DEMONSTRATIONS = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", type=Path, required=True, help="such as envs/so101/task_files/stack.yaml")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/more_demonstrations/NAME")
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside another task")
    flags = parser.parse_args()
    bench = Bench(flags.dir or Path("outputs/more_demonstrations", flags.task.stem), flags.threads)
    task = f"env.task={flags.task}"

    dataset = bench.flowrl("demos", "demos", task, f"episodes={DEMONSTRATIONS}")
    policy, recipe = clone(bench, dataset, CLONING, DEMONSTRATIONS)
    test = ("eval.episodes=200", f"eval.first_seed={TEST_SEED}", "eval.videos=0")
    found = bench.success("test", task, f"policy.path={policy}", *test)
    report(recipe | {"clone": found["policy"], "zero_noise": found["zero_noise"]} | provenance(), flags.json)


if __name__ == "__main__":
    main()
