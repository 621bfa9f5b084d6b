"""Runs flowrl's and lerobot's commands for a benchmark, in a folder from which a stopped one goes on."""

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

from flowrl.base.rates import rate

TEST_SEED = 500_000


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

    def lerobot_eval(
        self, name: str, run: str, checkpoint: Path, episodes: int, seed: int, batch: int = 10
    ) -> list[bool]:
        """Play `checkpoint` with the command that this `run` printed. Returns each start's outcome."""
        printed = next(line for line in reversed(self.log(run).splitlines()) if "lerobot-eval " in line)
        variables, _, flags = printed.partition("lerobot-eval ")
        env = [flag for flag in shlex.split(flags) if flag.startswith(("--env.", "--eval.max_episode_steps"))]
        ours = [f"--policy.path={checkpoint}", f"--eval.n_episodes={episodes}", f"--seed={seed}"]
        ours += [f"--eval.batch_size={min(batch, episodes)}", "--eval.use_async_envs=false"]
        program = str(Path(sys.executable).with_name("lerobot-eval"))
        self._once(name, variables + shlex.join([program, *env, *ours, f"--output_dir={self.folder / name}"]), ours)
        tasks = json.loads((self.folder / name / "eval_info.json").read_text())["per_task"]
        return [success for task in tasks for success in task["metrics"]["successes"]]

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
        if code and "The result is WORSE" not in log.read_text():  # which is a result too
            sys.exit(f"That failed. The end of {log}:\n{log.read_text()[-2000:]}")
        record.write_text(wanted)
        done.write_text(f"{time.perf_counter() - began:.0f}")


def figures(outcomes: list[bool]) -> dict[str, Any]:
    return rate(outcomes).as_dict()


def percent(outcomes: list[bool]) -> float:
    return 100 * sum(outcomes) / len(outcomes)


def cost(run: Path) -> dict[str, Any]:
    summary = json.loads((run / "summary.json").read_text())
    names = ("train_episodes", "physics_episodes", "physics_seconds", "evaluation_episodes", "wall_seconds")
    return {name: summary[name] for name in (*names, "backbone_passes")}


def own_evaluation(run: Path) -> dict[str, Any]:
    summary = json.loads((run / "summary.json").read_text())
    return {name: summary[name] for name in ("baseline", "zero_noise", "final")}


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
