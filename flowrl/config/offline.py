"""From the settings of `algo=offline` to its run."""

import functools
import hashlib
import pkgutil

import numpy as np

from flowrl.adapters.loading import load_adapter
from flowrl.algorithms.offline.examples import Examples
from flowrl.algorithms.offline.sources import read_sources
from flowrl.algorithms.settings import OfflineConfig
from flowrl.base import threads
from flowrl.base.errors import require
from flowrl.config import build
from flowrl.config.choices import CHOICES, LOGGERS
from flowrl.config.identity import STARTING_POLICY, essentials, policy_fingerprint
from flowrl.config.schema import TrainingConfig, write_run
from flowrl.data.agreement import profile_of
from flowrl.data.recordings import camera_name, open_dataset
from flowrl.data.trajectory import Trajectory
from flowrl.rewards.scorer import Scorer, score_episodes
from flowrl.rewards.settings import LearnedReward
from flowrl.rollout.player import Stop
from flowrl.training.offline import OfflineSummary, OfflineTrainer
from flowrl.training.run_folder import Identity, RunFolder

_JUDGED_EVERY = 16  # frames


def train_offline(config: TrainingConfig, algo: OfflineConfig, folder: RunFolder, stop: Stop) -> OfflineSummary:
    _refuse_what_is_not_read(config)
    demonstrations = open_dataset(str(algo.demonstrations), "algo.demonstrations")
    attempts = [open_dataset(name, "algo.attempts") for name in algo.attempts]
    threads.fit_to_cores(config.policy.threads)
    adapter = load_adapter(config.policy, demonstrations.cameras)
    facts = {STARTING_POLICY: policy_fingerprint(adapter), "seed": config.seed}
    if algo.train_backbone:
        adapter.unfreeze_backbone()

    reward = config.reward
    judge = functools.partial(_judge, reward, build.scorer(reward)) if isinstance(reward, LearnedReward) else None
    sources = read_sources(demonstrations, attempts, adapter, algo, judge)
    adapter.checkpoint.training_data = profile_of(demonstrations, sources[0].episodes)
    facts |= {
        f"{group}.{key}": value
        for group in ("policy", "algo")
        for key, value in essentials(getattr(config, group)).items()
    }
    facts["the content of the datasets"] = [source.dataset.fingerprint for source in sources]
    weights = np.concatenate([each for source in sources for each in source.weights])
    facts["the fingerprint of their outcomes"] = hashlib.sha256(weights.tobytes()).hexdigest()[:16]
    identity = Identity(facts)
    saved = folder.load_state(identity)

    write_run(folder.path, config)
    examples = Examples(sources, adapter, algo, config.memory, stop)
    loggers = [pkgutil.resolve_name(LOGGERS[name]) for name in config.run.loggers]
    return OfflineTrainer(config, algo, adapter, examples).run(folder, identity, saved, loggers, stop)


def _refuse_what_is_not_read(config: TrainingConfig) -> None:
    usual = (CHOICES["env"]["so101_pick"].settings(), CHOICES["noise"]["smooth"].settings())
    require(
        (essentials(config.env), config.noise) == (essentials(usual[0]), usual[1]),
        "algo=offline plays no env, and does not explore. Remove the settings of env and noise.",
    )
    require(not config.demos.dataset, "algo=offline takes algo.demonstrations in place of demos.dataset.")
    require(config.train.iterations, "algo=offline has nothing to evaluate. Raise train.iterations.")


def _judge(reward: LearnedReward, scorer: Scorer, attempt: Trajectory) -> bool:
    steps = [*range(0, len(attempt) - 1, _JUDGED_EVERY), len(attempt) - 1]
    frames = {camera_name(key): images for key, images in attempt.images(steps).items()}
    (scores,) = score_episodes(scorer, [frames], attempt.instructions[:1], reward.deterministic)
    require(scores.finite, f"The reward model gave a NaN for attempt {attempt.episode}. Label it yourself.")
    return bool((scores.success[1:] >= reward.threshold).any())
