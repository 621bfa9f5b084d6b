"""A toy env and small real policies that fit it. Env workers import this, so torch is imported late."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

INSTRUCTIONS = ("Go.", "Pick up the cube.", "Put the red cube in the bowl, s'il vous plaît.")


class Toy(gymnasium.Env):
    """A point that has to drift past a line. An untrained policy gets there about half the time.

    `fault` strikes in step 3: of every `every`-th seed or, given the path `once`, only until that file exists.
    """

    metadata = {"render_modes": [], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, cameras=("top",), size=64, sizes=(3, 2), success_key="is_success", fault=None, every=1, once=None
    ):
        self._cameras, self._size, self._key = cameras, size, success_key
        self._fault, self._every, self._once = fault, every, once
        self._state = np.zeros(sizes[0], np.float32)
        self.action_space = spaces.Box(-3, 3, (sizes[1],))
        image = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = spaces.Dict(
            pixels=spaces.Dict(dict.fromkeys(cameras, image)), agent_pos=spaces.Box(-99, 99, (sizes[0],))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._seed, self._steps = seed, 0
        self._state[:] = self.np_random.uniform(-1, 1, len(self._state))
        self.task_description = INSTRUCTIONS[seed % 3]
        return self._observe(), {}

    def step(self, action):
        self._steps += 1
        self._state[:2] += 0.3 * action[:2]
        success, reward = bool(self._state[0] > 1), 0.5
        if self._strikes():
            if self._fault == "raise":
                raise KeyError("the toy broke")
            if self._fault == "die":
                os._exit(7)
            if self._fault == "hang":
                time.sleep(600)
            if self._fault == "nan_state":
                self._state[2] = np.nan
            if self._fault == "nan_reward":
                reward = np.nan
        return self._observe(), reward, False, False, {self._key: success}

    def _strikes(self):
        if not self._fault or self._steps != 3 or self._seed % self._every:
            return False
        try:
            return self._once is None or not Path(self._once).touch(exist_ok=False)
        except FileExistsError:
            return False

    def _observe(self):
        shade = int(np.clip(128 + 40 * self._state[0], 0, 255))
        images = {
            name: np.full((self._size, self._size, 3), shade >> n, np.uint8) for n, name in enumerate(self._cameras)
        }
        return {"pixels": images, "agent_pos": self._state.copy()}


gymnasium.register("Toy-v0", Toy, max_episode_steps=10, disable_env_checker=True)


def toy(**options):
    return lambda: gymnasium.make("support:Toy-v0", **options)


def unit_stats(state=3, action=2):
    import torch

    def column(size):
        return {
            "mean": torch.full((size,), 0.1),
            "std": torch.full((size,), 1.1),
            "q01": -torch.ones(size),
            "q99": torch.ones(size),
        }

    return {"observation.state": column(state), "action": column(action)}


def save_smolvla(folder, dtype="float32", cameras=("top",), sizes=(3, 2), stats=None, edit=None, **options):
    """An untrained SmolVLA, saved by lerobot's own methods, with its backbone folder beside it."""
    import torch
    from lerobot.policies.factory import make_pre_post_processors

    from flowrl.starter.model import small_smolvla, write_backbone

    torch.manual_seed(0)
    backbone = folder.with_name(f"{folder.name}_vlm")
    write_backbone(backbone, dtype)
    defaults = {"chunk_size": 6, "n_action_steps": 4, "num_steps": 3, "max_action_dim": 16, "max_state_dim": 16}
    policy = small_smolvla(backbone, cameras, *sizes, **defaults | options)
    pre, post = make_pre_post_processors(policy.config, dataset_stats=unit_stats(*sizes) if stats is None else stats)
    if edit:
        edit(policy, pre, post)
    for part in (policy, pre, post):
        part.save_pretrained(folder)
    return folder


def load(path, env_cameras=None, **options):
    from flowrl.adapters.loading import PolicyConfig, load_adapter

    return load_adapter(PolicyConfig(path=path and str(path), **{"device": "cpu"} | options), env_cameras)


def flow(adapter, noise=None):
    from flowrl.noise import SmoothConfig
    from flowrl.policy import FlowRL

    return FlowRL(adapter, (noise or SmoothConfig()).build(adapter.steps, adapter.executed, adapter.action_size))


