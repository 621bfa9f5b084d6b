"""The plug-in of the SO-101 envs."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import yaml

from flowrl.base.files import digest, write_atomically
from flowrl.envs import DISCOVERY, TASKS, is_task_file, name_of_task
from flowrl.envs.so101.batch import batch_for
from flowrl.envs.so101.settings import OUTLINE, SO101Config
from flowrl.envs.so101.tasks.task_file import read_task
from flowrl.simulation import assets
from flowrl.simulation.contract import EnvFactory, EnvSpec, Simulation
from flowrl.simulation.plugin import EnvPlugin, FileChange, LeRobotArgs
from flowrl.simulation.settings import height_and_width

if TYPE_CHECKING:
    from flowrl.data.sources import Source

_OPTIONS = ("cameras", "units", "camera_poses", "randomize", "meshes", "instruction", "desk")
_TASK = "task"  # a file's role; in a suite, a number follows


class SO101Plugin(EnvPlugin[SO101Config]):
    def make(self) -> gymnasium.Env:
        config = self.config
        options = self._options()
        options |= {"image_size": self._size(), "replays": config.replays, "disable_env_checker": True}
        if config.tasks:
            return gymnasium.make("flowrl/SO101Suite-v0", tasks=config.tasks, **options)
        if is_task_file(config.task):
            return gymnasium.make("flowrl/SO101-v0", read_task(config.task).steps, task=config.task, **options)
        return gymnasium.make(f"flowrl/{TASKS[config.task]}", **options)

    def lerobot_args(self) -> LeRobotArgs:
        config = self.config
        options: dict[str, Any] = {"type": config.task} | DISCOVERY
        if config.tasks:
            options |= {"type": "so101_suite", "tasks": config.tasks}
        elif is_task_file(config.task):
            options |= {"type": "so101_task", "file": config.task}
        height, width = self._size()
        if (height, width) != (64, 64):
            options |= {"observation_height": height, "observation_width": width}
        return LeRobotArgs(options | self._options(), finds_opengl=True, counts_by_task=False)

    def name(self) -> str:
        return "so101_suite" if self.config.tasks else name_of_task(self.config.task)

    def at_size(self, size: Callable[[], list[int]]) -> SO101Config:
        return replace(self.config, image_size=self.config.image_size or size())

    def with_files(self, change: FileChange) -> SO101Config:
        config = self.config

        def changed(role: str, path: str | None) -> Any:
            return path and change(role, Path(path).expanduser())

        desk = {key: changed(key, each) if key in ("table", "backdrop") else each for key, each in config.desk.items()}
        if photos := desk.get("backgrounds"):
            desk["backgrounds"] = {camera: changed(f"background {camera}", photo) for camera, photo in photos.items()}
        return replace(
            config,
            task=changed(_TASK, config.task) if is_task_file(config.task) else config.task,
            tasks=[
                changed(f"{_TASK} {n}", task) if is_task_file(task) else task for n, task in enumerate(config.tasks)
            ],
            meshes=OUTLINE if config.meshes == OUTLINE else changed("meshes", config.meshes),
            replays=changed("replays", config.replays),
            desk=desk,
        )

    def fingerprint(self, role: str, file: Path) -> str:
        if role.startswith(_TASK):  # it ends as a task file's name does; in a suite, that is the task's name
            content = digest(json.dumps(_task_with(file, lambda _, model: assets.fingerprint(model))))
            return f"{content}.yaml" if role == _TASK else f"{content}/{file.name}"
        if role == "replays":  # it also names its dataset, which may move
            return digest(json.dumps(json.loads(file.read_bytes())["episodes"]))
        return super().fingerprint(role, file)

    def copy(self, role: str, file: Path, folder: Path) -> Path:
        if not role.startswith(_TASK):
            return super().copy(role, file, folder)
        folder.mkdir(parents=True, exist_ok=True)
        task = _task_with(file, lambda name, model: assets.copy(model, folder / name).relative_to(folder).as_posix())
        write_atomically(folder / file.name, yaml.safe_dump(task, sort_keys=False, allow_unicode=True))
        return folder / file.name

    def modules(self) -> list[str]:
        files = filter(is_task_file, self.config.all_tasks)
        return [name.partition(":")[0] for file in files for _, name in read_task(file).python if name]

    def fast_simulation(self, make_env: EnvFactory, spec: EnvSpec, task: int | None, threads: int) -> Simulation | None:
        return batch_for(make_env(), spec, task, threads)

    def demonstrations(self) -> "Source | None":
        from flowrl.envs.so101.twin.source import ReplaySource  # which imports torch

        exact = SO101Plugin(replace(self.config, randomize={}, limits={}))
        return ReplaySource(self.config, self.make, exact.make) if self.config.replays else None

    def _size(self) -> list[int]:
        return height_and_width(self.config.image_size or 64)

    def _options(self) -> dict[str, Any]:
        """Those that are not at the env's own default."""
        default = vars(SO101Config())
        options = {name: value for name in _OPTIONS if (value := getattr(self.config, name)) != default[name]}
        limits = {name: value for name, value in self.config.limits.items() if value is not None}
        return options | ({"limits": limits} if limits else {})


def _task_with(file: Path, change: FileChange) -> dict[str, Any]:
    task = read_task(file).model_dump(mode="json", exclude_unset=True)
    for number, thing in enumerate(task["objects"].values()):
        for kind in thing.keys() & {"mesh", "mjcf"}:
            thing[kind] = thing[kind] and change(f"object_{number}", Path(thing[kind]))
    return task
