"""Rounds of attempts and corrections at a hidden desk, which stands for the arm. flowrl sees only datasets."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets.aggregate import aggregate_datasets

import runner
from flowrl.adapters.loading import load_adapter
from flowrl.adapters.settings import PolicyConfig
from flowrl.adapters.stock import StockPolicy
from flowrl.attempts.recorder import COLUMNS, Recorder
from flowrl.base.rates import paired_test
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.settings import Limits
from flowrl.rollout.actors import sample_normal
from flowrl.simulation.simulator import images_in
from from_recordings import RECORDINGS, SIZES, as_the_card_says, at_the_desk
from hidden_desk import INSTRUCTION, STEPS, Person, add_a_second_task, draw_desk, new_dataset, record
from runner import Bench, Result, by_task, cost, figures, percent

ROUNDS = 3
ATTEMPTS = 30
ITERATIONS = {"small": 20, "real": 10}  # of a round's training. The real backbone gets half, to fit a CPU.
REACTION = 15  # steps
GRASPS_BY, ENDS_BY = 240, 380  # steps, after which the owner loses patience
SHOVE = 20  # newtons on the table, which an owner would notice
TRAINING = {"small": ["algo.train_backbone=true", "algo.teach_lr=3e-3"], "real": []}


class Owner:
    """Has a desk, which the seed draws, and a policy of that size."""

    def __init__(self, bench: Bench, seed: int, size: str) -> None:
        self._bench = bench
        self._seed = seed
        self._size = size
        self.world = draw_desk(seed, bench.folder / "desk", SIZES[size].image_size)

    def demonstrate(self, name: str, episodes: int, seed: int, world: dict[str, Any] | None = None) -> Path:
        dataset = self._bench.folder / name
        if not dataset.exists():
            record(world or self.world, seed, episodes, dataset)
        return dataset

    def merge(self, *datasets: Path) -> Path:
        merged = self._bench.folder / "all_recordings"
        if not merged.exists():
            aggregate_datasets(["local/desk"] * len(datasets), "local/all", roots=list(datasets), aggr_root=merged)
        return merged

    def clone(self, demonstrations: Path, *settings: str) -> Path:
        cloning = [*SIZES[self._size].cloning, *settings, f"dataset={demonstrations}", f"seed={self._seed}"]
        return self._bench.flowrl("starter", "start", *cloning)

    def learn(self, name: str, policy: Path, demonstrations: Path, attempts: list[Path], rounds: int = 1) -> Path:
        data = [f"algo.demonstrations={demonstrations}", f"algo.attempts={json.dumps(list(map(str, attempts)))}"]
        iterations = rounds * ITERATIONS[self._size]
        training = [*TRAINING[self._size], f"train.iterations={iterations}", f"seed={self._seed}"]
        cache = f"algo.cache={self._bench.folder / 'frames'}"
        return self._bench.flowrl("train", name, "algo=offline", f"policy.path={policy}", *data, *training, cache)

    def in_rounds(self, name: str, policy: Path, demonstrations: Path, corrects: bool) -> tuple[Path, list[Path]]:
        """The last policy, and each round's attempts."""
        datasets = []
        for number in range(1, ROUNDS + 1):
            datasets.append(self._bench.folder / f"{name}_attempts_{number}")
            if not datasets[-1].exists():
                attempt(self.world, policy, np.random.default_rng([2028, self._seed, number]), corrects, datasets[-1])
            policy = self.learn(f"{name}_{number}", policy, demonstrations, datasets)
        return policy, datasets

    def test(self, name: str, policy: Path, episodes: int, *settings: str) -> Result:
        any_force = "env.limits.table_force=null"  # a dataset shows none, and the owner's own recordings press
        return at_the_desk(self._bench, f"{name}_played", policy, episodes, any_force, *settings)


def on_the_arm(
    bench: Bench, seed: int = 41, size: str = "small", episodes: int = 100, uncorrected: bool = False
) -> Result:
    """The seed draws the desk. More demonstrations get as many minutes of the arm, and the same training.

    --uncorrected adds rounds without takeovers, which clone the successes alone.
    """
    owner = Owner(bench, seed, size)
    recordings = owner.demonstrate("recordings", RECORDINGS, seed)
    start = owner.clone(recordings)
    policies = {"before": start}
    policies["after"], attempts = owner.in_rounds("corrected", start, recordings, corrects=True)
    minutes = sum(map(minutes_in, attempts))
    more = owner.demonstrate("more_recordings", math.ceil(RECORDINGS * minutes / minutes_in(recordings)), seed + 1000)
    policies["more_demonstrations"] = owner.learn("more", start, owner.merge(recordings, more), [], ROUNDS)
    if uncorrected:
        policies["successes_alone"], _ = owner.in_rounds("uncorrected", start, recordings, corrects=False)

    played = {name: owner.test(name, each, episodes) for name, each in policies.items()}
    outcomes = {name: each["outcomes"] for name, each in played.items()}
    rounds = [bench.folder / f"corrected_{number}/offline.json" for number in range(1, ROUNDS + 1)]
    return {name: percent(each) for name, each in outcomes.items()} | {
        "seed": seed,
        "size": size,
        "rates": {name: figures(each) for name, each in outcomes.items()},
        "over_more_demonstrations": paired_test(outcomes["after"], outcomes["more_demonstrations"]).as_dict(),
        "gentleness": {name: each["gentleness"] for name, each in played.items()},
        "minutes_on_the_arm": {"attempts": minutes, "more_demonstrations": minutes_in(more)},
        "seconds_of_training": [json.loads(file.read_text())["wall_seconds"] for file in rounds],
    }


