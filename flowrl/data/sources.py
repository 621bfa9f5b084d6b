"""Demonstrations that carry simulator state, for the coach: from a dataset that has it, or from an env's plug-in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from lerobot.utils.constants import ACTION, OBS_ENV_STATE, OBS_STATE

from flowrl.base.errors import require
from flowrl.data.agreement import compare_with_env, possible_units, profile_of
from flowrl.data.dataset import Dataset
from flowrl.data.episodes import check_episodes, check_positions
from flowrl.data.recordings import open_dataset, plain_joint_names, read_trajectories
from flowrl.data.trajectory import Trajectory
from flowrl.simulation.contract import EnvSpec


@dataclass(frozen=True)
class ReplayedAttempt:
    trajectory: Trajectory  # its pictured steps have the simulator's state too
    succeeds: bool | None  # in the simulator. None if its frames do not show where the objects began.


class Source(Protocol):
    is_simulated: bool  # whether `demonstrations` plays episodes
    remedy: str  # for when none of them succeeds

    def demonstrations(self, tries: int) -> Iterator[Trajectory]: ...

    def recordings(self, cameras: Mapping[str, tuple[int, ...]], share: slice) -> Iterator[Trajectory]:
        """This `share` of its real episodes, if it has any. Each pictured step has the simulator's state too."""

    def dataset(self) -> Dataset | None:
        """Which those are read from."""

    def attempts(self, dataset: Dataset, cameras: Mapping[str, tuple[int, ...]]) -> Iterator[ReplayedAttempt]:
        """Only a source with a `dataset` is asked for these."""


class DatasetSource:
    """A dataset that was recorded in the env itself, so its frames show nothing that the env does not."""

    is_simulated = False
    remedy = "Name a dataset with successes in algo.demonstrations."

    def __init__(self, name: str, spec: EnvSpec) -> None:
        dataset = open_dataset(name, "algo.demonstrations")
        require(
            OBS_ENV_STATE in dataset.features,
            f"algo.demonstrations={name} has no {OBS_ENV_STATE}. Record it with flowrl.demos and simulator_state=true "
            "or, for recordings of a real arm, fit a twin with flowrl.match.",
        )
        joints = plain_joint_names(spec.joint_names)
        self._trajectories = logs = [
            replace(each, instructions=[said or spec.instruction for said in each.instructions])
            for each in read_trajectories(dataset, joints=joints)
        ]
        theirs = [dataset.features[key]["shape"][0] for key in (OBS_STATE, OBS_ENV_STATE, ACTION)]
        ours = [len(spec.first_state), spec.privileged_size, len(spec.action_low)]
        require(
            theirs == ours,
            f"algo.demonstrations has a state, a simulator state and an action of {theirs} numbers, and the env of "
            f"{ours}. Record it in this env, with the same settings.",
        )
        check_episodes(dataset.title, logs)
        if spec.units:
            require(
                spec.units.name in possible_units(logs),
                f"{dataset.title} is not in the env's units, {spec.units.name}. Record it with the same env.units.",
            )
            check_positions(dataset.title, logs, spec.units)
        compare_with_env(dataset.title, replace(profile_of(dataset, logs, joints), image_sizes=()), spec)

    def demonstrations(self, tries: int) -> Iterator[Trajectory]:
        return iter(self._trajectories)

    def recordings(self, cameras: Mapping[str, tuple[int, ...]], share: slice) -> Iterator[Trajectory]:
        return iter(())

    def dataset(self) -> None:
        return None

    def attempts(self, dataset: Dataset, cameras: Mapping[str, tuple[int, ...]]) -> Iterator[ReplayedAttempt]:
        return iter(())
