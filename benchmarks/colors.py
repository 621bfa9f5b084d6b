"""Whether a policy follows its instruction: `so101_pick_color`, with each start played once for each colour.

Run it again with the same --dir to go on.
"""

import argparse
from pathlib import Path

import yaml

from commands import TEST_SEED, Bench, cost, figures, percent, provenance, report
from fair_start import fair_start
from flowrl.envs import file_of_task

TASK = "so101_pick_color"
TRAINING = ("algo=coach", "algo.train_backbone=true", "eval.episodes=32", "eval.videos=0")
# Telling colours apart is slow to learn.
BUDGET = ("train.episodes=192", "algo.teach_steps=320", "train.iterations=16", "algo.practice_rounds=12")


def only(color: str, folder: Path) -> Path:
    """A seed places the cubes before it chooses one, so this task has the same starts."""
    task = yaml.safe_load(file_of_task(TASK).read_bytes())
    task["goal"][0]["object"] = f"{color}_cube"
    (folder / f"{color}.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    return folder / f"{color}.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, default=Path("outputs/colors"))
    parser.add_argument("--demonstrations", type=float, default=40, help="of each colour, where the search begins")
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside another task")
    flags = parser.parse_args()
    bench = Bench(flags.dir, flags.threads)

    env = [f"env={TASK}"]
    start, recipe = fair_start(bench, env, ("backbone=starter", "train_backbone=true"), flags.demonstrations, tasks=2)
    run = bench.flowrl("train", "coach", *env, f"policy.path={start}", *TRAINING, *BUDGET)
    played: dict[str, dict[str, list[bool]]] = {"before": {}, "after": {}}
    for color in ("red", "blue"):
        task = f"env.task={only(color, bench.folder)}"
        nothing = ("train.iterations=0", "eval.episodes=1", "eval.validation_episodes=0")  # for its printed command
        bench.flowrl("train", color, task, "algo=coach", f"policy.path={start}", *nothing)
        for name, checkpoint in (("after", run / "last"), ("before", start)):
            played[name][color] = bench.lerobot_eval(f"{name}_{color}", color, checkpoint, flags.starts, TEST_SEED)
    for outcomes in played.values():
        outcomes["both"] = list(map(min, outcomes["red"], outcomes["blue"]))
    result = {name: {color: percent(each) for color, each in by.items()} for name, by in played.items()}
    rates = {name: {color: figures(each) for color, each in by.items()} for name, by in played.items()}
    report(result | {"rates": rates, "start": recipe, "coach": cost(run)} | provenance(), flags.json)


if __name__ == "__main__":
    main()