def observations(adapter, count=3):
    """Random observations under the adapter's own keys, and instructions of different lengths."""
    rng, seen = np.random.default_rng(0), {}
    for key, feature in adapter.config.input_features.items():
        if len(feature.shape) == 1:
            seen[key] = rng.uniform(0.1, 0.9, (count, *feature.shape)).astype(np.float32)
        elif "empty_camera" not in key:
            seen[key] = rng.integers(0, 256, (count, *feature.shape[1:], 3), np.uint8)
    return seen, [INSTRUCTIONS[n % 3] for n in range(count)]


def latent(adapter, count=3):
    import torch

    return torch.randn(
        count, adapter.config.chunk_size, adapter.padded_size, generator=torch.Generator().manual_seed(1)
    )


def flowrl_actions(adapter, seen=None):
    """The noise-free chunk in env units."""
    seen = seen or observations(adapter)
    start = latent(adapter, len(seen[1]))[:, : adapter.length].to(adapter.device)
    chunk, _ = flow(adapter).sample(adapter.encode(adapter.preprocess(*seen)), start)
    return adapter.postprocess(chunk)


def stock_actions(folder, adapter, seen=None):
    """The same chunk from a checkpoint that only lerobot has touched."""
    import torch
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    policy = get_policy_class(PreTrainedConfig.from_pretrained(folder).type).from_pretrained(folder, strict=True)
    pre, post = make_pre_post_processors(policy.config, folder)
    arrays, instructions = seen or observations(adapter)
    batch = {key: torch.from_numpy(value.copy()) for key, value in arrays.items()}
    batch = {key: value.permute(0, 3, 1, 2) / 255 if value.ndim == 4 else value for key, value in batch.items()}
    chunk = policy.predict_action_chunk(pre(batch | {"task": instructions}), noise=latent(adapter, len(instructions)))
    return post(chunk[:, : adapter.executed]).numpy()


