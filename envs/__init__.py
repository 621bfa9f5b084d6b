"""Simulated tasks. Importing this package registers their Gymnasium ids; MuJoCo loads when one is made."""

from pathlib import Path

import gymnasium
import yaml
from gymnasium.envs.registration import WrapperSpec


class ShowInstruction(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """lerobot reads the prompt from the outermost wrapper, and Gymnasium's wrappers do not pass attributes on."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.Wrapper.__init__(self, env)

    @property
    def task_description(self) -> str:
        return self.env.get_wrapper_attr("task_description")


_SHOWN = (WrapperSpec("ShowInstruction", "flowrl.envs:ShowInstruction", {}),)
_ARM = "flowrl.envs.so101.env:SO101Env"
_TASK_FILES = Path(__file__).parent / "so101/task_files"
DISCOVERY = {"discover_packages_path": "flowrl.envs"}
"""The option with which lerobot finds the types in `lerobot_configs.py`."""
TASKS: dict[str, str] = {}
"""The SO-101 tasks' Gymnasium names, by their names in flowrl's `env=` and lerobot's `--env.type=`."""


def is_task_file(task: str) -> bool:
    return task.lower().endswith((".yaml", ".yml"))


def file_of_task(task: str) -> Path:
    """`task` is a file already, or the name of an included one."""
    return Path(task) if is_task_file(task) else _TASK_FILES / f"{task.removeprefix('so101_')}.yaml"


def name_of_task(task: str) -> str:
    return Path(task).stem if is_task_file(task) else task


for _file in sorted(_TASK_FILES.glob("*.yaml")):
    TASKS[f"so101_{_file.stem}"] = _name = f"SO101{_file.stem.title().replace('_', '')}-v0"
    _steps = yaml.safe_load(_file.read_bytes())["steps"]
    gymnasium.register(
        f"flowrl/{_name}", _ARM, kwargs={"task": str(_file)}, max_episode_steps=_steps, additional_wrappers=_SHOWN
    )
gymnasium.register("flowrl/SO101-v0", _ARM, additional_wrappers=_SHOWN)  # for a user's `task`
gymnasium.register("flowrl/SO101Suite-v0", "flowrl.envs.so101.suite:SO101Suite", additional_wrappers=_SHOWN)
gymnasium.register("flowrl/Libero-v0", "flowrl.envs.libero.env:LiberoSuite", additional_wrappers=_SHOWN)
gymnasium.register("flowrl/Mapped-v0", "flowrl.envs.gym.env:MappedEnv", additional_wrappers=_SHOWN)
gymnasium.register("flowrl/Suite-v0", "flowrl.envs.lerobot.env:LeRobotSuite", additional_wrappers=_SHOWN)
