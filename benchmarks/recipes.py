"""The demo policy on `so101_pick`, trained without the coach."""

from runner import Bench, Result, cost, figures, on_test_seeds, own_evaluation, run

PLAIN = (
    *("algo.self_imitation=0", "algo.shape_anchor=0.2", "algo.minibatch=128", "algo.noise_lr=3e-3"),
    *("algo.lr=4e-4", "algo.kl_target=0.025", "algo.kl_limit=0.15", "train.iterations=40", "train.episodes=192"),
)
RECIPES = {
    "imitate": ("algo=imitate",),
    "ppo": ("algo=ppo",),
    "plain": ("algo=ppo", *PLAIN),
    "unprivileged": ("algo=ppo", "algo.privileged=false"),
    "grpo": ("algo=grpo",),
    "reinflow": ("algo=ppo", "noise=reinflow"),
    "sde": ("algo=ppo", "noise=sde"),
    "grpo_reinflow": ("algo=grpo", "noise=reinflow"),
    "grpo_sde": ("algo=grpo", "noise=sde"),
    "falling": (
        "algo=ppo",
        "noise=reinflow",
        "noise.first=0.1",
        "noise.last=0.002",
        "noise.last_step=true",
        "train.iterations=40",
    ),
    "classifier": ("algo=ppo", "reward=classifier", "algo.privileged=false"),
}


def recipes(bench: Bench, recipe: str = "ppo", seed: int = 0) -> Result:
    """One of the recipes that `recipes.py` lists, scored by `lerobot-eval`."""
    settings = [*RECIPES[recipe], f"seed={seed}", *on_test_seeds(200)]
    if recipe == "classifier":
        settings.append(f"reward.path={bench.flowrl('classifier', 'judge', 'env=so101_pick', *bench.machine)}")
    trained = bench.flowrl("train", recipe, *settings)
    after = bench.lerobot_eval(f"{recipe}_after", recipe, trained / "last", 200)
    result = {"recipe": recipe, "seed": seed, "after": figures(after), "cost": cost(trained)}
    return result | {"own_evaluation": own_evaluation(trained)}


if __name__ == "__main__":
    run(recipes)
