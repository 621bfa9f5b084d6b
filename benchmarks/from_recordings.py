"""From an owner's recordings alone to a better policy at their desk, which flowrl never sees."""

import functools
import json
import shlex
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

import runner
from flowrl.adapters.stock import StockPolicy
from flowrl.base.rates import paired_test
from flowrl.config import build, cli
from flowrl.data.recordings import open_dataset, read_trajectories
from flowrl.envs.so101.cameras import CameraPose
from flowrl.envs.so101.kinematics import yaw_matrix
from flowrl.envs.so101.twin.motion import top_speed
from flowrl.envs.so101.units import arm_units
from flowrl.evaluation.scoring import evaluate
from flowrl.rollout.actors import FlowActor, StockActor
from flowrl.rollout.player import Player
from hidden_desk import STEPS, draw_desk, record
from runner import TEST_SEED, Bench, Result, cost, figures, on_test_seeds, percent, summary_of
from untidy_desk import UntidyArm, UntidyDesk

RECORDINGS = 30
PAN_AXIS = np.array([0.0388353, 0, 0])


@dataclass(frozen=True)
class Size:
    """A kind of policy, and the settings of each command for it."""

    image_size: list[int]
    cloning: list[str]
    training: list[str]
    cloning_with_replays: list[str]


SIZES = {
    "small": Size(
        image_size=[48, 64],
        cloning=["expert_steps=1500"],
        training=["preset=small_policy"],
        cloning_with_replays=["episodes=200", "stride=3", "train_backbone=true"],
    ),
    "real": Size(
        image_size=[96, 128],
        cloning=["recipe=real", "episodes=null", "stride=4", "expert_steps=1500"],
        training=[
            *("preset=full_size", "train.iterations=12", "algo.teach_steps=200", "algo.teach_lr=3e-3"),
            *("eval.episodes=1", "eval.validation_episodes=0", "eval.zero_noise=false", "eval.as_trained=false"),
        ],
        cloning_with_replays=["episodes=100", "stride=8"],
    ),
}
BUDGETS = {
    "": (),
    "_half": ("algo.teach_steps=125",),
    "_quarter": ("algo.teach_steps=90", "train.iterations=3", "train.episodes=384"),
}


def from_recordings(
    bench: Bench,
    seed: int = 21,
    size: str = "small",
    episodes: int = 100,
    tidy: bool = False,
    tolerance: float = 0.005,
    fit_only: bool = False,
    no_replay_clone: bool = False,
) -> Result:
    """The seed draws the desk. The size `real` has SmolVLA's backbone, frozen.

    A --tidy desk shares its rendering with the twin, and has no failed recordings.
    """
    desk = None if tidy else UntidyDesk(seed, bench.folder / "desk", RECORDINGS)
    world = desk.world if desk else draw_desk(seed, bench.folder / "desk")
    recordings = bench.folder / "recordings"
    if desk and not recordings.exists():
        desk.save(recordings, videos=True)
    if not recordings.exists():
        record(world, seed, RECORDINGS, recordings)
    task = bench.folder / "desk/owner.yaml"
    twin = bench.flowrl("match", "twin", f"dataset={recordings}", f"task={task}", f"tolerance={tolerance}")
    result = {"seed": seed, "looks": desk and desk.looks, "fit": fit_errors(world, twin)}
    return result if fit_only else result | learn(bench, desk, size, seed, episodes, not no_replay_clone)


