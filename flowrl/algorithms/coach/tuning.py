"""The coach's constants. They are no settings, since one set serves every task, but each run's folder records them."""

from dataclasses import asdict, dataclass
from typing import Any

FILE = "coach.json"


@dataclass(frozen=True)
class Network:
    instruction_code: int = 8  # numbers
    modes: int = 2  # of the residual, per joint: a constant and a ramp
    # For a gripper that obeys only the sign. This moves a grasp by a step or two; more would close the hand in mid-air.
    sign_sigma: float = 0.15
    base_width: int = 256
    width: int = 128
    # An input that hardly varied at first may vary later.
    smallest_spread: float = 0.05  # as a share of the typical spread, since units are unknown
    largest_input: float = 6  # standard deviations


@dataclass(frozen=True)
class Cloning:
    batch: int = 128
    lr: float = 2e-3
    success_weight: float = 4  # how often a success's decisions are sampled, against a failure's
    # The policy gives one example for each chunk, and demonstrations one for each step, so they reward more fitting.
    policy_steps: int = 800
    steps_per_decision: int = 3
    demonstration_steps: int = 12_000


@dataclass(frozen=True)
class Update:
    lr: float = 1e-3
    weight_decay: float = 0.5  # of the residual alone
    clip: float = 0.2
    flattening: float = 0.5  # the exponent of the importance weights, which are cut at 1: some bias for less variance
    steps: int = 20  # of the optimiser
    first_critic_steps: int = 40
    minibatch: int = 256
    # GAE's gamma and lambda, over a whole episode, so that they mean the same for any length of chunk.
    gamma: float = 0.7
    gae_lambda: float = 0.008


@dataclass(frozen=True)
class Exploration:
    nominal_sigma: float = 0.06  # in normalised units
    kept_success: float = 0.7  # of that without noise
    sigma_scales: tuple[float, float] = (1 / 4, 4)  # a forgiving task tolerates more, but is then learned more slowly
    sizing_episodes: int = 32
    batch: int = 32  # episodes between updates
    kept_batches: int = 32
    retry_share: float = 0.6  # of a batch
    retries: int = 2  # of one failure in one batch
    whole_batches: int = 2  # with which a new critic begins, since it cannot tell yet what to blame
    sure: float = 0.1  # a retry is abandoned once the critic's value is so near to 0 or 1
    driving_noise: float = 0.5  # of that in practice, so that the policy also sees how to recover


@dataclass(frozen=True)
class Pace:
    behind: float = 0.1  # in success
    far_behind: float = 0.2
    good: float = 0.9  # of a teacher without its noise
    ready: float = 0.85  # with the noise; without it, the teacher then hardly ever fails
    mastery: float = 0.97
    window: int = 3  # rounds or iterations, over which success is averaged to see whether it still rises
    long_window: int = 9
    rise: float = 0.02  # less than this from one window to the next is a plateau
    first_rounds: tuple[int, int] = (12, 40)  # at least, unless the teacher is ready, and at most
    later_rounds: int = 2
    later_rounds_if_weak: int = 6
    polishing_lr_share: float = 0.25
    # Many simulators allow far more time than their tasks need, and a failure would spend it all going nowhere.
    patience: float = 2  # in lengths of a typical success
    enough_successes: int = 5
    most_driven: float = 0.875  # of the episodes
    takes_over_at: float = 0.7  # of the teacher's success


NETWORK = Network()
CLONING = Cloning()
UPDATE = Update()
EXPLORATION = Exploration()
PACE = Pace()


def as_dict() -> dict[str, Any]:
    return {type(group).__name__.lower(): asdict(group) for group in (NETWORK, CLONING, UPDATE, EXPLORATION, PACE)}
