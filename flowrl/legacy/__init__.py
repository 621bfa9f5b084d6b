"""Keeps the import paths of earlier releases alive. Nothing else in flowrl uses them."""

import functools
import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_OLD = "legacy.release_0_1"
_SECOND = "legacy.release_0_2"
_GRADIENT = "algorithms.policy_gradient"
# Each old module of flowrl, and those in which its names are looked up, in order.
_HOMES: dict[str, str] = {
    **{name: f"base.{name}" for name in ("distributed", "errors", "files", "seeds")},
    **{f"adapters.{name}": f"adapters.smolvla.{name}" for name in ("attention", "layers", "linear")},
    **{f"algorithms.{name}": f"{_GRADIENT}.{name}" for name in ("advantages", "losses", "objective")},
    **{f"rewards.{name}": f"rewards.models.{name}" for name in ("classifier", "classifier_training", "loading")},
    **{f"rewards.{name}": f"rewards.models.{name}" for name in ("robometer", "topreward")},
    **{f"rollout.{name}": f"simulation.{name} simulation.contract" for name in ("pool", "simulator", "worker")},
    **{name: f"{_OLD} reports.{name}" for name in ("comparison", "model_card", "video")},
    **dict.fromkeys(("events", "monitor", "rollout.store", "envs.so101.tasks", "envs.lerobot_configs"), _OLD),
    "adapters.smolvla": "adapters.smolvla.adapter",
    "adapters.smolvla_fused": "adapters.smolvla.fused",
    "algorithms.config": f"{_OLD} {_GRADIENT}.settings {_GRADIENT}.advantages",
    "algorithms.learner": _OLD,
    "algorithms.muon": "algorithms.optimisers.muon",
    "assembly": _OLD,
    "calibration": f"{_OLD} algorithms.calibration",
    "cli": "config.cli",
    "config": "config.schema",
    "critic": f"{_GRADIENT}.critic",
    "demonstrations": "data.demonstrations",
    "env_config": f"{_OLD} simulation.settings",
    "envs.so101.expert": "envs.so101.kinematics",
    "envs.so101.scene": "envs.so101.cameras",
    "evaluation": f"{_OLD} evaluation.scoring",
    "hardware": f"{_OLD} base.devices base.memory base.threads",
    "noise": f"{_OLD} policy.noise.base policy.noise.sde",
    "policy": "policy.flow",
    "preflight": "training.preflight reports.check",
    "rates": f"{_OLD} base.rates",
    "rewards.cache": "rewards.datasets.cache",
    "rewards.config": f"{_OLD} rewards.settings",
    "rewards.dataset": "rewards.datasets.episodes",
    "rewards.env": f"{_OLD} rewards.returns",
    "rewards.judge": f"{_OLD} rewards.verdicts",
    "rewards.separation": f"{_OLD} evaluation.separation",
    "rollout.collector": f"{_OLD} rollout.player",
    "run_folder": "training.run_folder training.settings",
    "trainer": f"{_OLD} training.progress",
    # Those of the second release:
    **dict.fromkeys(("algorithms.coaching", "algorithms.teaching"), ""),
    **dict.fromkeys(("algorithms.coaching.actor", "algorithms.coaching.network"), _SECOND),
    "algorithms.teaching.frames": "rollout.buffer",
    "algorithms.teaching.label_loss": "algorithms.distillation.label_loss",
    "algorithms.coach": "algorithms.coach.algorithm",
    "algorithms.coaching.practice": "algorithms.coach.practice",
    "algorithms.teaching.replay": f"{_SECOND} algorithms.distillation.dataset",
    "algorithms.teaching.teacher": _SECOND,
    "envs.so101.things": "envs.so101.extents",
    "config.build": "config.identity",
    "base.products": _SECOND,
    "evaluation.rates": "base.rates",
    "rollout.graphs": f"{_OLD} policy.graphs",
    "starter.cloning": "legacy.cloning",
    "starter.workshop": "legacy.cloning starter.cache",
    "training.examiner": _SECOND,
    "checkpoints.dataset": "data.checkpoint_info",
    "rollout.recordings": _SECOND,
    "simulation.demonstrations": "data.demonstrations",
}


def _look_up(module: ModuleType, name: str) -> Any:
    folders = vars(module).get("__path__")  # a package's submodules are not to be looked up
    if not name.startswith("_") and not (folders and PathFinder.find_spec(name, folders)):
        for home in _HOMES[module.__name__.removeprefix("flowrl.")].split():
            if name in (names := vars(importlib.import_module(f"flowrl.{home}"))):
                message = (
                    f"{module.__name__}.{name} has moved. It keeps working, but flowrl.api is the stable interface."
                )
                warnings.warn(message, DeprecationWarning, stacklevel=2)
                return names[name]
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


class _Loader(SourceFileLoader):
    """Runs the module, if it still exists, and has it look up the names that it lacks."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = functools.partial(_look_up, module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("flowrl.") or name.removeprefix("flowrl.") not in _HOMES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        if not spec.origin and any(f"flowrl.{old}".startswith(f"{name}.") for old in _HOMES):
            spec.submodule_search_locations = []
        spec.loader = _Loader(name, spec.origin or "")
        return spec


sys.meta_path.insert(0, _Finder())
