"""The settings of each command. `schema.py` has those of training."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from omegaconf import MISSING

from flowrl.adapters.settings import PolicyConfig
from flowrl.algorithms.settings import OfflineConfig
from flowrl.base.errors import require
from flowrl.base.settings import Count, Episodes, Seed, within
from flowrl.config.schema import TrainingConfig
from flowrl.evaluation.settings import DeploymentConfig, ScoringConfig
from flowrl.rewards.settings import RewardConfig, RobometerReward
from flowrl.simulation.settings import EnvConfig

Steps = Annotated[int, within(1, 10_000_000)]
Size = Annotated[int, within(1, 1000)]
_RECIPES = (
    "PPO, smooth: noise=smooth",
    "PPO, reinflow: noise=reinflow",
    "PPO, sde: noise=sde",
    "GRPO, smooth: algo=grpo",
)
_DEMO_POLICY = {"episodes": 200, "aim_error": 0.015, "stride": 5}  # its recipe


@dataclass
class _Writes:
    dir: str | None = None
    """Where the results go. Unset, it is a new folder in checkpoints/, datasets/ or outputs/."""


@dataclass
class _Plays(_Writes):
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    env: EnvConfig = MISSING


@dataclass
class _Evaluates(_Plays):
    baseline: str | None = None
    """The checkpoint to compare with, or starter. In an export it is the run's starting policy, if unset."""
    reward: RewardConfig = MISSING  # a learned one judges an env that reports no success
    eval: ScoringConfig = field(default_factory=ScoringConfig)


@dataclass
class CheckConfig(TrainingConfig):
    episodes: Episodes = 48
    """For each of the three success rates."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not isinstance(self.algo, OfflineConfig), "algo=offline plays no env. It checks its data when it starts."
        )


@dataclass
class EvaluationConfig(_Evaluates):
    deploy: DeploymentConfig = field(default_factory=DeploymentConfig)


@dataclass
class ExportConfig(EvaluationConfig):
    exact: bool = False
    """Make stock lerobot load it in fp32, which takes twice the memory."""
    upload: bool = False
    """Also upload it to the hub."""
    repo_id: str | None = None
    """There, as owner/name."""
    private: bool = True
    """Whether that repository has to be private."""

    def __post_init__(self) -> None:
        self.deploy.require_a_command()
        require(self.upload or not self.repo_id, "repo_id is set, but nothing is uploaded unasked. Add upload=true.")
        require(
            not self.upload or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.repo_id or "", re.ASCII),
            "upload=true needs a repo_id of the form owner/name.",
        )


@dataclass
class RobustnessConfig(_Evaluates):
    episodes: Episodes = 100
    """For each disturbance and policy."""
    ranges: dict[str, float] = field(default_factory=dict)
    """Of the disturbances, as in env.randomize. They are those of randomize=sensible, unless named."""
    inference_delay: Size = 3
    """In steps."""


@dataclass
class DiffConfig:
    a: str = MISSING
    """A checkpoint's or a run's folder, a hub id, a .safetensors file, or starter."""
    b: str = MISSING
    """Another."""
    depth: Annotated[int, within(1, 100)] = 3
    """How many parts of a tensor's name make a module."""
    limit: Steps = 20
    """Entries shown in each list."""


@dataclass
class CompareConfig:
    recipes: list[str] = field(default_factory=lambda: list(_RECIPES))
    """Each is flowrl.train's arguments in one string, after a name and a colon if you like."""
    shared: str = ""
    """Arguments for all of them: the policy, the env and the budget."""
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    """Each recipe is trained with each."""
    dir: str = "outputs/compare"
    """Repeat the command with the same one to go on where it stopped."""
    parallel: Annotated[int, within(1, 256)] = 1
    """Runs at a time. They share the cores."""

    def __post_init__(self) -> None:
        require(self.recipes and self.seeds, "List at least one recipe and one seed.")
        require(len(set(self.seeds)) == len(self.seeds), "A seed is listed twice. Remove one.")


@dataclass
class DemosConfig(_Plays):
    episodes: Episodes = 50
    """To record. With a policy.path, that checkpoint is the expert."""
    seed: Annotated[int, within(0, 1_000_000)] = 0
    """The first of the seeds that are reserved for demonstrations."""
    aim_error: Annotated[float, within(0, 0.1)] = 0.0
    """For the SO-101: a standard deviation in metres. Some episodes then fail, and they are kept."""
    repo_id: str | None = None
    """The dataset's name. Unset, it is local/TASK."""
    videos: bool = False
    """Store the cameras as video, which is smaller but lossy."""
    expert: str | None = None
    """The module:name of your own, in place of the simulator's."""
    simulator_state: bool = False
    """Record that too, so that the dataset can serve as algo.demonstrations."""

    def __post_init__(self) -> None:
        chosen = [self.aim_error, self.expert, self.policy.path]
        require(sum(map(bool, chosen)) <= 1, "aim_error, expert and policy.path each choose the expert. Set only one.")
        require(self.policy.path or self.policy == PolicyConfig(), "The policy settings need a policy.path.")


