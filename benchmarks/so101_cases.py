"""The learning benchmarks on the simulated SO-101."""

from pathlib import Path

import yaml

from fair_start import clone, fair_start
from flowrl.base.rates import paired_test
from flowrl.envs import file_of_task
from real_world import write_world
from runner import UNSCORED, Bench, Result, by_task, cost, figures, on_test_seeds, own_evaluation, percent, summary_of

MOVED = (
    "env.camera_poses={front:{position:[0.45,-0.09,0.28],target:[0.19,0.05,0.05]},wrist:{target:[0.018,0,-0.125]}}",
    "env.randomize={lighting:0.3,colors:0.2,mass:0.5,friction:0.3}",
    "train.iterations=20",
)
SCHEDULES = {"plain": (), "rtc": ("deploy.rtc=true", "deploy.delay=3")}
ON_THE_STARTER = ("backbone=starter", "train_backbone=true")
COACH_WHOLE = ("algo=coach", "algo.train_backbone=true")
STACK = str(file_of_task("so101_stack"))


def pick(bench: Bench, seed: int = 0, moved: bool = False) -> Result:
    """The demo policy through the coach's defaults. --moved has other cameras and physics than it was cloned with."""
    run = bench.flowrl("train", "coach", "algo=coach", f"seed={seed}", *on_test_seeds(200), *MOVED * moved)
    after = bench.lerobot_eval("after", "coach", run / "last", 200)
    result = {"scene": "moved" if moved else "usual", "seed": seed, "after": percent(after)}
    return result | {"coach": cost(run) | figures(after), "own_evaluation": own_evaluation(run)}


def pick_real(bench: Bench, episodes: int = 200) -> Result:
    """A clone on SmolVLA's real backbone through the coach's defaults."""
    start = bench.flowrl("starter", "real", "recipe=real")
    run = bench.flowrl("train", "coach", "algo=coach", f"policy.path={start}", *UNSCORED)
    result = {"cost": cost(run)}
    for name, policy in {"before": start, "zero_noise": start, "after": run / "last"}.items():
        played = bench.own_pass(name, f"policy.path={policy}", episodes=episodes, zero_noise=name == "zero_noise")
        result[name] = figures(played)
    return result


def lora(bench: Bench, seed: int = 0, episodes: int = 100) -> Result:
    """Does LoRA teach the real backbone what a frozen one cannot learn?

    A clone that has seen no randomisation is coached with it, on a frozen backbone. Three runs then go on from there:
    still frozen, with LoRA on the last two vision layers, and with LoRA on every layer.
    """
    scene = "randomize=sensible"
    # Each observation now costs a pass through the backbone and back, so a CPU affords three eighths of the default's.
    with_lora = ("algo.lora_rank=16", "algo.teach_steps=75", "algo.teach_batch=16")

    def coach(name: str, policy: Path, *settings: str) -> Path:
        return bench.flowrl("train", name, "algo=coach", f"policy.path={policy}", scene, *settings, *UNSCORED)

    def outcomes(name: str, policy: Path) -> list[bool]:
        return bench.own_pass(name, f"policy.path={policy}", scene, episodes=episodes, zero_noise=name == "zero_noise")

    start = bench.flowrl("starter", "start", "recipe=real", f"seed={seed}")
    runs = {"first": coach("first", start, "train.iterations=8", f"seed={seed}")}
    ways = {"lora": (*with_lora, "algo.lora_layers=2"), "frozen": (), "all_layers": with_lora}
    for name, settings in ways.items():  # another seed, for other training episodes
        runs[name] = coach(name, runs["first"] / "last", "train.iterations=6", f"seed={seed + 1}", *settings)
    played = {name: outcomes(name, run / "last") for name, run in runs.items()}
    result = {name: figures(outcomes(name, start)) for name in ("start", "zero_noise")}
    result |= {name: cost(run) | figures(played[name]) for name, run in runs.items()}
    for other in ("frozen", "all_layers"):
        result[f"lora_against_{other}"] = paired_test(played["lora"], played[other]).as_dict()
    return result | {"seed": seed}


def deployment(bench: Bench, episodes: int = 200) -> Result:
    """Whether a gain survives `lerobot-rollout`'s real-time chunking, for a small policy with chunks of 50."""
    start = bench.flowrl("starter", "start", "backbone=starter", "chunk_size=50", "n_action_steps=16")
    training = (f"policy.path={start}", "algo=coach", "eval.episodes=1", "eval.zero_noise=false", "eval.videos=0")
    policies = {"before": start}
    result: Result = {"before": {}}
    for name, whole_chunk in (("after", True), ("executed_positions_only", False)):
        policies[name] = bench.flowrl("train", name, *training, f"algo.whole_chunk={whole_chunk}")
        result[name] = {"cost": cost(policies[name])}
    for name, policy in policies.items():
        for schedule, settings in SCHEDULES.items():
            zero_noise = (name, schedule) == ("before", "plain")
            test = ("env=so101_pick", *on_test_seeds(episodes), *settings, f"eval.zero_noise={zero_noise}")
            found = bench.success(f"{name}_{schedule}", f"policy.path={policy}", *test)
            result[name][schedule] = found["policy"]
            if zero_noise:
                result["zero_noise"] = found["zero_noise"]
    return result