def second_task(bench: Bench, seed: int = 41, episodes: int = 100) -> Result:
    """Is a task forgotten that gets no attempts? It has the first one's scene, and another place for the block."""
    owner = Owner(bench, seed, "small")
    worlds = {"attempted": owner.world, "other": add_a_second_task(owner.world)}
    shown = [owner.demonstrate(name, RECORDINGS, seed + 1000 * n, worlds[name]) for n, name in enumerate(worlds)]
    recordings = owner.merge(*shown)
    policies = {"before": owner.clone(recordings, "expert_steps=3000")}
    policies["after"], _ = owner.in_rounds("corrected", policies["before"], recordings, corrects=True)

    def on_each_task(name: str) -> dict[str, list[bool]]:
        return {
            task: owner.test(f"{name}_{task}", policies[name], episodes, f"env.task={world['task']}")["outcomes"]
            for task, world in worlds.items()
        }

    return by_task({name: on_each_task(name) for name in policies}) | {"seed": seed}


def attempts_in_the_twin(bench: Bench, seed: int = 1, episodes: int = 100) -> Result:
    """After `from_recordings --tidy`, with its --dir: the same coaching, with the clone's attempts labelled too."""
    attempts = bench.folder / "uncorrected_attempts"
    start = bench.folder / "start"
    if not attempts.exists():
        attempt(draw_desk(seed, bench.folder / "desk"), start, np.random.default_rng([2029, seed]), False, attempts)
    twin = [f"--config-dir={bench.folder / 'twin'}", "env=twin", f"env.image_size={SIZES['small'].image_size}"]
    training = ["algo=coach", *SIZES["small"].training, f"policy.path={start}", f"seed={seed}"]
    run = bench.flowrl("train", "with_attempts", *twin, *training, f"algo.attempts=[{attempts}]")
    cap, limits = as_the_card_says(bench.folder / "twin")
    runs = {"after": bench.folder / "run", "after_with_attempts": run}
    played = {name: at_the_desk(bench, name, each, episodes, cap, *limits, hold=5) for name, each in runs.items()}
    result = {name: figures(each["outcomes"]) | {"gentleness": each["gentleness"]} for name, each in played.items()}
    prediction = json.loads((run / "attempts.json").read_text())
    return result | {"prediction": prediction, "minutes_on_the_arm": minutes_in(attempts), "cost": cost(run)}


def minutes_in(dataset: Path) -> float:
    info = json.loads((dataset / "meta/info.json").read_text())
    return info["total_frames"] / info["fps"] / 60


class RecordedArm(SO101Env):
    """Gives each step to a `recorder`, as `lerobot-rollout` would."""

    recorder: Recorder
    by_hand = False
    has_succeeded = False

    def step(self, action: np.ndarray) -> Any:
        seen = self.observe()
        joints = dict(zip(self.joint_names, seen["agent_pos"], strict=True))
        self.recorder.add(joints | seen["pixels"], dict(zip(self.joint_names, action, strict=True)), self.by_hand)
        result = super().step(action)
        self.has_succeeded = result[4]["is_success"]
        return result


class Watcher:
    """Sees what an owner would: jaws that close on nothing or shove the table, a dropped block, or no progress."""

    def __init__(self, env: SO101Env) -> None:
        self._env = env
        self._has_opened = self._has_lifted = False

    def sees_trouble(self, step: int) -> bool:
        env = self._env
        jaw = env.data.qpos[5]
        is_touched = env.pads_touching("block") > 0
        is_over_the_box = math.dist(env.middle("block")[:2], env.middle("box")[:2]) < env.extents["box"].half[:2].min()
        self._has_opened |= jaw > 0.45
        self._has_lifted |= is_touched and env.middle("block")[2] > 0.035
        is_lost = (self._has_lifted or (self._has_opened and jaw < 0.1)) and not (is_touched or is_over_the_box)
        return is_lost or env.strain.table_force > SHOVE or step > (ENDS_BY if self._has_lifted else GRASPS_BY)


def attempt(world: dict[str, Any], checkpoint: Path, rng: np.random.Generator, corrects: bool, root: Path) -> None:
    env = RecordedArm(**world, limits={"joint_speed": Limits.joint_speed})  # which brings the cap
    env.render_on_step = env.render_on_reset = False
    adapter = load_adapter(PolicyConfig(str(checkpoint), device="cpu"))
    policy = StockPolicy.of(adapter)
    with new_dataset(dict.fromkeys(world["cameras"], world["image_size"]), 30, root, COLUMNS) as dataset:
        for _ in range(ATTEMPTS):
            env.reset(seed=int(rng.integers(10_000_000, 2**31)))
            env.recorder = Recorder(dataset, dataset.features, INSTRUCTION, 0)
            env.by_hand = env.has_succeeded = False
            watcher = Watcher(env)
            takes_over_at = math.inf
            actions: list[np.ndarray] = []
            for step in range(STEPS):
                if not actions:
                    seen = env.observe()
                    batch = {key: each[None] for key, each in images_in(seen).items()}
                    batch["observation.state"] = seen["agent_pos"][None]
                    actions = list(policy.act(batch, [INSTRUCTION], sample_normal([rng], adapter.noise_shape))[0])
                env.step(actions.pop(0))
                if corrects and watcher.sees_trouble(step):
                    takes_over_at = min(takes_over_at, step + REACTION)
                if env.has_succeeded or step >= takes_over_at:
                    break
            if corrects and not env.has_succeeded:
                env.by_hand = True
                Person(env, world, rng).take_over()
            env.recorder.save(env.has_succeeded)


if __name__ == "__main__":
    runner.run(on_the_arm)
