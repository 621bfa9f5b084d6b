"""The two sides of the throughput benchmark. Each has a process of its own, and plays the same episodes."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
import torch

import reference
from flowrl.adapters.loading import load_adapter
from flowrl.adapters.prefix import Prefix
from flowrl.adapters.settings import PolicyConfig
from flowrl.algorithms.policy_gradient.learner import Learner
from flowrl.algorithms.policy_gradient.minibatches import Decisions
from flowrl.algorithms.policy_gradient.objective import Totals
from flowrl.algorithms.ppo import CriticEstimator
from flowrl.algorithms.settings import PPOConfig
from flowrl.base import devices, memory, seeds, threads
from flowrl.config import build
from flowrl.policy.noise.settings import ReinFlowConfig, SmoothConfig
from flowrl.rewards.returns import env_rewards
from flowrl.rewards.settings import EnvReward
from flowrl.rollout.actors import RecordingExplorer
from flowrl.rollout.player import Player
from flowrl.rollout.records import Episode, Exploration, Explored, Start
from flowrl.rollout.settings import MemoryConfig
from flowrl.rollout.store import Store
from flowrl.simulation.contract import STATE, Reset
from flowrl.simulation.gl import choose_backend
from flowrl.simulation.pool import EnvPool
from measure import Measure, flops, machine, matmul_rate, timed
from models import full_size_checkpoint

# The defaults, except that every decision is replayed, as in the reference, and that the policy stays as it is.
ALGO = PPOConfig(lr=1e-9, kl_target=None, noise_lr=0, min_advantage=0)
PLAIN_NOISE = ReinFlowConfig(learn=False, first=0.1, last=0.002, modes=None, last_step=True)  # the reference's
Row = dict[str, Any]


@dataclass(frozen=True)
class Size:
    image: int
    max_steps: int
    batch: int  # decisions per forward pass, on both sides
    episodes: int
    same_work: int  # decisions in the comparison of gradients

    @property
    def is_full(self) -> bool:
        return self.image == 512


SIZES = {
    "starter": Size(64, 112, 96, 192, 64),
    "starter_brief": Size(64, 112, 8, 16, 8),
    "full": Size(512, 10, 4, 8, 2),
    "full_gpu": Size(512, 10, 16, 16, 4),
}


class Side:
    def __init__(self, name: str, device: str) -> None:
        memory.keep_freed_memory()
        choose_backend()
        self.size = size = SIZES[name]
        self.seeds = seeds.VALIDATION[: size.episodes]
        self.make_env = functools.partial(
            gymnasium.make, "flowrl/SO101Pick-v0", size.max_steps, disable_env_checker=True, image_size=size.image
        )
        self.open_envs()  # the reference's are forked, so before any thread or GPU is in use
        path = str(full_size_checkpoint()) if size.is_full else None
        self.adapter = load_adapter(PolicyConfig(path, device=device, backbone_dtype="float32"))
        self.device = self.adapter.device

    def open_envs(self) -> None:
        raise NotImplementedError

    def machine(self) -> str:
        return machine(self.device)

    def matmul_rate(self) -> float:
        return matmul_rate(self.device)


def _row(seconds: dict[str, float], gradients: float, decisions: int, collect: Measure, update: Measure) -> Row:
    """Seconds per decision. Of the update's time, `gradients` went into those and the rest mostly into the optimiser.

    A full-size round has far fewer decisions than one real minibatch, so it is charged their share of that rest.
    """
    charged = gradients + (update.seconds - gradients) * min(1, decisions / ALGO.minibatch)
    totals = {phase: seconds[phase] for phase in ("render", "physics", "encode", "denoise")} | {
        "gradient": gradients / ALGO.epochs,
        "update": charged / ALGO.epochs,
        "collect": collect.seconds,
        "iteration": collect.seconds + charged,
    }
    return {phase: total / decisions for phase, total in totals.items()} | {
        "decisions": decisions,
        "collect_seconds": collect.seconds,
        "update_seconds": update.seconds,
        "peak_ram_gb": max(collect.ram_gb, update.ram_gb),
        "peak_gpu_gb": max(collect.gpu_gb, update.gpu_gb),
    }


class ReferenceSide(Side):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        processors, sigmas = (
            self.adapter.checkpoint.processors,
            build.flow(self.adapter, PLAIN_NOISE).noise.sigma(),
        )
        self.plain = reference.Reference(self.adapter.policy, processors.pre, processors.post, sigmas.detach())
        self.instruction = self.make_env().task_description
        self.plain.update(self._decide(1), 1, 1)  # the first update allocates the gradients and the optimiser's state

    def open_envs(self) -> None:
        self.envs = reference.vector_env(self.make_env, self.size.batch)

    def close(self) -> None:
        self.envs.close()

    def iterate(self) -> Row:
        plain = self.plain
        plain.seconds.clear()
        with Measure(self.device) as collect:
            decisions = plain.collect(self.envs, self.seeds, self.instruction)
        with Measure(self.device) as update:
            plain.update(decisions, ALGO.epochs, ALGO.minibatch)
        return _row(plain.seconds, plain.seconds["update"], len(decisions), collect, update)

    def same_work(self, turns: int) -> Row:
        """The gradient of the reference's own loss, over all steps and all positions, both ways in turn."""
        decisions, whole, device = self._decide(self.size.same_work), self.adapter.twin(), self.device
        whole.length = whole.executed = whole.config.chunk_size
        count, policy = len(decisions), build.flow(whole, PLAIN_NOISE)
        policy.noise.replayed_steps = list(range(whole.steps))  # the quiet ones too
        prefix = Prefix(decisions.keys, decisions.values, decisions.mask, *torch.zeros(2, count, 1, device=device))
        (store := Store(device, MemoryConfig())).add(prefix)
        latent, eps = (torch.randn(count, *shape, device=device) for shape in (policy.latent_shape, policy.eps_shape))
        chain = policy.sample(prefix, latent, eps)[1]
        assert chain is not None
        records = [Explored(row, *np.empty((3, 0))) for row in range(count)]
        episode = Episode(Start(0), 0, executed=[whole.length] * count, records=records)
        rollout = Exploration([episode], [], {}, store, chain.map(torch.Tensor.cpu))
        learner = Learner(policy, replace(ALGO, shape_anchor=0), CriticEstimator(ALGO))
        minibatch = next(learner.minibatches(rollout, decisions.advantage.cpu().numpy(), np.random.default_rng(0)))
        theirs = replace(decisions, x=chain.x, following=chain.draw, log_prob=chain.distribution.log_prob(chain.draw))

        sides = {
            "reference": lambda: self.plain.backward(theirs),
            "flowrl": lambda: learner.objective(rollout, minibatch),
        }
        sides["flowrl"]()  # the reference is warm from its own run
        learner.gradient.zero_()
        self.plain.policy.zero_grad(set_to_none=False)
        seconds = [{name: timed(side, device) / count for name, side in sides.items()} for _ in range(turns)]
        expected = torch.cat([weight.grad.flatten() for weight in self.adapter.trained().values()])
        error = ((learner.gradient - expected).norm() / expected.norm()).item()
        return {"turns": seconds, "gradient_error": error, "flops": flops(sides["flowrl"]) / count}

    def stock_bf16(self) -> Row:
        """A batch in the dtypes that stock lerobot loads. This rounds the weights, so it comes last."""
        for name, weight in self.adapter.policy.named_parameters():
            weight.grad, weight.data = None, weight.data.to(self.adapter.checkpoint.stored[name].dtype)
        count = self.size.batch if devices.has_fast_bf16(self.device) else 1  # emulated, bf16 is very slow
        for _ in range(2 if count > 1 else 1):  # the first time warms up
            self.plain.seconds.clear()
            decisions = self._decide(count)
            update = timed(functools.partial(self.plain.backward, decisions), self.device)
        return {phase: total / count for phase, total in (dict(self.plain.seconds) | {"update": update}).items()}

    def _decide(self, count: int) -> reference.Decisions:
        observation, _ = self.envs.reset(seed=0)
        images = {camera: each[:count] for camera, each in observation["pixels"].items()}
        return self.plain.decide({"pixels": images, "agent_pos": observation["agent_pos"][:count]}, self.instruction)[1]


