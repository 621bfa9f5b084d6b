"""The tables of success rates, and of what they cost."""

from collections.abc import Sequence

from cells import COSTS, Files, Result, Rows, costs, each, interval, number, percent, pooled
from recipes import RECIPES

SEEDS = (0, 1, 2)
DESKS = {"20, small": "20", "21, small": "21", "24, small": "24", "40, small": "40", "21, real": "21_real"}
FULL_SIZE_RUNS = {"frugal": "coach", "users": "coach", "frugal_ppo": "ppo"}
TASK_FILES = ("drawer", "stack", "push")
OUTSIDE_TASKS = {f"Meta-World `{task}`": task for task in ("push-v3", "pick-place-v3", "drawer-open-v3")}
OUTSIDE_TASKS["so101-nexus, Touch"] = "so101_nexus"
GENTLE = "Broke a limit; still held after 5 s †"


def desks(read: Files) -> Rows:
    yield "Desk and backbone", "Before", "Zero noise", "Cloned with replays, no RL", "After the coach", *COSTS
    for desk, name in DESKS.items():
        result = read(f"from_recordings_{name}")
        rates = (result["at_the_desk"].get(policy) for policy in ("before", "zero_noise", "replay_clone", "after"))
        yield desk, *map(interval, rates), *costs(result["cost"])


def gentleness(read: Files) -> Rows:
    speed_head = "Top joint speed: recordings / after"
    yield "Desk and backbone", speed_head, "Episodes that press: before / after", "Peak force after, N", GENTLE
    for desk, name in DESKS.items():
        result = read(f"from_recordings_{name}")
        speeds = each(number(result["top_joint_speed"][side]["most"]) for side in ("recordings", "after"))
        presses = each(number(result["episodes_that_press"][side]) for side in ("before", "after"))
        after = result["gentleness"]["after"]
        yield desk, speeds, presses, f"{after['table_force']:.1f}", _held({"gentleness": after})


def untidy(read: Files) -> Rows:
    yield (
        "Desk",
        "Cameras",
        "Its other troubles",
        "Verdict",
        "Pixels",
        "Block / box, mm",
        "Replays",
        "Failures among them",
        "Seconds",
    )
    for desk in read("twins")["desks"]:
        looks = desk["looks"]
        troubles = {
            f"{looks['fps']} fps": looks["fps"] != 30,
            "16:9": looks["wide"] and 0 in looks["cameras"],
            "knock": looks["knocked_before"] and 0 in looks["cameras"],
            f"roll {looks['roll_zero']:.0f}°": looks["roll_zero"],
            "bowl": looks["bowl"],
            "two colours": looks["other_half"],
            f"{looks['like_the_arm']} like the arm": looks["like_the_arm"] != "nothing",
        }
        cameras = each(("fixed", "wrist")[number] for number in looks["cameras"])
        errors = [each(f"{error:.1f}" for error in desk.get(unit, {}).values()) for unit in ("pixels", "mm")]
        replays = desk.get("replayed", ""), desk.get("failures_replayed", "")
        named = ", ".join(filter(troubles.get, troubles))
        yield desk["seed"], cameras, named, desk["verdict"], *errors, *replays, number(desk["seconds"])


def deployment(read: Files) -> Rows:
    result = read("deployment")
    before = result["before"]
    yield "Policy", "Plain", "Real-time chunking", "Jerk", *COSTS
    yield "Before", interval(before["plain"]), interval(before["rtc"]), 1, *[""] * len(COSTS)
    yield "Zero noise, no RL", interval(result["zero_noise"]), interval(None), "", *[""] * len(COSTS)
    for title, name in {"Coach": "after", "Coach, `algo.whole_chunk=false`": "executed_positions_only"}.items():
        run = result[name]
        jerk = f"{run['rtc']['jerk'] / before['rtc']['jerk']:.2f}"
        yield title, interval(run["plain"]), interval(run["rtc"]), jerk, *costs(run["cost"])


def full_size(read: Files) -> Rows:
    yield "Clone and algorithm", "Before", "Zero noise, no RL", "After", "Episodes gained / lost", *COSTS
    for name, algo in FULL_SIZE_RUNS.items():
        result = read(f"full_size_{name}")
        rates = result["start"], result["zero_noise"], result[algo]
        changed = each(number(result["paired"][side]) for side in ("gained", "lost"))
        yield f"`{result['clone']}`, `{algo}`", *map(interval, rates), changed, *costs(result[algo])


def full_size_deployed(read: Files) -> Rows:
    result = read("full_size_users")
    rtc = result["rtc"]
    jerk = rtc["after"]["jerk"] / rtc["before"]["jerk"]
    yield "Policy", "Plain", "Real-time chunking †", "Jerk"
    yield "Before", interval(result["start"]), interval(rtc["before"]), 1
    yield "Coach", interval(result["coach"]), interval(rtc["after"]), f"{jerk:.2f}"


