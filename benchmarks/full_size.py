"""Does the whole 450M SmolVLA learn? Clone it, coach it with `preset=full_size`, and ask `lerobot-eval` about both.

Every stage is resumable: run it again with the same --dir to go on.
"""

import argparse
import json
from pathlib import Path

from commands import TEST_SEED, Bench, cost, figures, percent, report
from flowrl import api
from flowrl.base.rates import paired_test
from flowrl.config import build
from flowrl.evaluation.scoring import evaluate
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Player

# Stock lerobot takes seconds for each episode at this size, so the run leaves the scoring to the stages after it.
UNSCORED = ("eval.episodes=4", "eval.validation_episodes=0", "eval.zero_noise=false", "eval.as_trained=false")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--dir", type=Path, default=Path("outputs/full_size"))
    parser.add_argument("--seed", type=int, default=0, help="of the coach's run")
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--threads", type=int, help="use this many, and no workers, to run beside other work")
    flags = parser.parse_args()
    bench, name = Bench(flags.dir, flags.threads), f"coach_{flags.seed}"

    start = bench.flowrl("starter", "start", "recipe=full_size")
    training = ("algo=coach", "preset=full_size", f"policy.path={start}", f"seed={flags.seed}")
    run = bench.flowrl("train", name, *training, *UNSCORED)
    after = bench.lerobot_eval(f"after_{flags.seed}", name, run / "last", flags.starts, TEST_SEED)
    before = bench.lerobot_eval("before", name, start, flags.starts, TEST_SEED)
    history = json.loads((run / "summary.json").read_text())["history"]
    result = {"before": percent(before), "after": percent(after), "paired": paired_test(after, before).as_dict()}
    result |= {"start": figures(before), "coach": cost(run) | figures(after), "history": history}
    result["zero_noise"] = zero_noise(start, flags.starts, bench.machine)
    report(result, flags.json)


def zero_noise(start: Path, starts: int, machine: list[str]) -> dict:
    """By flowrl's own forward pass, since `lerobot-eval` has no way to."""
    config = api.settings("algo=coach", "preset=full_size", f"policy.path={start}", *machine)
    with build.pool(build.env_for(config.env, config.policy)) as pool:
        actor = FlowActor.of(build.adapter(config.policy, pool.spec), zero_noise=True)
        return figures(evaluate(Player(pool), actor, range(TEST_SEED, TEST_SEED + starts)).outcomes.tolist())


if __name__ == "__main__":
    main()
