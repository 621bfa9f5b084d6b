"""`python -m flowrl.robustness`: success under each kind of disturbance, before and after training."""

if __name__ == "__main__":
    from flowrl.base import quick

    quick.answer("robustness")

from dataclasses import dataclass, field, replace

from omegaconf import MISSING

from flowrl.adapters.loading import PolicyConfig
from flowrl.adapters.stock import StockPolicy
from flowrl.base import seeds
from flowrl.base.errors import require, require_choice, require_within
from flowrl.base.files import fresh_folder, write_atomically
from flowrl.base.rates import rate
from flowrl.config import build, cli
from flowrl.data.checkpoint_info import CheckpointInfo
from flowrl.evaluation.deployed import DeploymentConfig, deployed_actor, require_long_chunks
from flowrl.evaluation.scoring import ScoringConfig, evaluate
from flowrl.reports.robustness import Robustness
from flowrl.rewards.settings import RewardConfig
from flowrl.simulation.settings import EnvConfig, SO101Config

_KINDS = {
    "none": (),
    "light and colour": ("lighting", "colors", "image_color"),
    "textures": ("textures",),
    "distractors": ("distractors",),
    "cameras": ("camera_position", "wrist_camera_position", "camera_angle", "camera_fovy"),
    "objects": ("object_size", "mass", "friction"),
    "joint readings": ("joint_offsets", "joint_noise"),
    "servos": ("servo_gains", "delay"),
}


@dataclass
class RobustnessConfig:
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    baseline: str | None = None  # the checkpoint before training, or `starter`
    env: EnvConfig = MISSING  # its own randomisation is left out
    reward: RewardConfig = MISSING
    eval: ScoringConfig = field(default_factory=ScoringConfig)  # for the first seed
    episodes: int = 100  # for each disturbance and policy
    ranges: dict[str, float] = field(default_factory=dict)  # of the disturbances, as in env.randomize
    inference_delay: int = 3  # steps
    dir: str | None = None  # unset: a new folder in outputs/

    def __post_init__(self) -> None:
        require_within("", self, episodes=(1, 100_000), inference_delay=(1, 1000))
        for name in self.ranges:
            require_choice("ranges", name, [name for names in _KINDS.values() for name in names])


def run(config: RobustnessConfig) -> Robustness:
    env = build.env_for(config.env, config.policy)
    on_time = DeploymentConfig()
    require(isinstance(env, SO101Config), "Only the so101 envs can be disturbed. For others, try flowrl.eval's deploy.")
    assert isinstance(env, SO101Config)
    trials = {kind: ({name: config.ranges[name] for name in names}, on_time) for kind, names in _KINDS.items()}
    trials["all of these"] = (config.ranges, on_time)
    trials["inference delay"] = ({}, DeploymentConfig(config.inference_delay))
    trials["the same, with RTC"] = ({}, DeploymentConfig(config.inference_delay, rtc=True))
    policies = {"after": config.policy}
    if config.baseline is not None:
        policies = {"before": replace(config.policy, path=config.baseline, revision=None)} | policies

    for policy in policies.values():  # now, rather than after the other evaluations
        require_long_chunks(CheckpointInfo.resolve(policy).config.chunk_size, config.inference_delay, "inference_delay")
    build.pool(replace(env, randomize=config.ranges, batch=1, workers=0)).close()

    env_seeds = seeds.TEST[config.eval.first_seed :][: config.episodes]
    report = Robustness({})
    folder = fresh_folder(config.dir, "outputs", "robustness")
    for name, policy in policies.items():
        stock = None
        for kind, (ranges, deployment) in trials.items():
            with build.pool(replace(env, randomize=ranges)) as pool:
                if stock is None:
                    adapter = build.adapter(policy, pool.spec)
                    stock = StockPolicy.of(adapter)
                if deployment.rtc and adapter.checkpoint.processors.has_relative_actions:
                    continue
                actor = deployed_actor(stock, adapter, deployment)
                outcomes = evaluate(build.evaluation_player(pool, config.reward), actor, env_seeds).outcomes
            report.success.setdefault(kind, {})[name] = rate(outcomes)
            print(f"{name}, {kind}: {rate(outcomes)}", flush=True)
            write_atomically(folder / "robustness.json", report.as_dict())
    report.plot(folder / "robustness.png")
    print(f"The results and their plot: {folder}")
    return report


if __name__ == "__main__":
    cli.run("robustness", RobustnessConfig, run)
