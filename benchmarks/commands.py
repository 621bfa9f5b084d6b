"""Times each command at a usual size and at ten times that, beside a peer or the work's floor. Give it a quiet machine.

Every figure is of a whole process, start-up included. A case's inputs are made first, and are not timed. Run it again
with the same --dir to go on.
"""

import argparse
import contextlib
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from flowrl.checkpoints.locate import starter_folder
from runner import Bench, Result, has_failed, provenance, report

PYTHON = shlex.quote(sys.executable)
LEROBOT = shlex.quote(str(Path(sys.executable).parent)) + "/lerobot"
BRIEF = "eval.episodes=1 eval.validation_episodes=0 eval.zero_noise=false eval.videos=0"
ONE_ITERATION = f"train.iterations=1 {BRIEF}"
API = "import sys; from flowrl import api; api.train(api.settings(*sys.argv[1:]))"
DECODE = """import av, pathlib, sys
for file in pathlib.Path(sys.argv[1]).rglob("*.mp4"):
    for frame in av.open(file).decode(): pass"""
HASH = """import hashlib, pathlib, sys
for folder in sys.argv[1:]:
    hashlib.file_digest(pathlib.Path(folder, "model.safetensors").open("rb"), "sha256")"""
READ = """import sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
dataset = LeRobotDataset("local/x", sys.argv[1], video_backend="pyav")
for frame in range(0, len(dataset), 5): dataset[frame]"""
STARTER = shlex.join([f"--policy.path={starter_folder()}", f"--policy.vlm_model_name={starter_folder() / 'backbone'}"])


@dataclass(frozen=True)
class Case:
    """In a command, {n} is the size, {each} lists so many numbers, {out} is a new folder, and {NAME} an input's."""

    grows: str
    usual: int
    ours: str
    peer: tuple[str, str] | None = None  # its name, and its command
    inputs: dict[str, str] = field(default_factory=dict)


def flowrl(command: str) -> str:
    return f"{PYTHON} -m flowrl.{command}"


def python(program: str, argument: str) -> str:
    return f"{PYTHON} -c {shlex.quote(program)} {argument}"


def made(kind: str) -> str:
    """By that function of `command_inputs`."""
    program = "import pathlib, sys; sys.path.insert(0, sys.argv[1]); import command_inputs; "
    program += f"command_inputs.{kind}(int(sys.argv[2]), pathlib.Path(sys.argv[3]))"
    return python(program, f"{shlex.quote(str(Path(__file__).parent))} {{n}} {{out}}")


