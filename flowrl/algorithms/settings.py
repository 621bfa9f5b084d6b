"""The `algo` and `demos` settings."""

from dataclasses import dataclass, field
from typing import Annotated

from flowrl.base.errors import require
from flowrl.base.settings import Count, Episodes, Mark, OneOf, Share, Weight, within
from flowrl.simulation.units import UNITS

KLTarget = Annotated[float | None, within(1e-9, 1e6)]
Advantage = Annotated[float, within(0, 10)]


@dataclass
class AlgoConfig:
    """The base of every algorithm's settings."""

    def episodes_per_start(self) -> int:
        return 1


@dataclass
class OnlineConfig(AlgoConfig):
    bf16: bool = False
    """Compute SmolVLA's expert in bf16, where the hardware is faster that way."""


@dataclass
class PolicyGradientConfig(OnlineConfig):
    lr: Share = 4e-4
    """For a narrow expert; a wide one gets less. With a KL target, this is only where it starts."""
    kl_target: KLTarget = 0.025
    """How far an iteration moves the policy, per element. Unset, lr stays as it is."""
    kl_limit: Annotated[float, within(1e-9, 1e6)] = 0.15
    """An update that gets this far is stopped and pulled back."""
    optimizer: Annotated[str, OneOf(("adam", "muon"))] = "muon"
    """For the expert's matrices. The other weights always get Adam."""
    schedule: Annotated[str, OneOf(("constant", "linear", "cosine"))] = "linear"
    """Of the step size over the run. The KL target follows its square."""
    noise_lr: Share = 3e-3
    """The learning rate of the sigmas."""
    min_advantage: Advantage = 0.3
    """Decisions whose standardised advantage is smaller are not replayed."""
    epochs: Annotated[int, within(1, 1000)] = 2
    """Passes over each rollout."""
    minibatch: Annotated[int, within(1, 10_000_000)] = 128
    """Decisions per optimiser step, over all ranks."""
    ratio: Annotated[str, OneOf(("element", "step", "chunk"))] = "element"
    """What one clipped ratio covers. The clip does not carry over between the three."""
    clip: Annotated[float, within(1e-6, 1)] = 0.2
    """PPO's clip range."""
    max_grad_norm: Annotated[float, within(1e-9, 1e9)] = 1.0
    """A longer gradient is shortened to this."""
    anchor: Annotated[float, within(0, 1e6)] = 0.0
    """The weight of the KL to the starting policy."""
    shape_anchor: Annotated[float, within(0, 1e6)] = 0.2
    """The same for the modes that smooth noise leaves unexplored. It keeps the motion smooth."""
    self_imitation: Weight = 0.0
    """The weight of cloning the chunks that did better than expected. To do without, use preset=plain."""
    keep_iterations: Count = 8
    """Self-imitation and PPO's critic learn from the decisions of so many iterations."""
    hold_weight: Weight = 4.0
    """The weight of learning to hold still after a success, on an arm."""
    gamma: Share = 0.97
    """The discount per decision."""
    group_size: Annotated[int, within(1, 10_000)] = 1
    """Episodes that share an initial state and the flow's initial noise."""

    def __post_init__(self) -> None:
        require(
            (self.kl_target or 0) <= self.kl_limit,
            f"algo.kl_target={self.kl_target} is impossible. Choose a value up to algo.kl_limit={self.kl_limit}.",
        )

    def episodes_per_start(self) -> int:
        return self.group_size


@dataclass
class PPOConfig(PolicyGradientConfig):
    gae_lambda: Share = 0.5
    """GAE's lambda."""
    privileged: bool = True
    """The critic also reads simulator state, where the env offers it. The policy never does."""
    critic_lr: Share = 1e-3
    """The critic's learning rate."""
    critic_width: Annotated[int, within(1, 8192)] = 128
    """Of its two hidden layers."""
    critic_epochs: Annotated[int, within(1, 1000)] = 16
    """Its samples in an iteration, as a multiple of the rollout's decisions."""
    critic_warmup: Annotated[int, within(0, 1_000_000)] = 0
    """Iterations in which only the critic learns."""


@dataclass
class GRPOConfig(PolicyGradientConfig):
    group_size: Annotated[int, within(2, 10_000)] = 8
    gamma: Share = 1.0
    min_advantage: Advantage = 0.0


@dataclass
class DistillationConfig(OnlineConfig):
    teach_steps: Count = 100
    """Steps of distillation per iteration. The last iteration takes four times as many."""
    teach_batch: Annotated[int, within(1, 65_536)] = 32
    """Observations per step, over all ranks."""
    teach_lr: Annotated[float, within(0, 0.1)] = 3e-3
    """For a narrow expert; a wide one gets less. It falls to 0 within each iteration."""
    train_backbone: bool = False
    """Train the backbone too, on the same labels."""
    lora_rank: Annotated[int, within(0, 1024)] = 0
    """Above 0, train the backbone with LoRA, which takes less memory. Checkpoints stay plain."""
    lora_layers: Annotated[int | None, within(0, 1000)] = None
    """LoRA covers only so many of the vision encoder's last layers, which is faster. Unset, it covers all."""
    backbone_lr_share: Annotated[float, within(0, 10)] = 0.3
    """The backbone's learning rate, as a share of the expert's."""
    keep_iterations: Count = 32
    """Older observations are dropped, which bounds the disk space."""
    whole_chunk: bool = True
    """Also teach the positions after the executed ones, which real-time chunking plays."""


