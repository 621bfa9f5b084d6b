"""The command `flowrl.classifier`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from flowrl.base import seeds
from flowrl.base.errors import require
from flowrl.base.files import fresh_folder, staged, write_atomically
from flowrl.config import build
from flowrl.config.commands import ClassifierConfig
from flowrl.evaluation.separation import Separation, separation
from flowrl.policy.noise.settings import SmoothConfig
from flowrl.rewards.models.classifier import to_input
from flowrl.rewards.models.classifier_training import fit_classifier
from flowrl.rewards.scorer import camera_name, score_episodes
from flowrl.rewards.settings import ClassifierReward
from flowrl.rollout.actors import Explorer
from flowrl.rollout.player import Player
from flowrl.rollout.records import Episode, Start


@dataclass
class _Recorder:
    """A judge without a verdict, which keeps small copies of the frames: (T, 3, side, side) by seed and camera."""

    side: int
    bar: tqdm
    frames: dict[int, dict[str, torch.Tensor]] = field(default_factory=dict)
    plays_on: bool = True

    def __call__(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            self.frames[episode.start.seed] = {
                key: (255 * to_input(torch.from_numpy(images), (self.side, self.side))).round().byte()
                for key, images in episode.stacked_frames().items()
            }
        self.bar.update(len(episodes))


def run(config: ClassifierConfig) -> Separation:
    folder = fresh_folder(config.dir, "checkpoints", "classifier")
    episodes, frames = _play(config)
    split = seeds.DEMONSTRATION[config.episodes]
    training = [e for e in episodes if e.start.seed < split]
    testing = [e for e in episodes if e.start.seed >= split]
    labels = torch.tensor([flag for episode in training for flag in episode.goal_met])
    require(
        labels.any() and testing,
        "No frame shows a success, or no test episode ran to its end. Raise `episodes`, or use a better policy.path.",
    )
    cameras = frames[training[0].start.seed]
    images = {key: torch.cat([frames[episode.start.seed][key] for episode in training]) for key in cameras}
    torch.manual_seed(config.seed)
    with staged(folder) as partial:
        fit_classifier(images, labels, config.steps, partial, home=folder)
        report = _test(partial, testing, frames)
        write_atomically(partial / "report.json", report.as_dict())
    print(f"On {len(testing)} other episodes. {report}\nSaved in {folder}")
    return report


def _play(config: ClassifierConfig) -> tuple[list[Episode], dict[int, dict[str, torch.Tensor]]]:
    """With exploration noise and past the first success, as the episodes that it will judge are played."""
    starts = [Start(seed) for seed in seeds.DEMONSTRATION[: config.episodes + config.test_episodes]]
    with build.pool(build.env_for(config.env, config.policy)) as pool:
        require(
            pool.spec.knows_success,
            "The labels come from the env, and it reports no success. Name the key with env.success, or train on a "
            "labelled dataset with lerobot-train.",
        )
        with tqdm(desc="Playing", total=len(starts), unit="episode") as bar:
            recorder = _Recorder(config.side, bar)
            explorer = Explorer(build.flow(build.adapter(config.policy, pool.spec), SmoothConfig()))
            return Player(pool, judge=recorder).play(explorer, starts, rewarded=True).episodes, recorder.frames


def _test(folder: Path, episodes: list[Episode], frames: dict[int, dict[str, torch.Tensor]]) -> Separation:
    reward = ClassifierReward(path=str(folder))
    seen = [
        {camera_name(key): np.moveaxis(images.numpy(), 1, -1) for key, images in frames[episode.start.seed].items()}
        for episode in episodes
    ]
    scores = score_episodes(build.scorer(reward), seen, [episode.instruction for episode in episodes])
    return separation(scores, [episode.success for episode in episodes], reward.threshold)
