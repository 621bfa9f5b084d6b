"""The tables of speed, memory and precision."""

from collections.abc import Iterator

from cells import Files, Result, Rows, each, number

SIZES = {"Starter": "starter", "Full size": "full"}
PHASES = ("render", "physics", "encode", "denoise", "update", "iteration")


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
