"""Puts a reward model's verdict on played episodes, and sets it beside the simulator's."""

from collections.abc import Sequence

import numpy as np

from flowrl.rewards.scorer import Scorer, camera_name, score_episodes
from flowrl.rewards.settings import LearnedReward
from flowrl.rollout.records import Episode


class ModelJudge:
    """The `Judge` for a learned reward."""

    def __init__(self, config: LearnedReward, scorer: Scorer) -> None:
        self._config = config
        self._scorer = scorer
        self.plays_on = not config.end_on_success

    def __call__(self, episodes: Sequence[Episode]) -> None:
        frames = [
            {camera_name(key): images for key, images in episode.stacked_frames().items()} for episode in episodes
        ]
        instructions = [episode.instruction for episode in episodes]
        answers = score_episodes(self._scorer, frames, instructions, self._config.deterministic)
        for episode, scores in zip(episodes, answers, strict=True):
            if not scores.finite:
                episode.fault = "The reward model gave a NaN."
                continue
            (reached,) = np.nonzero(scores.success[1:] >= self._config.threshold)
            episode.verdict = bool(len(reached))
            if episode.verdict:
                episode.cut(reached[0] + 1)
            if scores.progress is not None:
                episode.progress = scores.progress[: len(episode.executed) + 1].tolist()


def verdict_metrics(episodes: Sequence[Episode], truth_known: bool) -> dict[str, float]:
    """Shares of the judged episodes. Reward hacking shows as false successes that rise.

    The truth is that of the verdict's moment: a success that came later, unrewarded, does not make the verdict right.
    """
    judged = [(e.verdict, e.succeeded[-1] if e.succeeded else e.success) for e in episodes if e.verdict is not None]
    if not judged:
        return {}
    verdict, truth = np.array(judged).T
    shares = {"model_success": verdict}
    if truth_known:
        shares |= {
            "true_success": truth,
            "agreement": verdict == truth,
            "false_success": verdict & ~truth,
            "missed_success": ~verdict & truth,
        }
    return {f"reward/{name}": float(flags.mean()) for name, flags in shares.items()}