VIDEOS = {"videos": flowrl("demos episodes={n} videos=true env.image_size=[480,640] seed=5000 dir={out}")}
IMAGES = {"images": flowrl("demos episodes=10 seed=6000 dir={out}")}
DESK = "env=so101_place desk=realistic env.meshes=outline env.image_size=[480,640]"
BLOCK_IN_A_BOWL = {
    "objects": {
        "block": {"shape": "box", "size": 0.025},
        "bowl": {"shape": "container", "size": [0.08, 0.025], "fixed": True},
    },
    "goal": [{"object": "block", "inside": "bowl", "released": True}],
}
WRITE = f"import pathlib, sys; pathlib.Path(sys.argv[1]).write_text({json.dumps(BLOCK_IN_A_BOWL)!r})"
CASES = {
    "start-up": Case(
        "episodes",
        1,
        flowrl("eval eval.episodes={n} eval.zero_noise=false eval.videos=0 dir={out}"),
        ("importing lerobot's policies", python("import lerobot.policies", "")),
    ),
    "eval": Case(
        "episodes",
        50,
        flowrl("eval eval.episodes={n} eval.zero_noise=false eval.videos=0 deploy.hold_seconds=0 dir={out}"),
        (
            "`lerobot-eval`",
            f"{LEROBOT}-eval {STARTER} --env.discover_packages_path=flowrl.envs --env.type=so101_pick "
            "--eval.n_episodes={n} --eval.batch_size=25 "
            "--eval.use_async_envs=false --output_dir={out}",
        ),
    ),
    "train": Case("episodes", 128, flowrl(f"train {ONE_ITERATION} train.episodes={{n}} run.dir={{out}}")),
    "flowrl.api": Case("episodes", 128, python(API, f"{ONE_ITERATION} train.episodes={{n}} run.dir={{out}}")),
    "train, workers": Case("workers", 2, flowrl(f"train {ONE_ITERATION} env.workers={{n}} run.dir={{out}}")),
    "train, tasks": Case(
        "tasks",
        2,
        flowrl(f"train --config-dir={{many}} env=desk {ONE_ITERATION} run.dir={{out}}"),
        inputs={"many": made("tasks")},
    ),
    "train, cameras": Case(
        "cameras",
        1,
        flowrl(f"train --config-dir={{many}} env=desk policy.path={{many}} {ONE_ITERATION} run.dir={{out}}"),
        inputs={"many": made("cameras")},
    ),
    "train, checkpoint": Case(
        "layers of 65 MB",
        2,
        flowrl(f"train policy.path={{large}} {ONE_ITERATION} train.episodes=4 run.dir={{out}}"),
        inputs={"large": made("checkpoint")},
    ),
    "diff": Case(
        "layers of 65 MB",
        2,
        flowrl("diff a={a} b={b}"),
        ("hashing them once", python(HASH, "{a} {b}")),
        {"a": made("checkpoint"), "b": made("checkpoint") + " again"},  # the same command would be run only once
    ),
    "quantize": Case(
        "layers of 30 MB", 2, flowrl("quantize path={model} dir={out}"), inputs={"model": made("robometer")}
    ),
    "compare": Case(
        "runs",
        1,
        flowrl(
            f"compare \"recipes=['algo=ppo']\" 'shared={ONE_ITERATION} train.episodes=16' seeds={{each}} dir={{out}}"
        ),
    ),
    "check": Case("episodes", 48, flowrl("check episodes={n}")),
    "export": Case("episodes", 20, flowrl("export env=so101_pick eval.episodes={n} eval.videos=0 dir={out}")),
    "robustness": Case("episodes", 2, flowrl("robustness episodes={n} dir={out}")),
    "demos": Case("episodes", 5, flowrl("demos episodes={n} dir={out}")),
    "classifier": Case("episodes", 20, flowrl("classifier episodes={n} test_episodes=10 steps=10 dir={out}")),
    "score": Case(
        "episodes",
        10,
        flowrl("score dataset={episodes} reward=classifier reward.path={judge} cache={out}"),
        inputs={
            "episodes": flowrl("demos episodes={n} aim_error=0.015 seed=7000 dir={out}"),
            "judge": flowrl("classifier episodes=20 test_episodes=10 steps=10 dir={out}"),
        },
    ),
    "match": Case(
        "recordings at 640 x 480",
        5,
        flowrl("match dataset={recordings} task={task} tolerance=0.02 dir={out}"),
        ("decoding them once", python(DECODE, "{recordings}")),
        {
            "recordings": flowrl(f"demos {DESK} episodes={{n}} videos=true seed=8000 dir={{out}}"),
            "task": python(WRITE.replace("{", "{{").replace("}", "}}"), "{out}"),
        },
    ),
    "starter, reading": Case(
        "videos at 640 x 480",
        3,
        flowrl("starter dataset={videos} stride=5 expert_steps=1 dir={out}"),
        ("`LeRobotDataset`", python(READ, "{videos}")),
        VIDEOS,
    ),
    "offline, reading": Case(
        "videos at 640 x 480",
        3,
        flowrl(
            "train algo=offline algo.demonstrations={videos} algo.teach_steps=1 train.iterations=1 "
            "algo.cache={out}_frames run.dir={out}"
        ),
        ("decoding them once", python(DECODE, "{videos}")),
        VIDEOS,
    ),
    "offline, steps": Case(
        "steps of 32 frames",
        50,
        flowrl(
            "train algo=offline algo.demonstrations={images} algo.teach_steps={n} train.iterations=1 "
            "algo.cache={out}_frames run.dir={out}"
        ),
        (
            "`lerobot-train`",
            f"{LEROBOT}-train {STARTER} --policy.push_to_hub=false --dataset.repo_id=local/x "
            "--dataset.root={images} --batch_size=32 --steps={n} --num_workers=1 --output_dir={out}",
        ),
        IMAGES,
    ),
}


def measure(command: str, log: Path) -> Result:
    """The memory is of all its processes, with shared pages counted once."""
    began = time.perf_counter()
    peak = 0
    with log.open("w") as file:
        process = psutil.Popen(shlex.split(command), stdout=file, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(0.5)
    if has_failed(process.returncode, log):
        sys.exit(f"{command}\nThat failed:\n{log.read_text()[-2000:]}")
    return {"seconds": time.perf_counter() - began, "peak_gb": peak / 1e9}


def timed(bench: Bench, case: Case, size: int) -> Result:
    def once(command: str, **values: object) -> tuple[Result, Path]:
        name = f"{zlib.crc32(command.format(out='', **values).encode()):08x}"
        out = bench.folder / name

        def run() -> Result:
            shutil.rmtree(out, ignore_errors=True)
            return measure(command.format(out=shlex.quote(str(out)), **values), out.with_suffix(".log"))

        return bench.remember(name, run), out

    inputs = {name: shlex.quote(str(once(command, n=size)[1])) for name, command in case.inputs.items()}
    each = f"[{','.join(map(str, range(size)))}]"
    row = {"size": size, "flowrl": once(case.ours, n=size, each=each, **inputs)[0]}
    return row | ({"peer": once(case.peer[1], n=size, **inputs)[0]} if case.peer else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: a temporary folder")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--factors", nargs="+", type=int, default=[1, 10], help="times the usual size")
    flags = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(flags.dir or Path(scratch))
        for name in flags.cases:
            case = CASES[name]
            rows = [timed(bench, case, factor * case.usual) for factor in flags.factors]
            results[name] = {"grows": case.grows, "peer": case.peer and case.peer[0], "sizes": rows}
            print(name, json.dumps(rows), flush=True)
    report({"cases": results, "cores": len(psutil.Process().cpu_affinity())} | provenance(), flags.json)


if __name__ == "__main__":
    main()
