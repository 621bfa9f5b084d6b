"""The command `flowrl.robustness`."""

from dataclasses import replace

from flowrl.adapters.stock import StockPolicy
from flowrl.base import seeds
from flowrl.base.errors import require
from flowrl.base.files import fresh_folder, staged, write_atomically
from flowrl.base.rates import rate
from flowrl.config import build
from flowrl.config.commands import RobustnessConfig
from flowrl.data.checkpoint_info import CheckpointInfo
from flowrl.envs.so101.settings import SO101Config
from flowrl.evaluation.deployed import deployed_actor, require_long_chunks
from flowrl.evaluation.scoring import evaluate
from flowrl.evaluation.settings import DeploymentConfig
from flowrl.reports.robustness import Robustness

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
    with staged(folder) as partial:
        write_atomically(partial / "robustness.json", report.as_dict())
        report.plot(partial / "robustness.png")
    print(f"The results and their plot: {folder}")
    return report
