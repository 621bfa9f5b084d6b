"""Whether a gain survives `lerobot-rollout`'s real-time chunking: a small policy with chunks of 50, on `so101_pick`.

Run it again with the same --dir to go on.
"""

import argparse
from pathlib import Path

from commands import TEST_SEED, Bench, cost, provenance, report

CLONING = ("backbone=starter", "chunk_size=50", "n_action_steps=16")
TRAINING = ("algo=coach", "eval.episodes=1", "eval.zero_noise=false", "eval.videos=0")
SCHEDULES = {"plain": (), "rtc": ("deploy.rtc=true", "deploy.delay=3")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, default=Path("outputs/deployment"))
    parser.add_argument("--starts", type=int, default=200)
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside another task")
    flags = parser.parse_args()
    bench = Bench(flags.dir, flags.threads)
    test = (f"eval.episodes={flags.starts}", f"eval.first_seed={TEST_SEED}", "eval.videos=0")

    start = bench.flowrl("starter", "start", *CLONING)
    policies = {"before": start}
    result = {}
    for name, whole_chunk in (("after", True), ("executed_positions_only", False)):
        run = bench.flowrl("train", name, f"policy.path={start}", *TRAINING, f"algo.whole_chunk={whole_chunk}")
        policies[name] = run
        result[name] = {"cost": cost(run)}
    for name, policy in policies.items():
        for schedule, settings in SCHEDULES.items():
            zero_noise = f"eval.zero_noise={(name, schedule) == ('before', 'plain')}"
            found = bench.success(
                f"{name}_{schedule}", "env=so101_pick", f"policy.path={policy}", *test, *settings, zero_noise
            )
            result.setdefault(name, {})[schedule] = found["policy"]
            result |= {"zero_noise": found["zero_noise"]} if found.get("zero_noise") else {}
    report(result | provenance(), flags.json)


if __name__ == "__main__":
    main()
