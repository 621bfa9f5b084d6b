"""The `eval` and `deploy` settings."""

from dataclasses import dataclass
from typing import Annotated

from flowrl.base import seeds
from flowrl.base.errors import require
from flowrl.base.settings import Count, Episodes, within


@dataclass
class ScoringConfig:
    episodes: Episodes = 200
    """Test episodes, for the results before and after."""
    first_seed: Annotated[int, within(0, seeds.TEST.stop - 1)] = 1000
    """Of the test episodes, as in lerobot-eval."""
    videos: Annotated[int, within(0, 16)] = 2
    """Episodes to film."""
    every: Count = 8
    """Iterations between validations, which pick best/."""
    validation_episodes: Annotated[int, within(0, 100_000)] = 100
    """In each of those."""
    zero_noise: bool = True
    """Also score the starting policy with its flow started from zeros, which needs no RL."""
    as_trained: bool = True
    """Where stock lerobot computes in bf16 or TF32, also score the result in fp32."""

    def __post_init__(self) -> None:
        last = seeds.TEST.stop - self.episodes
        require(self.first_seed <= last, f"eval.first_seed={self.first_seed} is impossible. Choose up to {last:,}.")

    @property
    def test_seeds(self) -> range:
        return seeds.TEST[self.first_seed :][: self.episodes]


@dataclass
class DeploymentConfig:
    delay: Annotated[int, within(0, 1000)] = 0
    """The inference latency in steps. The previous chunk keeps executing meanwhile."""
    rtc: bool = False
    """lerobot's real-time chunking, which steers each chunk to continue the previous one."""
    rtc_horizon: Annotated[int, within(1, 1000)] = 10
    """Its execution_horizon."""
    queue_threshold: Annotated[int, within(0, 1000)] = 30
    """With rtc, the policy is queried when so many actions are left, as in lerobot-rollout."""
    hold_seconds: Annotated[float, within(0, 60)] = 5.0
    """Nothing stops an arm at its success. An SO-101 is trained to hold still for so long, and that is measured."""

    def require_a_command(self) -> None:
        require(
            self.rtc or not self.delay,
            "lerobot-rollout makes the arm wait for each chunk, unless it uses real-time chunking. Add "
            "deploy.rtc=true, or remove deploy.delay.",
        )
