"""The command `flowrl.score`."""

import contextlib
from pathlib import Path

from tqdm import tqdm

from flowrl.base import distributed
from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import locked, write_atomically
from flowrl.config import build
from flowrl.config.commands import ScoreConfig
from flowrl.evaluation.separation import Separation, separation
from flowrl.rewards.datasets.cache import ScoreCache
from flowrl.rewards.datasets.episodes import Episodes
from flowrl.rewards.models.choices import model_identity
from flowrl.rewards.scorer import score_episodes
from flowrl.rewards.settings import LearnedReward


def run(config: ScoreConfig) -> Separation:
    if not isinstance(reward := config.reward, LearnedReward):
        raise FlowRLError("A dataset has no env to ask. Choose reward=classifier, robometer, topreward or custom.")
    with distributed.join(reward.device, "reward.device") as world, contextlib.ExitStack() as stack:
        episodes = Episodes(config.dataset, config.stride)
        labels = episodes.labels(config.labels)
        key = world.on_main(
            lambda: {"model": model_identity(reward), "data": episodes.identity(), "instruction": config.instruction}
        )
        cache = ScoreCache(Path(config.cache).expanduser(), key, episodes)
        refusal = f"Another flowrl.score is filling {cache.folder}. Wait for it."
        world.on_main(lambda: stack.enter_context(locked(cache.folder, refusal)))
        waiting = world.on_main(cache.begin)
        # One episode at a time, so that no score depends on what else its rank was given.
        if mine := waiting[world.rank :: world.size]:
            scorer = build.scorer(reward)
            for episode in tqdm(mine, desc="Scoring", unit="episode", disable=not world.is_main):
                frames, task = episodes.read(episode)
                (scores,) = score_episodes(scorer, [frames], [config.instruction or task], reward.deterministic)
                require(
                    scores.finite, f"The reward model gave a NaN for episode {episode}. The others so far are kept."
                )
                cache.write(episode, scores)
        world.gather([])  # waits for the other ranks
        report = separation(world.on_main(cache.read_all), labels, reward.threshold)
        world.on_main(lambda: write_atomically(cache.folder / "report.json", report.as_dict()))
    if world.is_main:
        print(f"Scored {len(waiting)} episodes; {len(episodes) - len(waiting)} were cached.")
        print(f"{report}\nScores and report.json: {cache.folder}")
    return report