class _Stopwatch:
    """Stands in for a learner's objective, and adds up the time of the calls that make a gradient."""

    def __init__(self, learner: Learner) -> None:
        self._objective, self._device, self.seconds = learner.objective, learner.gradient.device, 0.0

    def __call__(self, rollout: Exploration, minibatch: Decisions) -> Totals:
        began = devices.Mark(self._device)
        totals = self._objective(rollout, minibatch)
        self.seconds += began.seconds_since() * torch.is_grad_enabled()
        return totals


class FlowRLSide(Side):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        self.policy = build.flow(self.adapter, noise := SmoothConfig())
        self.player = Player(self.pool)
        self.learner = Learner(self.policy, ALGO, CriticEstimator(ALGO), noise.train_steps)
        self.objective = self.learner.objective
        self.learner.objective = self.stopwatch = _Stopwatch(self.learner)
        self.sample = self._collect(self.seeds[:2])  # a lone decision would have no advantage
        self._update(self.sample)  # to warm up, like the reference

    def open_envs(self) -> None:
        self.pool = EnvPool(self.make_env, 2 * self.size.batch, threads.cores())
        self.pool.send(dict.fromkeys(range(self.pool.slots), Reset(0)))  # builds the envs, as the reference's are built
        self.pool.receive()

    def close(self) -> None:
        self.pool.close()

    def iterate(self) -> Row:
        self.stopwatch.seconds = 0.0
        with Measure(self.device) as collect:
            rollout = self._collect(self.seeds)
        with Measure(self.device) as update:
            self._update(rollout)
        return _row(rollout.seconds, self.stopwatch.seconds, len(rollout.prefixes), collect, update)

    def bf16_backbone(self) -> Row | None:
        """An iteration as flowrl runs it where the hardware has bf16. This rounds the weights, so it comes last."""
        if not devices.has_fast_bf16(self.device):
            return None
        self.adapter.use_bf16_backbone()
        self._collect(self.seeds[:2])  # to warm up
        return self.iterate()

    def costs(self) -> Row:
        """Of one decision."""
        adapter, pool, rollout = self.adapter, self.pool, self.sample
        seen = {key: images[:1] for key, images in pool.images.items()} | {STATE: pool.spec.first_state[None]}
        prefix, latent = rollout.prefixes.gather([0]), torch.zeros(1, *self.policy.latent_shape, device=self.device)
        minibatch = next(self.learner.minibatches(rollout, np.ones(len(rollout.prefixes)), np.random.default_rng(0)))
        return {
            "flops": {
                "encode": flops(lambda: adapter.encode(adapter.preprocess(seen, [pool.spec.instruction]))),
                "denoise": flops(lambda: self.policy.sample(prefix, latent)),
                "update": flops(lambda: self.objective(rollout, minibatch[:1])),
            },
            "prefix_mb": prefix.nbytes / 1e6,
            "activation_mb": self.objective.bytes_per_decision / 1e6,
        }

    def _collect(self, env_seeds: range) -> Exploration:
        explorer = RecordingExplorer(self.policy, Store(self.device, MemoryConfig()))
        return explorer.recorded(self.player.play(explorer, [Start(seed) for seed in env_seeds]))

    def _update(self, rollout: Exploration) -> None:
        self.learner.update(rollout, env_rewards(EnvReward(), rollout.episodes, ALGO.gamma), np.random.default_rng(0))
