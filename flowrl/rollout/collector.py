"""Plays episodes with batched inference.

The slots form two cohorts that take turns: the policy decides for one while the workers simulate the other. Who is in
which batch follows from the starts and the number of slots alone, so neither timing nor the number of workers can
change a result.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from flowrl import hardware
from flowrl.adapters.stock import StockPolicy
from flowrl.distributed import World
from flowrl.errors import require
from flowrl.policy import Chain, FlowRL
from flowrl.rollout.graphs import GraphedSampler
from flowrl.rollout.pool import EnvPool
from flowrl.rollout.records import Episode, Judge, Rollout, Start
from flowrl.rollout.simulator import STATE, Command, Report, Reset
from flowrl.rollout.store import PrefixStore

_SMALL_MODEL = 20_000_000  # parameters


class Interrupted(Exception):
    """The run was asked to stop while it was playing episodes."""


@dataclass
class _Running:
    episode: Episode
    latents: np.random.Generator
    exploration: np.random.Generator
    chunk: np.ndarray | None = None  # being executed
    report: Report = field(default_factory=Report)

    @classmethod
    def begin(cls, episode: Episode) -> "_Running":
        start = episode.start
        return cls(
            episode, np.random.default_rng([start.seed, 2]), np.random.default_rng([start.seed, 3, start.member])
        )

    def take(self, report: Report, images: dict[str, np.ndarray]) -> None:
        episode, self.report = self.episode, report
        episode.task, episode.success, episode.fault = report.task, report.success, report.fault
        episode.instruction = episode.instruction or report.instruction
        episode.film += report.film
        if images:
            episode.frames.append({key: image.copy() for key, image in images.items()})
            episode.goal_met.append(report.goal_met)
        if self.chunk is not None:
            episode.executed.append(report.steps)
            episode.env_rewards.append(report.reward)
            episode.actions.append(self.chunk[: report.steps])


@dataclass
class _Tape:
    """One rollout's options, and where its heavy tensors and timings go. Without prefixes it does not explore."""

    prefixes: PrefixStore | None
    stock: StockPolicy | None
    judge: Judge | None
    chains: list[Chain] = field(default_factory=list)
    seconds: Any = field(default_factory=Counter)