def own_task(bench: Bench, task: str = STACK, demonstrations: float = 8) -> Result:
    """From a task file to an improved policy. The search for a fair start begins at so many demonstrations."""
    env = f"env.task={task}"
    start, recipe = fair_start(bench, [env], ON_THE_STARTER, demonstrations)
    test = (*on_test_seeds(200), "eval.validation_episodes=64")
    run = bench.flowrl("train", "coach", env, *COACH_WHOLE, f"policy.path={start}", *test)
    before, after = bench.before_and_after(run, start, 200)
    result = {"before": percent(before), "after": percent(after), "zero_noise": summary_of(run)["zero_noise"]}
    return result | {"start": recipe | figures(before), "coach": cost(run) | figures(after)}


def more_demonstrations(bench: Bench, task: str = STACK) -> Result:
    """What a task file's owner can do without any RL: clone 50 demonstrations."""
    dataset = bench.flowrl("demos", "demos", f"env.task={task}", "episodes=50")
    policy, recipe = clone(bench, dataset, ON_THE_STARTER, 50)
    found = bench.success("test", f"env.task={task}", f"policy.path={policy}", *on_test_seeds(200))
    return recipe | {"clone": found["policy"], "zero_noise": found["zero_noise"]}


def colors(bench: Bench, demonstrations: float = 40, episodes: int = 100) -> Result:
    """Whether a policy follows its instruction: each initial state is played once for each colour."""
    env = "env=so101_pick_color"
    start, recipe = fair_start(bench, [env], ON_THE_STARTER, demonstrations, tasks=2)
    budget = ("train.episodes=192", "algo.teach_steps=320", "train.iterations=16", "algo.practice_rounds=12")
    training = (*COACH_WHOLE, "eval.episodes=32", "eval.videos=0", *budget)
    run = bench.flowrl("train", "coach", env, f"policy.path={start}", *training)
    played: dict[str, dict[str, list[bool]]] = {"before": {}, "after": {}}
    for color in ("red", "blue"):
        nothing = ("train.iterations=0", "eval.episodes=1", "eval.validation_episodes=0")  # for its printed command
        bench.flowrl("train", color, f"env.task={_only(color, bench.folder)}", f"policy.path={start}", *nothing)
        for name, checkpoint in (("after", run / "last"), ("before", start)):
            played[name][color] = bench.lerobot_eval(f"{name}_{color}", color, checkpoint, episodes)
    for outcomes in played.values():
        outcomes["both"] = list(map(min, outcomes["red"], outcomes["blue"]))
    return by_task(played) | {"start": recipe, "coach": cost(run)}


def _only(color: str, folder: Path) -> Path:
    """A seed places the cubes before it chooses one, so this task has the same initial states."""
    task = yaml.safe_load(file_of_task("so101_pick_color").read_bytes())
    task["goal"][0]["object"] = f"{color}_cube"
    (folder / f"{color}.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    return folder / f"{color}.yaml"


def other_world(bench: Bench, seed: int = 0, variant: str = "full", episodes: int = 200) -> Result:
    """Does a gain survive leaving the simulator? Train with 50 demonstrations from a world that training never sees.

    The other variants are no_randomisation and no_demonstrations.
    """
    real = write_world(bench.folder / "world")
    recorded = bench.flowrl("demos", "recorded", *real, "episodes=50")
    shared, dataset = {
        "full": (["randomize=sensible"], [f"dataset={recorded}"]),
        "no_randomisation": ([], [f"dataset={recorded}"]),
        "no_demonstrations": (["randomize=sensible"], []),
    }[variant]
    cloning = ("env=so101_pick", "episodes=200", "stride=5", *ON_THE_STARTER)
    start = bench.flowrl("starter", f"{variant}_start", *cloning, f"seed={seed}", *shared, *dataset)
    training = (*COACH_WHOLE, f"seed={seed}", *shared, *(f"demos.{setting}" for setting in dataset))
    scoring = ("eval.episodes=64", "eval.validation_episodes=64", "eval.zero_noise=false", "eval.videos=0")
    run = bench.flowrl("train", f"{variant}_run", *training, f"policy.path={start}", *scoring)

    test = (*real, *on_test_seeds(episodes), "eval.zero_noise=true")
    found = bench.success(f"{variant}_test", *test, f"policy.path={run}", f"baseline={start}")
    before, after = (100 * found[which]["successes"] / episodes for which in ("baseline", "policy"))
    in_simulation = {"before": summary_of(run)["baseline"], "after": summary_of(run)["final"]}
    result = {"variant": variant, "before": before, "after": after}
    return result | {"in_that_world": found, "in_simulation": in_simulation} | cost(run)
