"""Each algorithm learns on the arm, and a twin that lacks its one essential does not."""

import json

import pytest

from support.commands import run_command, train

SHARED = ["seed=0", "policy.device=cpu", "policy.threads=1", "env.workers=0", "eval.validation_episodes=0"]
MOVED_SCENE = [
    "env.camera_poses={front:{position:[0.45,-0.09,0.28],target:[0.19,0.05,0.05]},wrist:{target:[0.018,0,-0.125]}}",
    "env.randomize={lighting:0.3,colors:0.2,mass:0.5,friction:0.3}",
]


def trained(folder, *settings):
    assert run_command("train", [*SHARED, f"run.dir={folder}", *settings]) == 0
    return json.loads((folder / "summary.json").read_text())


def share(score):
    return score["successes"] / score["episodes"]


@pytest.mark.slow
def test_ppo_learns_and_its_twin_without_a_learning_rate_does_not(tmp_path):
    settings = ["eval.zero_noise=false", "train.iterations=5", "eval.episodes=200"]
    learner = trained(tmp_path / "learner", *settings)
    assert 0.3 <= share(learner["baseline"]) <= 0.6
    assert share(learner["final"]) > learner["baseline"]["ci95"][1]

    twin = trained(
        tmp_path / "twin", *settings, "algo.lr=0", "train.iterations=2", "train.episodes=16", "eval.episodes=16"
    )
    assert twin["final"] == twin["baseline"]


@pytest.mark.slow
def test_the_coach_learns_and_its_twin_without_practice_does_not(tmp_path):
    """Teaching alone makes the policy play its typical chunk. Zero noise does that too, so that is the bar."""
    budget = ["train.iterations=3", "train.episodes=48", "algo.teach_steps=30", "eval.episodes=100"]
    settings = ["algo=coach", *MOVED_SCENE, *budget, "algo.practice_noise=0.07"]
    twin = trained(tmp_path / "twin", *settings, "algo.practice_rounds=0")
    learner = trained(tmp_path / "learner", *settings, "algo.practice_rounds=5", "eval.zero_noise=false")

    bar = twin["zero_noise"]["ci95"][1]
    assert share(twin["final"]) < bar < share(learner["final"])
    assert share(learner["final"]) > twin["final"]["ci95"][1]
    assert learner["recommended"] == "last"


@pytest.mark.parametrize("algo", ["ppo", "grpo"])
@pytest.mark.parametrize("noise", ["smooth", "reinflow", "sde"])
def test_each_scheme_learns_the_toy_and_not_without_a_learning_rate(tiny, tmp_path, algo, noise):
    settings = [f"algo={algo}", f"noise={noise}", "env.batch=128", "algo.minibatch=128", "train.episodes=128"]
    settings += ["eval.episodes=100", "eval.validation_episodes=0", "train.iterations=6"]
    assert train(tiny, tmp_path / "learner", *settings)["recommended"] == "last"
    idle = train(tiny, tmp_path / "idle", *settings, "algo.lr=0", "train.iterations=2", "train.episodes=16")
    assert idle["change"]["gained"] == 0