class Collector:
    """A `judge` sees the episodes that explore and, if the env reports no success, all others too."""

    def __init__(self, policy: FlowRL, pool: EnvPool, world: World | None = None, judge: Judge | None = None) -> None:
        require(
            judge or pool.spec.knows_success,
            f"The env reports no success: its info has only {list(pool.spec.info_keys)}. Make it set "
            "info['is_success'], name the key with env.success, or choose a learned reward.",
        )
        self.policy, self.pool, self.world, self.judge = policy, pool, world or World(), judge
        self._sample = GraphedSampler(policy)
        # A small model shares the cores with the workers, and its threads would spend their time waiting for them.
        small = sum(weight.numel() for weight in policy.adapter.policy.parameters()) < _SMALL_MODEL
        self._threads = 1 if small else None

    def collect(
        self,
        starts: Sequence[Start],
        prefixes: PrefixStore | None = None,
        stop: Callable[[], bool] = bool,
        stock: StockPolicy | None = None,
    ) -> Rollout:
        """Play every start once.

        Given a store for the `prefixes`, explore, and keep what the update needs. Given `stock`, let that act instead.
        """
        owners = {seed: n % self.world.size for n, seed in enumerate(dict.fromkeys(start.seed for start in starts))}
        mine = [Episode(start, self.world.rank) for start in starts if owners[start.seed] == self.world.rank]
        judged = prefixes is not None or not self.pool.spec.knows_success
        tape = _Tape(prefixes, stock, self.judge if judged else None)
        with hardware.threads(self._threads), torch.no_grad():
            finished = self._play(deque(mine), tape, stop)
        if self.world.any(not finished):
            raise Interrupted
        order = {start: n for n, start in enumerate(starts)}
        episodes = sorted(self.world.gather(mine), key=lambda episode: order[episode.start])
        return Rollout(
            episodes=[episode for episode in episodes if not episode.fault],
            faulty=[episode for episode in episodes if episode.fault],
            seconds=dict(tape.seconds),
            prefixes=prefixes,
            chain=Chain.concat(tape.chains) if tape.chains else None,
        )

    def _play(self, waiting: deque[Episode], tape: _Tape, stop: Callable[[], bool]) -> bool:
        running: dict[int, _Running] = {}
        turns: deque[range] = deque()  # the cohorts that are being simulated, oldest first
        watched, play_on = tape.judge is not None, tape.judge is not None and tape.judge.plays_on

        def dispatch(cohort: range) -> None:
            commands: dict[int, Command] = self._decide({s: running[s] for s in cohort if s in running}, tape)
            for slot in cohort:
                if slot not in running and waiting:
                    running[slot] = _Running.begin(episode := waiting.popleft())
                    commands[slot] = Reset(episode.start.seed, episode.start.film, watched, play_on)
            if commands:
                self.pool.send(commands)
                turns.append(cohort)

        slots = min(self.pool.slots, len(waiting))
        dispatch(range(slots // 2))
        dispatch(range(slots // 2, slots))
        while turns:
            ended = []
            for slot, report in sorted(self.pool.receive().items()):
                running[slot].take(report, {key: each[slot] for key, each in self.pool.images.items() if watched})
                tape.seconds.update(physics=report.physics_seconds, render=report.render_seconds)
                if report.done:
                    ended.append(running.pop(slot).episode)
            cohort = turns.popleft()
            if not stop():
                dispatch(cohort)
            self._judge(ended, tape)
        return not running and not waiting

    def _judge(self, ended: list[Episode], tape: _Tape) -> None:
        """Episodes are judged as they end, so that only the running ones' frames are ever in memory."""
        if tape.judge is not None and (whole := [episode for episode in ended if not episode.fault]):
            began = time.perf_counter()
            tape.judge(whole)
            tape.seconds.update(reward=time.perf_counter() - began)
        for episode in ended:
            episode.frames = []
            succeeded = episode.success if self.pool.spec.knows_success else episode.verdict
            episode.success = bool(succeeded and not episode.fault)

    def _decide(self, running: dict[int, _Running], tape: _Tape) -> dict[int, Command]:
        if not running:
            return {}
        adapter, runs = self.policy.adapter, list(running.values())
        observations = {key: images[list(running)] for key, images in self.pool.images.items()}
        observations[STATE] = np.stack([run.report.state for run in runs])
        instructions = [run.report.instruction for run in runs]
        # The whole chunk's worth is drawn, so that policies that execute different lengths get the same noise.
        latent = self._normal([run.latents for run in runs], (adapter.config.chunk_size, adapter.padded_size))
        if tape.stock is not None:
            actions = tape.stock.act(observations, instructions, latent)
        else:
            actions = self._act(observations, instructions, latent, runs, tape)
        for run, each in zip(runs, actions, strict=True):
            run.chunk = each
        return dict(zip(running, actions, strict=True))

    def _act(
        self,
        observations: dict[str, np.ndarray],
        instructions: list[str],
        latent: torch.Tensor,
        runs: list[_Running],
        tape: _Tape,
    ) -> np.ndarray:
        adapter, began = self.policy.adapter, time.perf_counter()
        prefix = adapter.encode(adapter.preprocess(observations, instructions))
        encoded = hardware.Mark(adapter.device)
        eps = None if tape.prefixes is None else self._normal([run.exploration for run in runs], self.policy.eps_shape)
        chunk, chain = self._sample(prefix, latent[:, : adapter.length], eps)
        actions = adapter.postprocess(chunk)
        denoising = encoded.seconds_since()
        tape.seconds.update(encode=time.perf_counter() - began - denoising, denoise=denoising)

        if tape.prefixes is not None and chain is not None:
            time_used = torch.tensor([[run.episode.steps / self.pool.spec.max_steps] for run in runs])
            observed = torch.cat([prefix.features.cpu(), prefix.state.cpu(), time_used], dim=1).numpy()
            for n, run in enumerate(runs):
                run.episode.rows.append(len(tape.prefixes) + n)
                run.episode.observed.append(observed[n])
                run.episode.privileged.append(run.report.privileged)
                run.episode.potentials.append(run.report.potential)
            tape.prefixes.add(prefix)
            tape.chains.append(chain.map(torch.Tensor.cpu))
        return actions

    def _normal(self, generators: list[np.random.Generator], shape: tuple[int, ...]) -> torch.Tensor:
        draws = np.stack([generator.standard_normal(shape, np.float32) for generator in generators])
        return hardware.to_device(torch.from_numpy(draws), self.policy.adapter.device)