def explore(policy, episodes=8, group=1, make_env=None, world=None, memory=None, **pool):
    """One training rollout in the toy env."""
    from flowrl.rollout.collector import Collector
    from flowrl.rollout.pool import EnvPool
    from flowrl.rollout.records import Start
    from flowrl.rollout.store import MemoryConfig, PrefixStore

    with EnvPool(make_env or toy(), **{"slots": 6} | pool) as envs:
        starts = [Start(seed, member) for seed in range(episodes // group) for member in range(group)]
        store = PrefixStore(policy.adapter.device, memory or MemoryConfig())
        return Collector(policy, envs, world).collect(starts, store)


def update(learner, rollout):
    from flowrl.rewards.env import EnvReward

    return learner.update(rollout, EnvReward()(rollout.episodes, 0.9), np.random.default_rng(0))


def toy_arguments(policy, folder, *others):
    """A short run of `flowrl.train` on the toy env."""
    return [
        f"policy.path={policy}",
        f"run.dir={folder}",
        *["policy.device=cpu", "policy.threads=1", "env=gym", "env.id=support:Toy-v0", "env.workers=0", "env.batch=6"],
        *["train.iterations=4", "train.episodes=8", "algo.minibatch=8"],
        *["eval.episodes=6", "eval.validation_episodes=4", "eval.every=2", "eval.videos=1"],
        *others,
    ]


def run_command(name, arguments):
    """Run `python -m flowrl.NAME` in this process, and return its exit code."""
    import runpy
    import sys
    import warnings
    from unittest.mock import patch

    with patch.object(sys, "argv", [name, *map(str, arguments)]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*found in sys.modules")
        try:
            runpy.run_module(f"flowrl.{name}", run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            return stop.code or 0
    return 0


def run_benchmark_sides(file):
    """Both sides of the throughput benchmark play two episodes of 40 steps, which is too few to succeed."""
    import json

    import sides

    sides.SIZES["tiny"] = sides.Size(image=64, max_steps=40, batch=2, episodes=2, same_work=2)
    theirs, ours = sides.ReferenceSide("tiny", "cpu"), sides.FlowRLSide("tiny", "cpu")
    figures = {"decisions": [side.iterate()["decisions"] for side in (theirs, ours)]} | theirs.same_work(1)
    theirs.close()
    ours.close()
    Path(file).write_text(json.dumps(figures))


def start_process(function, *arguments):
    """A real process, forked from a server that has paid for the imports once."""
    import multiprocessing

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["flowrl.train", "flowrl.starter.model", "torch._dynamo"])
    process = context.Process(target=function, args=arguments)
    process.start()
    return process


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def train_until_signal(arguments, target, call, number):
    """Train, and send this process signal `number` just before the `call`-th call of `target`."""
    import itertools
    import pkgutil

    owner_name, name = target.rsplit(".", 1)
    owner = pkgutil.resolve_name(owner_name)
    original, calls = getattr(owner, name), itertools.count(1)

    def struck(*args, **kwargs):
        if next(calls) == call:
            os.kill(os.getpid(), number)
        return original(*args, **kwargs)

    setattr(owner, name, struck)
    raise SystemExit(run_command("train", arguments))


def update_on_rank(folder, cases, results, rank=0, size=1, port=0):
    """Play and update once per case, one env at a time so that the episodes are the same on any number of ranks."""
    import torch

    from flowrl import distributed
    from flowrl.algorithms.grpo import GRPOConfig
    from flowrl.algorithms.learner import Learner
    from flowrl.algorithms.ppo import PPOConfig

    torch.set_num_threads(1)
    if size > 1:
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    outcomes = {}
    with distributed.join("cpu") as world:
        for case, (algo, episodes, group) in cases.items():
            policy = flow(load(folder))
            rollout = explore(policy, episodes, group, world=world, slots=1)
            for n, episode in enumerate(rollout.episodes):
                episode.success = n % 3 == 0
            config = PPOConfig(critic_warmup=0) if algo == "ppo" else GRPOConfig(group_size=group)
            config.minibatch, config.lr = 6, 1e-4
            metrics = update(Learner(policy, config, train_steps=2, world=world), rollout)
            ranks = [episode.rank for episode in rollout.episodes]
            outcomes[case] = {"weights": policy.adapter.copy_trained(), "metrics": metrics, "ranks": ranks}
    torch.save(outcomes, results / f"{rank} of {size}.pt")


def first_recorded_chunks(recordings):
    """The first 16 actions of each episode that `lerobot-eval --eval.recording=true` played."""
    import pandas

    tables = [pandas.read_parquet(file) for file in sorted(recordings.glob("**/data/*/*.parquet"))]
    return np.array([np.stack(rows["action"][:16]) for table in tables for _, rows in table.groupby("episode_index")])


def first_chunks_like_lerobot_eval(path, gym_id):
    """lerobot-eval seeds torch, builds the policy, and then draws the first chunks' initial noise."""
    import torch
    from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy

    adapter, envs = load(path), [gymnasium.make(gym_id) for _ in range(2)]
    starts = [env.reset(seed=1000 + n)[0] for n, env in enumerate(envs)]
    seen = {
        f"observation.images.{name}": np.stack([each["pixels"][name] for each in starts])
        for name in starts[0]["pixels"]
    }
    seen["observation.state"] = np.stack([each["agent_pos"] for each in starts])
    prefix = adapter.encode(adapter.preprocess(seen, [env.task_description for env in envs]))
    torch.manual_seed(1000)
    noise = SmolVLAPolicy(adapter.config).model.sample_noise((2, 16, 6), "cpu")
    return adapter.postprocess(flow(adapter).sample(prefix, noise)[0])


class Brightness:
    """A user's reward model. The toy's picture gets brighter as the point moves on; at its line it is 168."""

    def __init__(self, line=168, log=None):
        self._line, self._log = line, log

    def score(self, frames, instruction):
        if self._log:
            with open(f"{self._log}.{os.environ.get('RANK', 0)}", "a") as file:
                print(instruction, file=file)
        if os.environ.get("BRIGHTNESS_FAILS_ON") == instruction:
            raise KeyboardInterrupt
        shade = next(iter(frames.values())).mean((1, 2, 3))
        return {"success": shade > self._line, "progress": shade / 255}


def command_on_rank(name, arguments, rank, size, port):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    raise SystemExit(run_command(name, arguments))
