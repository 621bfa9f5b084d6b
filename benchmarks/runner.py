"""The runner of the learning benchmarks. `run.py` has the table of cases.

A case is a function. It runs flowrl's and lerobot's commands through a `Bench`, and returns its figures. Its keyword
arguments are its flags. Every stage is kept, so the same command goes on where it was stopped.
"""

import argparse
import inspect
import json
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from flowrl import api
from flowrl.base.rates import rate
from flowrl.config import build
from flowrl.evaluation.scoring import evaluate
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Player

TEST_SEED = 500_000
# Stock lerobot takes seconds for each episode of a large policy, so such a run leaves the scoring to later stages.
UNSCORED = ("eval.episodes=4", "eval.validation_episodes=0", "eval.zero_noise=false", "eval.as_trained=false")
_NAMING_FLAGS = ("env", "task", "tasks", "clone", "moved", "seed")  # of the default folder
_VERDICTS = ("The result is WORSE", "The tensors differ.")  # which have an exit code, but are no errors
Result = dict[str, Any]


def has_failed(exit_code: int, log: Path) -> bool:
    return bool(exit_code) and not any(verdict in log.read_text() for verdict in _VERDICTS)


class Bench:
    def __init__(self, folder: Path, threads: int | None = None) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.machine = ["env.workers=0", f"policy.threads={threads}"] if threads else []

    def flowrl(self, command: str, name: str, *settings: str) -> Path:
        """Run a command whose output is the folder `name`, unless that has been done."""
        output = self.folder / name
        place = [f"run.dir={output}", f"run.resume={output.exists()}"] if command == "train" else [f"dir={output}"]
        machine = self.machine if command in ("train", "eval") else []
        program = [sys.executable, "-m", f"flowrl.{command}"]
        self._once(name, shlex.join([*program, *machine, *settings, *place]), settings)
        return output

    def success(self, name: str, *settings: str) -> dict[str, Any]:
        """What `flowrl.eval` finds."""
        return json.loads((self.flowrl("eval", name, *settings) / "eval.json").read_text())

    def lerobot_eval(self, name: str, run: str, checkpoint: Path, episodes: int, batch: int = 10) -> list[bool]:
        """Play `checkpoint` with the command that this `run` printed. Returns each episode's outcome."""
        printed = next(line for line in reversed(self.log(run).splitlines()) if "lerobot-eval " in line)
        variables, _, flags = printed.partition("lerobot-eval ")
        env = [flag for flag in shlex.split(flags) if flag.startswith(("--env.", "--eval.max_episode_steps"))]
        ours = [f"--policy.path={checkpoint}", f"--eval.n_episodes={episodes}", f"--seed={TEST_SEED}"]
        ours += [f"--eval.batch_size={min(batch, episodes)}", "--eval.use_async_envs=false"]
        program = str(Path(sys.executable).with_name("lerobot-eval"))
        self._once(name, variables + shlex.join([program, *env, *ours, f"--output_dir={self.folder / name}"]), ours)
        tasks = json.loads((self.folder / name / "eval_info.json").read_text())["per_task"]
        return [success for task in tasks for success in task["metrics"]["successes"]]

    def lerobot(self, name: str, command: str, folder: Path) -> None:
        """Run one of its commands in that folder."""
        self._once(
            name, f"cd {shlex.quote(str(folder))} && {shlex.quote(str(Path(sys.executable).parent))}/{command}", []
        )

    def own_pass(self, name: str, *settings: str, episodes: int, zero_noise: bool = False) -> list[bool]:
        """The outcomes of the policy that `flowrl.train` would take from these `settings`, by flowrl's forward pass.

        `lerobot-eval` has no way to start from zero noise, and it runs the real backbone in bf16, which CPUs emulate.
        """

        def play() -> Result:
            config = api.settings(*settings, *self.machine)
            with build.pool(build.env_for(config.env, config.policy)) as pool:
                actor = FlowActor.of(build.adapter(config.policy, pool.spec), zero_noise)
                played = evaluate(Player(pool), actor, range(TEST_SEED, TEST_SEED + episodes))
            return {"outcomes": played.outcomes.tolist()}

        return self.remember(f"{name}_{episodes}", play)["outcomes"]

    def before_and_after(self, run: Path, start: Path, episodes: int) -> tuple[list[bool], list[bool]]:
        after = self.lerobot_eval("after", run.name, run / "last", episodes)
        return self.lerobot_eval("before", run.name, start, episodes), after

    def remember(self, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Call `measure`, unless that has been done."""
        file = self.folder / f"{name}.json"
        if not file.exists():
            file.write_text(json.dumps(measure()))
        return json.loads(file.read_text())

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def _once(self, name: str, command: str, settings: Sequence[str]) -> None:
        """`settings` are the words of the command that decide its result."""
        done, log, record = (self.folder / f"{name}.{kind}" for kind in ("seconds", "log", "settings"))
        wanted = shlex.join(setting.replace(str(self.folder), ".") for setting in settings)
        if record.exists() and record.read_text() != wanted:
            sys.exit(f"{self.folder / name} was made with {record.read_text()}, not {wanted}. Choose another --dir.")
        if done.exists():
            return
        print(command, flush=True)
        began = time.perf_counter()
        with log.open("a") as file:
            code = subprocess.run(command, shell=True, stdout=file, stderr=subprocess.STDOUT).returncode
        if has_failed(code, log):
            sys.exit(f"That failed. The end of {log}:\n{log.read_text()[-2000:]}")
        record.write_text(wanted)
        done.write_text(f"{time.perf_counter() - began:.0f}")


def run(case: Callable[..., Result], arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=case.__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="for its stages; by default, a folder in outputs/")
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside other work")
    _, *own = inspect.signature(case).parameters.values()
    for flag in own:
        kind: Any = {"action": "store_true"} if flag.annotation is bool else {"type": flag.annotation}
        parser.add_argument(
            f"--{flag.name.replace('_', '-')}", default=flag.default, help="default: %(default)s", **kind
        )
    flags = vars(parser.parse_args(arguments))
    name = "_".join(Path(str(flags[flag])).stem for flag in _NAMING_FLAGS if flag in flags)
    bench = Bench(flags["dir"] or Path("outputs", case.__name__, name), flags["threads"])
    report(case(bench, **{flag.name: flags[flag.name] for flag in own}) | provenance(), flags["json"])


def on_test_seeds(episodes: int) -> tuple[str, ...]:
    return f"eval.episodes={episodes}", f"eval.first_seed={TEST_SEED}", "eval.videos=0"


def summary_of(run: Path) -> Result:
    return json.loads((run / "summary.json").read_text())


def figures(outcomes: list[bool]) -> dict[str, Any]:
    return rate(outcomes).as_dict()


def percent(outcomes: list[bool]) -> float:
    return 100 * sum(outcomes) / len(outcomes)


def by_task(played: dict[str, dict[str, list[bool]]]) -> Result:
    """From each policy's outcomes on each task."""
    result = {name: {task: percent(each) for task, each in tasks.items()} for name, tasks in played.items()}
    rates = {name: {task: figures(each) for task, each in tasks.items()} for name, tasks in played.items()}
    return result | {"rates": rates}


def cost(run: Path) -> dict[str, Any]:
    summary = summary_of(run)
    names = ("train_episodes", "physics_episodes", "physics_seconds", "evaluation_episodes", "wall_seconds")
    limits = yaml.safe_load((run / "config.yaml").read_text())["env"].get("limits")
    return {name: summary[name] for name in (*names, "backbone_passes")} | {"limits": limits}


def own_evaluation(run: Path) -> dict[str, Any]:
    summary = summary_of(run)
    return {name: summary[name] for name in ("baseline", "zero_noise", "final", "over_zero_noise")}


def provenance() -> dict[str, Any]:
    """The commit is empty outside a git checkout, or without git."""
    describe = "git describe --always --dirty"
    described = subprocess.run(describe, shell=True, cwd=Path(__file__).parent, capture_output=True)
    return {"commit": described.stdout.decode().strip(), "processor": processor()}


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.processor()


def report(result: dict[str, Any], file: Path | None) -> None:
    text = json.dumps(result, indent=2)
    print(text)
    if file:
        file.write_text(text)