@dataclass
class StarterConfig(_Writes):
    env: EnvConfig | None = None
    dataset: str | None = None
    """To clone. With an env too, all of it joins the episodes of that env's scripted expert."""
    task: str = "so101_pick"
    """What is cloned without an env or a dataset, by the demo policy's recipe."""
    seed: Seed = 0
    """Of the weights and the batches."""
    episodes: Annotated[int | None, within(1, 100_000)] = None
    """Unset, it is 200, or all of a dataset."""
    aim_error: Annotated[float | None, within(0, 0.1)] = None
    """As for flowrl.demos. Unset, it is 0.015 for task, and otherwise 0."""
    stride: Annotated[int | None, within(1, 1000)] = None
    """Steps between the frames that are kept. Unset, it is up to 5, where there are many episodes."""
    vlm: str | None = None
    """A pretrained SmolVLM to build on, frozen."""
    vlm_layers: Size = 4
    """How many of its text layers are kept."""
    backbone: str | None = None
    """A starter whose backbone to build on, frozen. Without this or vlm, a small one is trained."""
    train_backbone: bool = False
    """Go on training that starter's backbone."""
    backbone_episodes: Episodes = 3000
    """For task alone: the demonstrations on which a new backbone is first trained."""
    backbone_steps: Steps = 3200
    """And for how many steps."""
    image_size: Annotated[int, within(64, 1024)] = 64
    """What the policy resizes its images to: a multiple of 64."""
    expert_width: Annotated[float, within(0.05, 2)] = 0.67
    """As a share of the backbone's."""
    expert_steps: Steps = 1000
    """Of cloning. On an env or a dataset, these also train a new small backbone."""
    expert_lr: Annotated[float, within(1e-6, 0.1)] = 3e-3
    """A wide expert needs less."""
    frugal: bool = False
    """For a large expert on a CPU: bf16, one sample of noise, and in most steps only the executed positions."""
    chunk_size: Size = 16
    """Actions in a chunk."""
    n_action_steps: Size = 16
    """How many of them are executed."""
    num_steps: Size = 5
    """Of denoising."""
    max_action_dim: Size = 6
    """Actions are padded to at least this size."""
    max_state_dim: Size = 1
    """The same for the state."""
    live_padding: bool = False
    """On a vlm, the expert reads the padded actions from the start, as lerobot's does."""

    def __post_init__(self) -> None:
        for name, default in _DEMO_POLICY.items() if self.is_built_in else ():
            setattr(self, name, default if getattr(self, name) is None else getattr(self, name))
        require(
            self.n_action_steps <= self.chunk_size,
            f"n_action_steps={self.n_action_steps} is impossible. Choose at most chunk_size={self.chunk_size}.",
        )
        require(self.image_size % 64 == 0, f"image_size={self.image_size} is impossible. Choose a multiple of 64.")
        require(not (self.vlm and self.backbone), "vlm and backbone each name a backbone. Set only one of them.")
        require(
            self.is_built_in or self.task == StarterConfig.task, "With env or dataset, task is not read. Remove it."
        )
        require(self.env or not (self.dataset and self.aim_error), "A dataset is as it was recorded. Remove aim_error.")
        require(self.backbone or not self.train_backbone, "train_backbone goes on from a `backbone`. Name one.")

    @property
    def is_built_in(self) -> bool:
        return not (self.env or self.dataset)


@dataclass
class MatchConfig(_Writes):
    dataset: str = MISSING
    """Your recordings."""
    env: EnvConfig = MISSING
    task: str | None = None
    """A YAML file with the objects' sizes and the goal. With it, a twin is fitted."""
    episodes: Size = 60
    """The most recordings that a twin is fitted to."""
    tolerance: Annotated[float, within(0.001, 0.1)] = 0.005
    """A twin whose objects may be further off is refused. In metres."""
    episode: Annotated[int, within(0, 10**9)] = 0
    """Without task: the recording to compare the env with."""
    frame: Annotated[int | None, within(0, 10**9)] = None
    """Its frame. Unset, they are the first, the middle and the last."""
    cameras: dict[str, str] = field(default_factory=dict)
    """The dataset's name for each of the env's cameras, where it differs."""

    def __post_init__(self) -> None:
        compares = self.episode or self.frame is not None or self.cameras
        require(not (self.task and compares), "With task, a twin is fitted. Remove episode, frame and cameras.")


@dataclass
class ClassifierConfig(_Plays):
    seed: Seed = 0
    """Of the weights and the batches."""
    episodes: Episodes = 800
    """To train on."""
    test_episodes: Episodes = 200
    """To report on."""
    steps: Steps = 1000
    """Of the optimiser."""
    side: int = 64
    """Images are resized to this square: 32, 64, 128 or 256."""

    def __post_init__(self) -> None:
        require(self.side in (32, 64, 128, 256), f"side={self.side} is impossible. Choose 32, 64, 128 or 256.")


@dataclass
class ScoreConfig:
    dataset: str = MISSING
    """The episodes to score."""
    reward: RewardConfig = MISSING
    stride: Count = 16
    """Frames between scores, like the actions that a policy executes per decision."""
    instruction: str | None = None
    """In place of each episode's own."""
    labels: str | None = None
    """A JSON file of outcomes by episode, in place of the dataset's next.success."""
    cache: str = "outputs/scores"
    """Where the scores are kept."""


@dataclass
class QuantizeConfig(_Writes):
    path: str = RobometerReward.path
    """Robometer's folder or hub id."""
    device: str = "auto"
    """Only the packed weights go there."""


COMMANDS: dict[str, type] = {  # each runs `flowrl/commands/NAME.py`, with the defaults in `conf/NAME.yaml`
    "train": TrainingConfig,
    "check": CheckConfig,
    "eval": EvaluationConfig,
    "export": ExportConfig,
    "robustness": RobustnessConfig,
    "diff": DiffConfig,
    "compare": CompareConfig,
    "demos": DemosConfig,
    "starter": StarterConfig,
    "match": MatchConfig,
    "classifier": ClassifierConfig,
    "score": ScoreConfig,
    "quantize": QuantizeConfig,
}