def pick(read: Files) -> Rows:
    yield "Scene and seed", "Before †", "Zero noise †", "Coach", "Relative jerk", GENTLE, *COSTS
    for name in (f"{scene}_{seed}" for scene in ("pick", "pick_moved") for seed in SEEDS):
        result = read(name)
        scores = _scores_and_jerk(result["own_evaluation"], result["coach"])
        yield f"{result['scene'].title()}, {result['seed']}", *scores, *costs(result["coach"])


def pick_real(read: Files) -> Rows:
    result = read("pick_real")
    yield "Before", "Zero noise", "Coach", *COSTS
    yield *(interval(result[policy]) for policy in ("before", "zero_noise", "after")), *costs(result["cost"])


def lora(read: Files) -> Rows:
    result = read("lora")
    yield "Policy", "Success", *COSTS
    yield "The clone", interval(result["start"]), *[""] * len(COSTS)
    yield "Zero noise, no RL", interval(result["zero_noise"]), *[""] * len(COSTS)
    runs = {"8 iterations, frozen": "first", "6 more, frozen": "frozen", "6 more with LoRA instead": "all_layers"}
    runs["The same, `algo.lora_layers=2`"] = "lora"
    for title, name in runs.items():
        yield title, interval(result[name]), *costs(result[name])


def recipes(read: Files) -> Rows:
    yield "Recipe and seed", "Before †", "Zero noise †", "After", "Relative jerk", GENTLE, *COSTS
    for recipe in RECIPES:
        for result in read.of_each_seed(f"recipes_{recipe}"):
            scores = _scores_and_jerk(result["own_evaluation"], result["after"])
            yield f"`{recipe}`, {result['seed']}", *scores, *costs(result["cost"])


def real_ppo(read: Files) -> Rows:
    result = read("real_ppo")
    yield "Before", "Zero noise", "PPO", "Paired p, over zero noise", *COSTS
    rates = (interval(result[policy]) for policy in ("before", "zero_noise", "after"))
    yield *rates, f"{result['over_zero_noise']['p_value']:.2g}", *costs(result["cost"])


def attempts_in_the_twin(read: Files) -> Rows:
    result = read("attempts_in_the_twin")
    found = result["prediction"]
    yield "Attempts replayed", "Successes repeated", "Failures repeated", "Frames labelled", "Coach †", "With those †"
    rates = interval(result["after"]), interval(result["after_with_attempts"])
    repeated = interval(found["successes"]), interval(found["failures"])
    yield f"{found['replayed']} of {found['attempts']}", *repeated, number(found["frames"]), *rates


def rollout(read: Files) -> Rows:
    result = read("through_lerobot_rollout")
    yield "The card: before RL", "The card: after", GENTLE, "`lerobot-rollout`, with the card's command"
    yield interval(result["card_before"]), interval(result["card"]), _held(result["card"]), interval(result["rollout"])


def on_the_arm(read: Files) -> Rows:
    policies = {"before": "The clone", "successes_alone": "No takeovers", "more_demonstrations": "More demonstrations"}
    policies["after"] = "Corrections"
    yield "Desk and backbone", *policies.values(), "Paired p, of the last two", "Minutes on the arm", "Peak force, N"
    for name in ("41", "42", "43", "41_real"):
        result = read(f"on_the_arm_{name}")
        forces = (result["gentleness"][policy]["table_force"] for policy in ("before", "more_demonstrations", "after"))
        yield (
            f"{result['seed']}, {result['size']}",
            *(interval(result["rates"].get(policy)) for policy in policies),
            f"{result['over_more_demonstrations']['p_value']:.2g}",
            number(result["minutes_on_the_arm"]["attempts"]),
            each(map(number, forces)),
        )


def second_task(read: Files) -> Rows:
    rates = read("second_task")["rates"]
    yield "Task", "The clone", "Corrections"
    for task, title in {"attempted": "Into the box, which is corrected", "other": "Onto the mat"}.items():
        yield title, interval(rates["before"][task]), interval(rates["after"][task])


def _held(score: Result) -> str:
    """A result from before the limits has no such figure."""
    gentleness = score.get("gentleness")
    return f"{gentleness['broke_a_limit']}; {interval(gentleness['held'])}" if gentleness else "No limits"


def _scores_and_jerk(own: Result, after: Result) -> list[str]:
    rates = own["baseline"], own["zero_noise"], after
    return [*map(interval, rates), f"{own['final']['jerk'] / own['baseline']['jerk']:.2f}", _held(own["final"])]


