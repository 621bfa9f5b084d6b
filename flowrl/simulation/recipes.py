"""For each kind of env: how flowrl makes one, and how `lerobot-eval` makes the same."""

import functools
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium

from flowrl.envs import TASKS, is_task_file
from flowrl.envs.libero.env import LiberoSuite, can_play
from flowrl.envs.libero.install import fetch_scenes
from flowrl.envs.suite import LeRobotSuite
from flowrl.simulation.contract import EnvFactory
from flowrl.simulation.settings import ForeignConfig, GymConfig, LeRobotConfig, SO101Config

_PLUGIN = {"discover_packages_path": "flowrl.envs"}
_make = functools.partial(gymnasium.make, disable_env_checker=True)


@dataclass(frozen=True)
class EnvRecipe:
    make_env: EnvFactory
    lerobot_env: dict[str, Any]  # the ``--env.`` options of `lerobot-eval`
    lerobot_eval: dict[str, Any] = field(default_factory=dict)  # and any ``--eval.`` ones
    finds_opengl: bool = True  # by itself; other people's simulators have to be told
    module: str | None = None  # that has to be imported to make it
    counts_by_task: bool = True  # whether `lerobot-eval` sees its tasks, and plays its count of episodes in each
    prepare: Callable[[], object] = tuple  # to call once, before any worker makes the env


def so101_recipe(config: SO101Config) -> EnvRecipe:
    config = with_absolute_paths(config)
    default = SO101Config()
    names = ("cameras", "units", "camera_poses", "randomize", "meshes", "instruction", "desk", "limits")
    changes = {name: getattr(config, name) for name in names if getattr(config, name) != getattr(default, name)}
    height, width = config.height_and_width
    size = {} if height == width == 64 else {"observation_height": height, "observation_width": width}
    make_env = functools.partial(_make, image_size=[height, width], replays=config.replays, **changes)
    if config.tasks:
        make_env = functools.partial(make_env, "flowrl/SO101Suite-v0", tasks=config.tasks)
        options = {"type": "so101_suite"} | _PLUGIN | {"tasks": config.tasks} | size | changes
        return EnvRecipe(make_env, options, module=next(iter(modules_of(config)), None), counts_by_task=False)
    if not is_task_file(config.task):
        make_env = functools.partial(make_env, f"flowrl/{TASKS[config.task]}")
        return EnvRecipe(make_env, {"type": config.task} | _PLUGIN | size | changes)
    from flowrl.envs.so101.task_file import read_task  # which imports MuJoCo

    steps = read_task(config.task).steps
    make_env = functools.partial(make_env, "flowrl/SO101-v0", task=config.task, max_episode_steps=steps)
    options = {"type": "so101_task"} | _PLUGIN | {"file": config.task} | size | changes
    return EnvRecipe(make_env, options, module=next(iter(modules_of(config)), None))


def modules_of(config: SO101Config) -> list[str]:
    """The user's Python that the task files name."""
    from flowrl.envs.so101.task_file import read_task  # which imports MuJoCo

    files = filter(is_task_file, config.all_tasks)
    return [name.partition(":")[0] for file in files for _, name in read_task(file).python if name]


def with_absolute_paths(config: SO101Config) -> SO101Config:
    def absolute(path: Any) -> Any:
        return path and str(Path(path).expanduser().resolve())

    desk = {key: absolute(value) if key in ("table", "backdrop") else value for key, value in config.desk.items()}
    if isinstance(desk.get("backgrounds"), dict):
        desk["backgrounds"] = {camera: absolute(photo) for camera, photo in desk["backgrounds"].items()}
    task, *tasks = (absolute(task) if is_task_file(task) else task for task in (config.task, *config.tasks))
    return replace(
        config, task=task, tasks=tasks, meshes=absolute(config.meshes), desk=desk, replays=absolute(config.replays)
    )


def gym_recipe(config: GymConfig) -> EnvRecipe:
    names = ("kwargs", "cameras", "state", "success", "max_steps")
    mapping = {"gym_id": config.id} | {name: getattr(config, name) for name in names} | _drawing(config)
    mapping |= {"success_at_end": True} if config.success_at_end else {}
    unseen = {"instruction": config.instruction, "privileged": config.privileged}
    make_env = functools.partial(_make, "flowrl/Mapped-v0", **unseen, **mapping)
    if registration := _by_the_script(config.id):
        make_env = functools.partial(_registered, registration, make_env)
    options = {"type": "flowrl_gym"} | _PLUGIN | {"mapping": mapping, "instruction": config.instruction}
    *module, _ = re.split("[:/]", config.id, maxsplit=1)
    return EnvRecipe(make_env, options, finds_opengl=False, module=next(iter(module), None))


def _by_the_script(name: str) -> Any:
    """The registration of an env that a worker could not find by its name, since it does not run the user's script."""
    registration = gymnasium.registry.get(name)
    if registration is None or (registration.namespace or "") in sys.modules:
        return None
    maker = registration.entry_point
    is_in_the_script = isinstance(maker, str) and maker.startswith("__main__:")
    return replace(registration, entry_point=pkgutil.resolve_name(str(maker))) if is_in_the_script else registration


def _registered(registration: Any, make_env: EnvFactory) -> gymnasium.Env:
    gymnasium.registry.setdefault(registration.id, registration)
    return make_env()


def lerobot_recipe(config: LeRobotConfig) -> EnvRecipe:
    return _libero_recipe(config) if config.type == "libero" else _suite_recipe(config)


def _libero_recipe(config: LeRobotConfig) -> EnvRecipe:
    recipe = replace(_suite_recipe(config), prepare=fetch_scenes)
    if config.privileged is not None or config.package or not can_play(config.options):
        return recipe
    mapping: dict[str, Any] = {"options": config.options} | _drawing(config)
    recipe = replace(recipe, make_env=functools.partial(LiberoSuite, max_steps=config.max_steps, **mapping))
    if not _drawing(config):
        return recipe
    mapping["stored_starts"] = config.options.get("init_states", True)
    return replace(recipe, lerobot_env={"type": "flowrl_libero"} | _PLUGIN | {"mapping": mapping})


def _suite_recipe(config: LeRobotConfig) -> EnvRecipe:
    mapping: dict[str, Any] = {"kind": config.type, "options": config.options, "package": config.package}
    mapping |= _drawing(config)
    make_env = functools.partial(LeRobotSuite, max_steps=config.max_steps, privileged=config.privileged, **mapping)
    limit = {"max_episode_steps": config.max_steps}
    if _drawing(config):  # then flowrl has to render for lerobot-eval too
        options: dict[str, Any] = {"type": "flowrl_lerobot"} | _PLUGIN | {"mapping": mapping}
        return EnvRecipe(make_env, options, limit, finds_opengl=False, module=config.package, counts_by_task=False)
    plugin = (
        _PLUGIN
        if config.type in (*TASKS, "so101_task", "so101_suite", "flowrl_gym")
        else {"discover_packages_path": config.package}
    )
    options = {"type": config.type} | plugin | config.options
    return EnvRecipe(make_env, options, limit, finds_opengl=False, module=config.package)


def _drawing(config: ForeignConfig) -> dict[str, Any]:
    if config.look == "stock" and config.image_size is None:
        return {}
    return {"look": config.look, "image_size": config.image_size}
