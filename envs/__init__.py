"""Simulated tasks. Importing this package registers their Gymnasium ids; MuJoCo loads when one is made."""

import gymnasium

for _name, _steps in {"SO101Pick": 112, "SO101PickColor": 112, "SO101Place": 176}.items():
    gymnasium.register(f"flowrl/{_name}-v0", f"flowrl.envs.so101.tasks:{_name}", max_episode_steps=_steps)