def learn(bench: Bench, desk: UntidyDesk | None, size: str, seed: int, count: int, replay_clone: bool) -> Result:
    kind = SIZES[size]
    suffix = "" if size == "small" else f"_{size}"
    recordings = bench.folder / "recordings"
    cloning = [*kind.cloning, f"dataset={recordings}", f"seed={seed}"]

    start = bench.flowrl("starter", f"start{suffix}", *cloning)
    run, after = coached(bench, desk, kind, start, suffix, count, f"seed={seed}")
    cap, _ = as_the_card_says(bench.folder / "twin")
    unlimited = (cap, "env.limits.table_force=null", "env.limits.joint_speed=null")  # which favours the alternatives
    play = functools.partial(at_the_desk, bench, untidy=desk)
    played = {
        "after": after,
        "before": play(f"before{suffix}", start, count, *unlimited),
        "zero_noise": play(f"zero_noise{suffix}", start, count, *unlimited, zero_noise=True),
    }
    if replay_clone:
        going_on = [f"backbone={start}"] if size == "small" else []
        replays = (*in_the_twin(bench, kind), *kind.cloning_with_replays, *going_on)
        mixed = bench.flowrl("starter", f"replay_clone{suffix}", *cloning, *replays)
        executed = json.loads((run / "last/config.json").read_text())["n_action_steps"]
        played["replay_clone"] = play(f"replays{suffix}", mixed, count, *unlimited, f"policy.n_action_steps={executed}")

    summary = summary_of(run)
    dataset = open_dataset(str(recordings), "dataset")
    speeds = [
        top_speed(arm_units("degrees").to_radians(log.states), round(dataset.fps)) for log in read_trajectories(dataset)
    ]
    return {
        "size": size,
        **{name: percent(each["outcomes"]) for name, each in played.items()},
        "at_the_desk": {name: figures(each["outcomes"]) for name, each in played.items()},
        "paired": paired_test(played["after"]["outcomes"], played["before"]["outcomes"]).as_dict(),
        "in_the_twin": {"before": summary["baseline"], "after": summary["final"], "history": summary["history"]},
        "top_joint_speed": {"recordings": spread(speeds)}
        | {name: spread(each["speeds"]) for name, each in played.items()},
        "table_force": {name: spread(each["forces"]) for name, each in played.items()},
        "episodes_that_press": {name: sum(force > 3 for force in each["forces"]) for name, each in played.items()},
        "gentleness": {name: each["gentleness"] for name, each in played.items()},
        "cost": cost(run),
    }


def in_the_twin(bench: Bench, kind: Size) -> list[str]:
    return [f"--config-dir={bench.folder / 'twin'}", "env=twin", f"env.image_size={kind.image_size}"]


def coached(
    bench: Bench, desk: UntidyDesk | None, kind: Size, start: Path, suffix: str, count: int, *settings: str
) -> tuple[Path, dict[str, Any]]:
    """A run in the twin, and how its result plays at the desk, as its card says."""
    training = ("algo=coach", *kind.training, f"policy.path={start}", *settings)
    run = bench.flowrl("train", f"run{suffix}", *in_the_twin(bench, kind), *training)
    cap, limits = as_the_card_says(bench.folder / "twin")
    duration = max(STEPS, 2 * yaml.safe_load((bench.folder / "twin/task.yaml").read_text())["steps"])
    return run, at_the_desk(bench, f"after{suffix}", run, count, cap, *limits, hold=5, duration=duration, untidy=desk)


def fewer_passes(bench: Bench, seed: int = 21, episodes: int = 100, tidy: bool = False) -> Result:
    """After `from_recordings`, with its --dir: its run, and two with a half and a quarter of the backbone passes."""
    desk = None if tidy else UntidyDesk(seed, bench.folder / "desk", RECORDINGS)
    rows = []
    for suffix, budget in BUDGETS.items():
        settings = (f"seed={seed}", *budget)
        run, played = coached(bench, desk, SIZES["small"], bench.folder / "start", suffix, episodes, *settings)
        rows.append({"settings": budget} | cost(run) | figures(played["outcomes"]))
    return {"seed": seed, "budgets": rows}


def through_lerobot_rollout(bench: Bench, seed: int = 21, episodes: int = 60) -> Result:
    """After `from_recordings`, with its --dir: the card's rate in the twin, and that of the card's own command."""
    test = (*on_test_seeds(episodes), "eval.zero_noise=false", "env.workers=0")
    export = bench.flowrl("export", "export", f"policy.path={bench.folder / 'run'}", *test)
    command = next(
        line for line in (export / "README.md").read_text().splitlines() if line.startswith("lerobot-rollout")
    )
    attempts = bench.folder / "attempts"
    flags = ["--strategy.discover_packages_path=flowrl.attempts", "--strategy.type=attempts", "--dataset.video=false"]
    flags += [f"--strategy.first_seed={TEST_SEED}", f"--dataset.num_episodes={episodes}", f"--dataset.root={attempts}"]
    flags.append(f"--dataset.fps={open_dataset(str(bench.folder / 'recordings'), 'dataset').fps:g}")
    bench.lerobot("rollout", f"{command} {shlex.join(flags)} --dataset.repo_id=local/rollout_twin", export)
    outcomes = [each.success for each in read_trajectories(open_dataset(str(attempts), "dataset"))]
    card = json.loads((export / "export.json").read_text())
    return {"seed": seed, "card": card["stock"], "card_before": card["before_rl"], "rollout": figures(outcomes)}