def task_files(read: Files) -> Rows:
    yield from _single_tasks({f"`{task}.yaml`": read(f"own_task_{task}") for task in TASK_FILES})


def more_demonstrations(read: Files) -> Rows:
    yield "Task", "Demonstrations", "Cloned, no RL †", "Zero noise †"
    for task in TASK_FILES:
        result = read(f"more_demonstrations_{task}")
        yield f"`{task}.yaml`", result["demonstrations"], interval(result["clone"]), interval(result["zero_noise"])


def outside_tasks(read: Files) -> Rows:
    yield from _single_tasks({title: read(f"outside_{task}") for title, task in OUTSIDE_TASKS.items()})


def outside_alternatives(read: Files) -> Rows:
    yield "Task", "Cloned from 300 demonstrations †", "PPO †", "PPO's backbone passes", "PPO's seconds"
    for title, task in OUTSIDE_TASKS.items():
        result = read(f"outside_{task}")
        ppo = result["ppo"]
        spent = number(ppo["backbone_passes"]), number(ppo["wall_seconds"])
        yield title, interval(result["ceiling"]), interval(ppo), *spent


def _single_tasks(results: dict[str, Result]) -> Rows:
    yield "Task", "Demonstrations", "Before", "Zero noise †", "Coach", *COSTS
    for title, result in results.items():
        rates = result["start"], result["zero_noise"], result["coach"]
        yield title, result["start"]["demonstrations"], *map(interval, rates), *costs(result["coach"])


def other_world(read: Files) -> Rows:
    yield "Variant", "Before †", "Zero noise †", "Coach †", "In its own simulator †", *COSTS
    for variant in ("full", "no_randomisation", "no_demonstrations"):
        result = read(f"other_world_{variant}")
        rates = (result["in_that_world"][name] for name in ("baseline", "zero_noise", "policy"))
        at_home = " to ".join(interval(result["in_simulation"][side]) for side in ("before", "after"))
        yield f"`{variant}`", *map(interval, rates), at_home, *costs(result)


def suites(read: Files) -> Rows:
    yield "Task", "Before", "After"
    for name, prefix in {
        "suite_libero": "libero_object/",
        "suite_metaworld": "",
        "colors": "so101_pick_color/",
    }.items():
        result = read(name)
        for task in result["after"]:
            title = f"`{prefix}{task}`{', kept' * (task in result.get('keep', ()))}"
            yield title, *(interval(result["rates"][side][task]) for side in ("before", "after"))


def costs_of_suites(read: Files) -> Rows:
    yield "Run", "Demonstrations of the start", *COSTS
    for title, name in {"LIBERO": "suite_libero", "Meta-World": "suite_metaworld", "Colours": "colors"}.items():
        result = read(name)
        yield title, result["start"]["demonstrations"], *costs(result["coach"])


def headline(read: Files) -> Rows:
    def row(task: str, backbone: str, rates: Sequence[Sequence[Result]]) -> list[str]:
        """Several `rates` in a column are several seeds."""
        return [task, backbone, *(each(map(percent, column)) or "not run" for column in rates)]

    def columns(results: Sequence[Result], *sides: str) -> list[list[Result]]:
        return [[result[side] for result in results] for side in sides]

    yield "Task", "Backbone", "Before", "Zero noise", "After"
    for algorithm, name, side in (("PPO", "recipes_ppo", "after"), ("coach", "pick", "coach")):
        results = read.of_each_seed(name)
        rates = columns([results[0]["own_evaluation"]], "baseline", "zero_noise") + columns(results, side)
        yield row(f"The demo policy, {algorithm}, within limits of force and speed", "Small", rates)
    for backbone, size in {"Small": "small", "SmolVLA's": "real"}.items():
        results = [read(f"from_recordings_{name}")["at_the_desk"] for desk, name in DESKS.items() if size in desk]
        rates = columns(results, "before", "zero_noise", "after")
        yield row("Unseen, untidy simulated desks, from 30 recordings, within limits", backbone, rates)
    for title, algo in {"coach": "coach", "PPO": "ppo"}.items():
        results = [read(f"full_size_{name}") for name, own in FULL_SIZE_RUNS.items() if own == algo]
        yield row(f"The whole 450M model, picking, {title}", "SmolVLA's", columns(results, "start", "zero_noise", algo))
    yield row("A Meta-World task, PPO", "SmolVLA's", columns([read("real_ppo")], "before", "zero_noise", "after"))
    for task, name in {"Three Meta-World tasks": "suite_metaworld", "Three LIBERO tasks": "suite_libero"}.items():
        result = read(name)
        before, after = (
            pooled(result["rates"][side][task] for task in result["tasks"]) for side in ("before", "after")
        )
        yield row(task, "Small", [[before], [], [after]])
