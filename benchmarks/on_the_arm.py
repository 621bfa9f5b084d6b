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
from hidden_desk import INSTRUCTION, STEPS, Person, draw_desk, new_dataset, record
from runner import Bench, Result, cost, figures, percent

ROUNDS = 3
ATTEMPTS = 30
REACTION = 15  # steps
GRASPS_BY, ENDS_BY = 240, 380  # steps, after which the owner loses patience
SHOVE = 20  # newtons on the table, which an owner would notice
TRAINING = {"small": ["algo.train_backbone=true", "algo.teach_lr=3e-3"], "real": []}


def on_the_arm(
    bench: Bench, seed: int = 41, size: str = "small", episodes: int = 100, uncorrected: bool = False
) -> Result:
    """The seed draws the desk. More demonstrations get as many minutes of the arm, and the same training.

    --uncorrected adds rounds without takeovers, which clone the successes alone.
    """
    kind = SIZES[size]
    world = draw_desk(seed, bench.folder / "desk", kind.image_size)
    recordings = bench.folder / "recordings"
    if not recordings.exists():
        record(world, seed, RECORDINGS, recordings)
    start = bench.flowrl("starter", "start", *kind.cloning, f"dataset={recordings}", f"seed={seed}")

    def learn(name: str, policy: Path, demonstrations: Path, attempts: list[Path], rounds: int = 1) -> Path:
        data = [f"algo.demonstrations={demonstrations}", f"algo.attempts={json.dumps(list(map(str, attempts)))}"]
        training = [*TRAINING[size], f"algo.cache={bench.folder / 'frames'}", f"train.iterations={10 * rounds}"]
        return bench.flowrl("train", name, "algo=offline", f"policy.path={policy}", *data, *training, f"seed={seed}")

    def in_rounds(name: str, corrects: bool) -> tuple[Path, list[Path]]:
        policy, datasets = start, []
        for number in range(1, ROUNDS + 1):
            datasets.append(bench.folder / f"{name}_attempts_{number}")
            if not datasets[-1].exists():
                attempt(world, policy, np.random.default_rng([2028, seed, number]), corrects, datasets[-1])
            policy = learn(f"{name}_{number}", policy, recordings, datasets)
        return policy, datasets

    policies = {"before": start}
    policies["after"], attempts = in_rounds("corrected", corrects=True)
    minutes = sum(map(minutes_in, attempts))
    more = bench.folder / "more_recordings"
    if not more.exists():
        record(world, seed + 1000, math.ceil(RECORDINGS * minutes / minutes_in(recordings)), more)
    merged = bench.folder / "all_recordings"
    if not merged.exists():
        aggregate_datasets(["local/desk"] * 2, "local/all", roots=[recordings, more], aggr_root=merged)
    policies["more_demonstrations"] = learn("more", start, merged, [], ROUNDS)
    if uncorrected:
        policies["successes_alone"], _ = in_rounds("uncorrected", corrects=False)

    any_force = "env.limits.table_force=null"  # a dataset shows none, and the owner's own recordings press
    played = {name: at_the_desk(bench, f"{name}_played", each, episodes, any_force) for name, each in policies.items()}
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
