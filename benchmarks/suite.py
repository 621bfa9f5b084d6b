"""Several tasks in one run: one clone of them all, one run of the coach, and `lerobot-eval` on each task.

The tasks in --keep are cloned too, and are then held to the starting policy instead of being trained. Every suite gets
the same settings. Run it again with the same --dir to go on.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from commands import TEST_SEED, Bench, cost, figures, percent, provenance, report
from fair_start import fair_start

SHAPE = ("chunk_size=8", "n_action_steps=8")
TRAINING = ("algo=coach", "algo.train_backbone=true", "eval.videos=0", "eval.zero_noise=false")
EPISODES, TEACH_STEPS = 48, 160  # for each trained task, in each iteration


def env_settings(kind: str, tasks: Sequence[str]) -> list[str]:
    if kind == "so101":
        return [f"env.tasks=[{','.join(tasks)}]" if len(tasks) > 1 else f"env.task={tasks[0]}"]
    if kind == "libero":
        options = ["env.options.task=libero_object", f"+env.options.task_ids=[{','.join(tasks)}]"]
        return ["env=libero", *options, "env.look=lean"]
    return ["env=metaworld", f"env.options.task='{','.join(tasks)}'", "env.look=lean"]


def main() -> None:
    def names(text: str) -> list[str]:
        return [name.strip() for name in text.split(",") if name.strip()]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", choices=("metaworld", "libero", "so101"), default="metaworld")
    parser.add_argument("--tasks", type=names, required=True, help="A,B,C; for LIBERO, numbers in libero_object")
    parser.add_argument("--keep", type=names, default=[])
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/suite/ENV_TASKS_SEED")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--demonstrations", type=float, default=24, help="of each task, where the search begins")
    parser.add_argument("--iterations", type=int, default=8)
    parser.add_argument("--starts", type=int, default=50, help="of each task, for lerobot-eval")
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside another suite")
    flags = parser.parse_args()
    tasks = [*flags.tasks, *flags.keep]
    if flags.env == "libero":
        tasks.sort(key=int)  # as lerobot does
    folder = Path("outputs/suite", "_".join([flags.env, *(Path(task).stem for task in tasks), str(flags.seed)]))
    bench = Bench(flags.dir or folder, flags.threads)
    env = env_settings(flags.env, tasks)

    cloning = (f"seed={flags.seed}", *SHAPE)
    trained = env_settings(flags.env, flags.tasks)
    start, recipe = fair_start(bench, env, cloning, flags.demonstrations, len(tasks), trained)
    prefix = "libero_object/" if flags.env == "libero" else ""
    budget = [
        f"train.keep_tasks={json.dumps([prefix + Path(task).stem for task in flags.keep], separators=(',', ':'))}",
        f"train.episodes={EPISODES * len(flags.tasks)}",
        f"algo.teach_steps={TEACH_STEPS * len(flags.tasks)}",
        f"train.iterations={flags.iterations}",
        f"eval.every={flags.iterations}",
        f"eval.episodes={len(tasks)}",
        f"eval.validation_episodes={16 * len(tasks)}",
    ]
    run = bench.flowrl("train", "coach", *env, f"policy.path={start}", f"seed={flags.seed}", *TRAINING, *budget)

    def by_task(name: str, checkpoint: Path) -> dict[str, list[bool]]:
        """Seeds go round the tasks. With as many envs as there are tasks, each stays on its own."""
        outcomes = bench.lerobot_eval(name, "coach", checkpoint, flags.starts * len(tasks), TEST_SEED, len(tasks))
        return {task: outcomes[(number - TEST_SEED) % len(tasks) :: len(tasks)] for number, task in enumerate(tasks)}

    played = {"after": by_task("after", run / "last"), "before": by_task("before", start)}
    result = {"env": flags.env, "tasks": flags.tasks, "keep": flags.keep, "seed": flags.seed}
    result |= {name: {task: percent(each) for task, each in outcomes.items()} for name, outcomes in played.items()}
    result["rates"] = {name: {task: figures(each) for task, each in by.items()} for name, by in played.items()}
    report(result | {"start": recipe, "coach": cost(run)} | provenance(), flags.json)


if __name__ == "__main__":
    main()
