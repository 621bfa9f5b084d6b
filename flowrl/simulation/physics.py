"""Finds MuJoCo inside someone else's env, and reads where everything is."""

import sys
from typing import Any

import gymnasium
import numpy as np

from flowrl.simulation.wrappers import inner_envs

_NEAR = 0.03  # metres: a second copy of each offset resolves this range, where grasps are won and lost
_MAX_PAIRED = 10  # things; with more, only their offsets from the hand are given


def find_mujoco(env: gymnasium.Env) -> tuple[Any, Any] | None:
    """Its MjModel and MjData, where Gymnasium's envs, dm_control and robosuite keep them."""
    if (mujoco := sys.modules.get("mujoco")) is None:
        return None
    for inner in inner_envs(env):
        for holder in (inner, getattr(inner, "physics", None), getattr(inner, "sim", None)):
            model, data = (_bare(holder, name) for name in ("model", "data"))
            if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData):
                return model, data
    return None


def _bare(holder: Any, name: str) -> Any:
    found = getattr(holder, name, getattr(holder, f"_{name}", None))
    return getattr(found, "ptr", getattr(found, f"_{name}", found))


class Physics:
    """A robot is a kinematic tree with an actuator. Its hand is the middle of its outermost sites, or bodies."""

    def __init__(self, model: Any, data: Any) -> None:
        import mujoco

        self.model = model
        self._data = data
        self._scratch = mujoco.MjData(model)
        self._mujoco = mujoco
        roots = np.unique(model.body_rootid[_driven_bodies(model)])
        self.is_robot = np.isin(model.body_rootid, roots)  # for each body
        depth = np.zeros(model.nbody, int)  # in joints
        for body in range(1, model.nbody):
            depth[body] = depth[model.body_parentid[body]] + model.body_jntnum[body]
        # Points are numbered with the bodies first, and then the sites.
        owners = np.concatenate([np.arange(model.nbody), model.site_bodyid])
        is_site = np.arange(len(owners)) >= model.nbody
        self._hands = []
        for root in roots:
            moving = (model.body_rootid[owners] == root) & (depth[owners] > 0)
            candidates = moving & is_site if (moving & is_site).any() else moving
            self._hands.append(np.flatnonzero(candidates & (depth[owners] == depth[owners][candidates].max())))

        welds = model.eq_type == mujoco.mjtEq.mjEQ_WELD
        is_mocap = model.body_mocapid >= 0
        leads_robot = is_mocap & np.isin(np.arange(model.nbody), [model.eq_obj1id[welds], model.eq_obj2id[welds]])
        outside = ~(self.is_robot | leads_robot)[owners]
        self._things = np.flatnonzero(outside & (is_site | (is_mocap | (model.body_jntnum > 0))[owners]))
        self._fixtures = np.flatnonzero(outside & ~is_site & (model.body_parentid == 0)[owners])
        self._pairs = np.triu_indices(len(self._things) if len(self._things) <= _MAX_PAIRED else 0, 1)

    def posed(self) -> Any:
        """An MjData with the present poses. The env's own may be stale after a reset, and is not ours to change."""
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            getattr(self._scratch, name)[:] = getattr(self._data, name)
        self._mujoco.mj_kinematics(self.model, self._scratch)
        return self._scratch

    def state(self) -> np.ndarray:
        """Joints; the places of hands, objects, goals and fixtures; and their offsets from each other.

        Velocities and commands are left out. A policy cannot see them, so it could not follow a coach that used them.
        """
        data = self.posed()
        points = np.vstack([data.xpos, data.site_xpos])
        hands = [points[hand].mean(0) for hand in self._hands]
        things = points[self._things]
        offsets = np.vstack([*(things - hand for hand in hands), things[self._pairs[0]] - things[self._pairs[1]]])
        parts = [data.qpos, *hands, things, points[self._fixtures], offsets, _NEAR * np.tanh(offsets / _NEAR)]
        return np.concatenate([part.ravel() for part in parts], dtype=np.float32)


def _driven_bodies(model: Any) -> np.ndarray:
    import mujoco

    targets = model.actuator_trnid[:, 0]
    kinds = model.actuator_trntype
    joints = list(targets[kinds == mujoco.mjtTrn.mjTRN_JOINT])
    first_wraps = model.tendon_adr[targets[kinds == mujoco.mjtTrn.mjTRN_TENDON]]
    joints += [model.wrap_objid[wrap] for wrap in first_wraps if model.wrap_type[wrap] == mujoco.mjtWrap.mjWRAP_JOINT]
    return model.jnt_bodyid[np.array(joints, int)]
