"""Does the whole 450M SmolVLA learn?"""

from flowrl.base.rates import paired_test
from runner import UNSCORED, Bench, Result, cost, figures, on_test_seeds, percent, run, summary_of
from so101_cases import SCHEDULES

CLONES = {"frugal": (), "users": ("n_action_steps=50", "live_padding=true")}


def full_size(
    bench: Bench, clone: str = "frugal", algo: str = "coach", seed: int = 0, episodes: int = 100, rtc: bool = False
) -> Result:
    """Clone it, train it with `preset=full_size`, and ask `lerobot-eval` about both. Each --algo can share one --dir.

    The clone `users` learns and executes all 50 actions. --rtc also scores both under real-time chunking.
    """
    start = bench.flowrl("starter", "start", "recipe=full_size", *CLONES[clone], f"seed={seed}")
    training = [f"algo={algo}", "preset=full_size", f"policy.path={start}", f"seed={seed}"]
    if (clone, algo) == ("frugal", "coach"):  # that clone has hardly learned the later positions
        training.append("algo.whole_chunk=false")
    trained = bench.flowrl("train", algo, *training, *UNSCORED)
    after = bench.lerobot_eval(f"{algo}_after", algo, trained / "last", episodes)
    before = bench.lerobot_eval("before", algo, start, episodes)
    result = {"clone": clone, "algo": algo, "seed": seed, "before": percent(before), "after": percent(after)}
    result |= {"paired": paired_test(after, before).as_dict(), "start": figures(before)}
    result |= {algo: cost(trained) | figures(after), "history": summary_of(trained)["history"]}
    from_zero = bench.own_pass("zero_noise", *training, episodes=episodes, zero_noise=True)
    result["zero_noise"] = figures(from_zero)  # it executes as many actions as the result
    result["over_zero_noise"] = paired_test(after, from_zero).as_dict()
    if rtc:
        test = ("env=so101_pick", "env.batch=10", *on_test_seeds(episodes), "eval.zero_noise=false", *SCHEDULES["rtc"])
        policies = {"before": start, "after": trained / "last"}
        result["rtc"] = {
            name: bench.success(f"{name}_rtc", f"policy.path={path}", *test)["policy"]
            for name, path in policies.items()
        }
    return result


if __name__ == "__main__":
    run(full_size)
