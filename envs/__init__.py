"""Simulated tasks. Importing this package registers their Gymnasium ids; MuJoCo loads when one is made."""

import gymnasium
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
for _name, _steps in {"SO101Pick": 112, "SO101PickColor": 112, "SO101Place": 176}.items():
    gymnasium.register(
        f"flowrl/{_name}-v0", f"flowrl.envs.so101.tasks:{_name}", max_episode_steps=_steps, additional_wrappers=_SHOWN
    )
gymnasium.register("flowrl/Mapped-v0", "flowrl.envs.mapped:MappedEnv", additional_wrappers=_SHOWN)
