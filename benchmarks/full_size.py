"""Does the whole 450M SmolVLA learn? Clone it, coach it with `preset=full_size`, and ask `lerobot-eval` about both.

Every stage is resumable: run it again with the same --dir to go on.
"""

import argparse
import functools
import json
from pathlib import Path

from commands import TEST_SEED, Bench, cost, figures, percent, provenance, report
from deployment import SCHEDULES
from flowrl.base.rates import paired_test
from own_pass import UNSCORED, own_score

CLONES = {"frugal": (), "users": ("n_action_steps=50", "live_padding=true")}
# Beside the preset's. The frugal clone has hardly learned the later positions, and its run does not teach them.
SETTINGS = {"frugal": ("algo.whole_chunk=false", "algo.teach_lr=3e-3"), "users": ()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, help="default: outputs/full_size/CLONE_SEED")
    parser.add_argument("--clone", choices=CLONES, default="frugal", help="users: learns and executes all 50 actions")
    parser.add_argument("--seed", type=int, default=0, help="of the clone and of the coach's run")
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--rtc", action="store_true", help="also score both under real-time chunking")
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside other work")
    flags = parser.parse_args()
    bench = Bench(flags.dir or Path(f"outputs/full_size/{flags.clone}_{flags.seed}"), flags.threads)

    start = bench.flowrl("starter", "start", "recipe=full_size", *CLONES[flags.clone], f"seed={flags.seed}")
    training = ("algo=coach", "preset=full_size", *SETTINGS[flags.clone], f"policy.path={start}", f"seed={flags.seed}")
    run = bench.flowrl("train", "coach", *training, *UNSCORED)
    after = bench.lerobot_eval("after", "coach", run / "last", flags.starts, TEST_SEED)
    before = bench.lerobot_eval("before", "coach", start, flags.starts, TEST_SEED)
    history = json.loads((run / "summary.json").read_text())["history"]
    result = {"clone": flags.clone, "seed": flags.seed, "before": percent(before), "after": percent(after)}
    result |= {"paired": paired_test(after, before).as_dict(), "start": figures(before)}
    result |= {"coach": cost(run) | figures(after), "history": history}
    from_zero = functools.partial(own_score, *training, *bench.machine, starts=flags.starts, zero_noise=True)
    result["zero_noise"] = bench.remember("zero_noise", from_zero)  # it executes as many actions as the result
    if flags.rtc:
        test = (f"eval.episodes={flags.starts}", f"eval.first_seed={TEST_SEED}", "eval.zero_noise=false")
        test += ("env=so101_pick", "env.batch=10", "eval.videos=0", *SCHEDULES["rtc"])
        policies = {"before": start, "after": run / "last"}
        result["rtc"] = {
            name: bench.success(f"{name}_rtc", f"policy.path={path}", *test)["policy"]
            for name, path in policies.items()
        }
    report(result | provenance(), flags.json)


if __name__ == "__main__":
    main()
