"""The tables of speed, memory and precision."""

from collections.abc import Iterator

from cells import COSTS, Files, Result, Rows, costs, each, interval, number, percent

SIZES = {"Starter": "starter", "Full size": "full"}
PHASES = ("render", "physics", "encode", "denoise", "update", "iteration")
RACE_COSTS = {
    "CPU seconds": "cpu_seconds",
    "Backbone passes": "looks",
    "Rendered episodes": "episodes",
    "Not rendered": "physics_episodes",
}


def _milliseconds(side: Result) -> Iterator[str]:
    for phase in PHASES:
        value = 1000 * side.get(phase, 0)
        yield "" if not value else f"{value:.1f}" if value < 100 else number(value)


def throughput(read: Files) -> Rows:
    yield "", "Render", "Physics", "Encode", "Denoise", "Update", "Whole iteration", "Peak RAM, GB"
    for title, size in SIZES.items():
        result = read(f"throughput_{size}")
        for side in ("reference", "flowrl"):
            yield f"{title}, {side}", *_milliseconds(result[side]), f"{result[side]['peak_ram_gb']:.1f}"
        shares = result["share_of_matmul_rate"]
        cells = (f"{shares[phase]:.0%}" if phase in shares else "" for phase in PHASES)
        yield f"Its share of the matmul rate ({result['matmul_gflops']:.0f} GFLOP/s)", *cells, ""
        if "stock_bf16" in result:
            yield f"{title}, stock bf16", *_milliseconds(result["stock_bf16"]), ""


def speedup(read: Files) -> Rows:
    yield "Times as fast as the reference", "Whole iteration", "Rollouts", "Update", "Update, on the same work"
    for title, size in SIZES.items():
        ratios = read(f"throughput_{size}")["speedup"]
        keys = ("iteration_default", f"rollout_{size}", "update_default", "update_same_work")
        yield title, *(f"{ratios[key]:.1f}" for key in keys)


def precision(read: Files) -> Rows:
    yield "Error", "flowrl in fp32", "With a bf16 backbone", "And a bf16 expert", "Stock lerobot in bf16"
    results = {"The starter, on a CPU": read("precision")}
    results["450M with random weights, on an H100"] = read("gpu_checks")["parts"]["parity"]
    for title, result in results.items():
        yield title, *(f"{result['errors'][name]:.2g}" for name in ("fp32", "bf16_backbone", "bf16", "stock_bf16"))


def gpu_checks(read: Files) -> Rows:
    parts = read("gpu_checks")["parts"]
    outcomes, graphs = list(parts["gpu_tests"]["tests"].values()), parts["parity"]["graphs"]
    yield "Tests that pass", "Milliseconds to denoise 8 chunks", "The same, as a CUDA graph"
    milliseconds = (number(1000 * graphs[name]) for name in ("eager_seconds", "seconds"))
    yield f"{outcomes.count('passed')} of {len(outcomes)}", *milliseconds


def drawing(read: Files) -> Rows:
    result = read("drawing")
    yield "Rendering", "Seconds per episode", "Times as fast"
    for title, way in {
        "lerobot's 480 px at every step": "every_step",
        "The same images, only when the policy is queried": "at_each_look",
        "`env.look=lean`, at 64 px": "lean",
        "None, in the coach's practice": "practice",
    }.items():
        yield title, f"{result['seconds_per_episode'][way]:.2f}", number(result["speedup"][way])


def robometer(read: Files) -> Rows:
    result = read("robometer")
    yield "To get the 4-bit model", "Seconds", "Peak RAM, GB", "Read from the disk, GB"
    for way in ("load, then quantise", "load the export"):
        row = result[way]
        yield way.capitalize(), number(row["seconds"]), f"{row['peak_ram_gb']:.1f}", f"{row['disk_gb']:.1f}"


def commands(read: Files) -> Rows:
    yield "Command", "Size", "Seconds", "Peak RAM, GB", "Beside", "Its seconds", "Times as fast"
    files = ("commands", "commands_on_models", "commands_on_datasets")
    for name, case in (item for file in files for item in read(file)["cases"].items()):
        rows = case["sizes"]
        size = f"{each(number(row['size']) for row in rows)} {case['grows']}"
        ours = [each(f"{row['flowrl'][figure]:.1f}" for row in rows) for figure in ("seconds", "peak_gb")]
        compared = [row for row in rows if "peer" in row]
        theirs = each(f"{row['peer']['seconds']:.1f}" for row in compared)
        ratios = each(f"{row['peer']['seconds'] / row['flowrl']['seconds']:.1f}" for row in compared)
        yield name, size, *ours, case["peer"] or "", theirs, ratios


def race(read: Files) -> Rows:
    results = read.of_each_seed("time_to_success_starter")
    yield "Method", *RACE_COSTS, "Success at the end", "Times as fast as the reference"
    for title, method in {"Reference": "reference", "Coach": "coach"}.items():
        rows = [result[method] for result in results]
        spent = (each(number(row[name]) for row in rows) for name in RACE_COSTS.values())
        ratios = (result["reference"]["cpu_seconds"] / result[method]["cpu_seconds"] for result in results)
        yield title, *spent, each(percent(row["success"]) for row in rows), each(f"{ratio:.1f}" for ratio in ratios)


def real_race(read: Files) -> Rows:
    result = read("time_to_success_real")
    yield "Method", *RACE_COSTS, "Before", "At the end", "Reached the target", "Seconds, over the coach's"
    for title, method in {"Reference": "reference", "Coach": "coach"}.items():
        row = result[method]
        start = row["curve"][0]
        spent = (number(row[name]) for name in RACE_COSTS.values())
        rates = interval(start[start["sampling"]]), interval(row["success"])
        ratio = row["cpu_seconds"] / result["coach"]["cpu_seconds"]
        yield title, *spent, *rates, "Yes" if row["arrived"] else "No", f"{ratio:.1f}"


def fewer_passes(read: Files) -> Rows:
    yield "Settings", "Success at the desk", *COSTS
    for row in read("fewer_passes")["budgets"]:
        yield f"`{' '.join(row['settings']) or 'preset=small_policy'}`", interval(row), *costs(row)


def practice(read: Files) -> Rows:
    yield "Task", "Physics steps to 95%", "Seconds", "Of those, learning", "Share of plain `mj_step`'s rate"
    tasks = {"`so101_pick`": "pick", "The same, `env.workers=2`": "pick_two_workers", "Meta-World `push-v3`": "push-v3"}
    for title, name in tasks.items():
        runs = read(f"practice_{name}")["runs"]
        steps = each(number(run["physics_steps"]) + " (not reached)" * (not run["arrived"]) for run in runs)
        shares = each(f"{share:.0%}" for run in runs if (share := run["practice_share_of_physics"]))
        seconds = (each(f"{run[name]:.1f}" for run in runs if name in run) for name in ("seconds", "learning_seconds"))
        yield title, steps, *(cell or "not measured" for cell in (*seconds, shares))
