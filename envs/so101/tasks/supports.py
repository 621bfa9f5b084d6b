"""Places an object that starts inside or on top of another."""

from typing import TYPE_CHECKING

import mujoco
import numpy as np

from flowrl.base.errors import FlowRLError
from flowrl.envs.so101.tasks.goals import inside_of
from flowrl.envs.so101.tasks.task_file import Start

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

_RISE = 0.0005  # metres, from one try to the next
_OVERLAP = 1e-4  # that still counts as resting
_TRIES = 20  # of places


def rest_on_its_support(env: "SO101Env", name: str, start: Start) -> None:
    """It is raised until it is clear: from the support's top, or from its underside, since a floor may be curved."""
    assert start.support
    mujoco.mj_forward(env.model, env.data)
    layout = env.layout()
    support = layout[inside_of(layout, start.inside) if start.inside else start.support]
    top = float(support.top)
    heights = np.arange(float(support.underside), top, _RISE).tolist() if start.inside else [top]
    for _ in range(_TRIES):
        x, y, yaw = env.np_random.uniform(*np.transpose([start.x, start.y, start.yaw]))
        place = support.middle + np.array([x, y, 0]) @ support.axes
        for height in heights:
            env.put(name, place[:2], yaw + np.arctan2(support.axes[0, 1], support.axes[0, 0]), height)
            if not _overlaps_an_object(env, name):
                return
    raise FlowRLError(f"objects.{name} finds no room in or on {start.support}. Check their sizes, and its `start`.")


def _overlaps_an_object(env: "SO101Env", name: str) -> bool:
    model = env.model
    mujoco.mj_fwdPosition(model, env.data)
    contacts = env.data.contact
    roots = model.body_rootid[model.geom_bodyid[contacts.geom[contacts.dist < -_OVERLAP]]]
    return any(model.body(name).id in pair and model.body("base").id not in pair for pair in roots.tolist())
