"""The demo policy on `so101_pick`, trained without the coach."""

from runner import Bench, Result, cost, figures, on_test_seeds, own_evaluation, run

RECIPES = {
    "imitate": ("algo=imitate",),
    "ppo": ("algo=ppo",),
    "plain": ("algo=ppo", "preset=plain"),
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