@dataclass
class CoachConfig(DistillationConfig):
    practice_rounds: Annotated[int | None, within(0, 10_000)] = None
    """In each iteration. Unset, the teacher first practises until it stops improving, and then a little."""
    practice_episodes: Annotated[int, within(2, 100_000)] = 128
    """Episodes in each round of practice, over all ranks."""
    practice_noise: Annotated[float | None, within(1e-4, 10)] = None
    """In normalised units. Unset, it is what the teacher tolerates."""
    demonstrations: Annotated[str | None, Mark.PATH] = None
    """A dataset with simulator state, to clone the teacher from. A twin has its own."""
    replay_episodes: Episodes = 500
    """In a twin: to how many initial states the recordings are bent, for cloning the teacher."""
    recordings_share: Annotated[float, within(0, 0.9)] = 0.2
    """In a twin: the share of each batch that is recorded frames, with the teacher's labels."""
    attempts: Annotated[list[str], Mark.PATH] = field(default_factory=list)
    """In a twin: datasets of the policy's attempts on the arm, as [a,b]. They join the recorded frames."""


@dataclass
class ImitateConfig(DistillationConfig):
    failure_weight: Share = 0.0
    """How often a failure's decisions are sampled, against a success's."""
    recency: Annotated[float, within(0.01, 1)] = 0.9
    """The same for each iteration, against the next."""


@dataclass
class OfflineConfig(AlgoConfig):
    demonstrations: Annotated[str | None, Mark.PATH] = None
    """The dataset that the policy was trained on. With it, the policy does not forget."""
    attempts: Annotated[list[str], Mark.PATH] = field(default_factory=list)
    """The datasets of all rounds so far, as [a,b]."""
    demonstrations_share: Annotated[float, within(0.01, 0.99)] = 0.5
    """Of each batch."""
    hindsight_seconds: Annotated[float, within(0, 600)] = 10.0
    """For this long before a takeover, the policy's frames get the correction's labels, where that passes near them."""
    held_out: Annotated[float, within(0, 0.9)] = 0.05
    """The share of the demonstrations, from the end, that only measure forgetting."""
    stride: Annotated[int, within(1, 10_000)] = 3
    """Steps between the frames that are used."""
    cache: Annotated[str, Mark.FREE] = "outputs/frames"
    """Where the encoded frames are kept, for later rounds. It may be deleted."""
    teach_steps: Count = 100
    """Optimiser steps per iteration."""
    teach_batch: Annotated[int, within(1, 65_536)] = 32
    """Frames per step."""
    teach_lr: Annotated[float, within(0, 0.1)] = 1e-3
    """For a narrow expert; a wide one gets less. It falls to 0 over the run."""
    train_backbone: bool = False
    """Train the backbone too, on the same labels."""
    state_shift: Annotated[float, within(0, 10)] = 0.3
    """With that, a frame's joints and its label are shifted together, by about this share of their spread."""

    def __post_init__(self) -> None:
        require(self.demonstrations, "algo=offline needs algo.demonstrations, the policy's training data.")
        names = [self.demonstrations, *self.attempts]
        require(len(set(names)) == len(names), "A dataset is named twice in the algo settings. Remove one.")


@dataclass
class DemonstrationsConfig:
    dataset: Annotated[str | None, Mark.PATH] = None
    """Demonstrations whose flow-matching loss joins every step of any algorithm."""
    weight: Weight = 0.2
    """Beside the algorithm's own loss. At 0, the held-out loss is still logged."""
    batch: Annotated[int, within(1, 65_536)] = 16
    """Frames per optimiser step, over all ranks."""
    held_out: Annotated[float, within(0, 0.9)] = 0.1
    """The share of episodes, from the end, that only measure forgetting."""
    stride: Annotated[int, within(1, 10_000)] = 1
    """Steps between the frames that are used."""
    cameras: dict[str, str] = field(default_factory=dict)
    """The dataset's name for each of the env's cameras, where it differs."""
    failures: bool = False
    """Also imitate the episodes that are not known to succeed."""
    units: Annotated[str | None, OneOf((*UNITS, "as_recorded"))] = None
    """The dataset's. Unset, they are found from its numbers."""
    max_gb: Annotated[float, within(1e-6, 100_000)] = 8.0
    """Of encoded frames. The stride is raised until they fit."""

    def __post_init__(self) -> None:
        unread = [name for name, value in vars(self).items() if value and value != getattr(type(self), name, None)]
        require(self.dataset or not unread, f"demos.{min(unread, default='')} needs a demos.dataset. Name one.")
