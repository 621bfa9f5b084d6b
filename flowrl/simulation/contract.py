"""What flowrl asks of a batch of simulated episodes, and what comes back. Workers import this, so it avoids torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import gymnasium
import numpy as np

from flowrl.simulation.units import JointUnits
from flowrl.simulation.values import SUCCESS_KEYS

EnvFactory = Callable[[], gymnasium.Env]
Guard = Callable[[np.ndarray], np.ndarray]
"""From chunks of actions (B, N, A) to the nearest that keep within an env's limits."""
STATE = "observation.state"
FILM_FPS = 10
_PAUSES = 2  # an episode takes up to so many times as long on an arm, which waits for each chunk


@dataclass(frozen=True)
class EnvSpec:
    cameras: dict[str, tuple[int, ...]]  # lerobot key: (height, width, 3)
    first_state: np.ndarray
    action_low: np.ndarray
    action_high: np.ndarray
    max_steps: int
    fps: float
    instruction: str
    has_potential: bool
    info_keys: tuple[str, ...]
    renderer: str | None  # the GL driver, where the env renders with OpenGL
    render_seconds: float | None  # per camera image, where rendering can be turned off
    privileged_size: int = 0  # how many numbers of simulator state the env offers
    task_count: int = 1
    warnings: tuple[str, ...] = ()  # habits of the env that make results mislead
    step_seconds: float = 0.0  # with its rendering, where that cannot be turned off
    skips_rendering: bool = True  # where the env has a way to; if not, that way changes what the policy sees
    instructions: tuple[str, ...] = ()  # all that its episodes may have, where it says
    joint_names: tuple[str, ...] = ()
    units: JointUnits | None = None  # of a servo arm's joints, whose actions are then positions
    task_names: tuple[str, ...] = ()  # in a suite
    sign_actions: tuple[int, ...] = ()  # the dimensions of an action of which only the sign counts
    max_relative_target: list[float] | None = None  # lerobot's cap on each action, if the env applies it
    guard: Guard | None = None
    can_hold: bool = False  # whether its episodes can go on after their end, with a `Strain`

    def task_of(self, seed: int) -> int:
        return seed % self.task_count

    @property
    def duration(self) -> int:
        """The steps for which a real arm is let run. It takes them all, if it never has to wait for a chunk."""
        return _PAUSES * self.max_steps

    @property
    def knows_success(self) -> bool:
        return any(key in self.info_keys for key in SUCCESS_KEYS)


@dataclass(frozen=True)
class Strain:
    """The most that an arm has kept up for a tenth of a second."""

    table_force: float = 0.0  # newtons
    joint_speed: float = 0.0  # degrees a second
    broke_a_limit: bool = False


@dataclass(frozen=True)
class Snapshot:
    """An episode, saved before one of its decisions. Only the kind of simulation that made it can read its `state`."""

    step: int
    state: Any


@dataclass(frozen=True)
class Reset:
    seed: int
    film: bool = False
    observes_the_end: bool = False  # also render the cameras when the episode is over
    play_on: bool = False  # success does not end the episode
    hold: int = 0  # steps for which the episode goes on after its success
    duration: int = 0  # steps for which it goes on without a success, past any failure or time limit, as on a real arm
    blind: bool = False  # the images are not needed, so nothing is rendered
    dense: bool = False  # the env's own rewards count, so success must not forfeit those that would follow
    steps: int | None = None  # a time limit below the env's own
    task_steps: Mapping[str, int] = field(default_factory=dict)  # the same for particular tasks, in place of `steps`
    saves: bool = False  # each report has a snapshot, if the simulation can make one
    snapshot: Snapshot | None = None  # of this seed's episode, from which to go on


Command = Reset | np.ndarray  # or a chunk of actions, (N, A)


@dataclass
class Report:
    """What came of a command. The camera images are in the slot's shared buffers."""

    steps: int = 0  # without those after the success, in an episode that holds
    reward: float = 0.0
    done: bool = False
    success: bool = False  # at any step so far
    goal_met: bool = False  # at the last step
    fault: str | None = None  # the episode is unusable, for this reason
    state: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    privileged: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    potential: float = 0.0
    instruction: str = ""
    task: str = ""
    time_limit: int | None = None  # of this episode, if the simulation knows better than its spec
    film: list[np.ndarray] = field(default_factory=list)
    snapshot: Snapshot | None = None
    strain: Strain | None = None
    keeping_action: np.ndarray | None = None  # after the chunk that succeeds, in an episode that holds: where to stay
    physics_seconds: float = 0.0
    render_seconds: float = 0.0


class Simulation(Protocol):
    """Slots, each of which plays one episode at a time. `EnvPool` has Gymnasium envs, and a plug-in may add its own."""

    spec: EnvSpec
    slots: int
    images: dict[str, np.ndarray]  # per camera, (slots, height, width, 3): what each slot saw at its last report
    restarts: int  # of workers that failed

    def send(self, commands: Mapping[int, Command]) -> None:
        """Give these slots work, and return at once."""

    def receive(self) -> dict[int, Report]:
        """The reports for the oldest unanswered `send`."""

    def workers_ram_gb(self) -> float: ...