def fit_errors(world: dict[str, Any], twin: Path) -> dict[str, Any]:
    """No recording shows the pan joint's zero, so a fixed camera is also compared with the desk turned by that."""
    fitted, found = yaml.safe_load((twin / "env/twin.yaml").read_text()), json.loads((twin / "match.json").read_text())
    turn, cameras = yaw_matrix(np.radians(world["desk"]["joint_offsets"][0])), {}
    for name in fitted["cameras"]:
        true, ours = CameraPose(**world["camera_poses"][name]), CameraPose(**fitted["camera_poses"][name])

        def errors(position: np.ndarray, axes: np.ndarray, ours: CameraPose = ours) -> dict[str, float]:
            angle = Rotation.from_matrix(axes.T @ ours.axes).magnitude()
            return {"mm": 1000 * float(np.linalg.norm(position - ours.position)), "degrees": float(np.degrees(angle))}

        cameras[name] = {"mount": true.mount, "fovy": ours.fovy - true.fovy} | errors(
            np.array(true.position), true.axes
        )
        if true.mount == "table":
            cameras[name]["from_the_base"] = errors(np.array(true.position), true.axes)
            cameras[name] |= errors(turn @ (true.position - PAN_AXIS) + PAN_AXIS, turn @ true.axes)
    ours, true = fitted["desk"], world["desk"]
    return {
        "cameras": cameras,
        "joint_zeros_degrees": np.subtract(ours["joint_offsets"], true["joint_offsets"]).tolist(),
        "table_height_mm": 1000 * (ours["table_height"] - true["table_height"]),
        "delay_steps": ours["delay"] - true["delay"],
        "shadows": true["shadows"],
    } | {name: found[name] for name in ("recordings", "replayed", "replay_episodes", "seconds")}


def at_the_desk(
    bench: Bench,
    name: str,
    policy: Path,
    count: int,
    *settings: str,
    zero_noise: bool = False,
    hold: float = 0,
    duration: int = STEPS,
    untidy: UntidyDesk | None = None,
) -> dict[str, Any]:
    """Each episode's outcome and strain. Nothing stops the arm, but a success counts only within any limits.

    A small policy is played by lerobot's own loader and sampling. lerobot would run the real backbone in bf16, which
    most CPUs emulate at a seventh of the speed, so that is played by flowrl's forward pass, with the same weights.
    """

    def play() -> dict[str, Any]:
        desk = [f"--config-dir={bench.folder / 'desk'}", "env=desk", "env.batch=20", *settings, *bench.machine]
        config = cli.parse("eval", [*desk, f"policy.path={policy}"])
        env = replace(config.env, workers=0) if untidy else config.env  # its renderer cannot be sent to a worker
        with build.pool(env, untidy and functools.partial(UntidyArm.make, untidy, env)) as pool:
            adapter = build.adapter(config.policy, pool.spec)
            stock = StockPolicy.of(adapter)
            actor = StockActor(stock, adapter, zero_noise) if stock.in_fp32 else FlowActor.of(adapter, zero_noise)
            test_seeds = range(TEST_SEED, TEST_SEED + count)
            played = evaluate(Player(pool), actor, test_seeds, hold_seconds=hold, duration=duration)
        return {
            "outcomes": played.outcomes.tolist(),
            "speeds": [each.strain.joint_speed for each in played.episodes],
            "forces": [each.strain.table_force for each in played.episodes],
            "gentleness": asdict(played.summary().gentleness),
        }

    return bench.remember(f"{name}_{count}", play)


def as_the_card_says(twin: Path) -> tuple[str, list[str]]:
    """The settings that give the desk's arm the twin's cap, and hold it to the twin's limits."""
    fitted = yaml.safe_load((twin / "env/twin.yaml").read_text())
    cap = f"env.desk.max_relative_target={fitted['desk']['max_relative_target']}"
    return cap, [f"env.limits.{name}={value}" for name, value in fitted["limits"].items()]


def spread(values: list[float]) -> dict[str, float]:
    return {"median": float(np.median(values)), "most": max(values)}


if __name__ == "__main__":
    runner.run(from_recordings)
