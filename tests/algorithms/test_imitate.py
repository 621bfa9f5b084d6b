import pytest

from flowrl.algorithms.optimisers.optimiser import Optimiser
from support.commands import IMITATE, run_command, toy_arguments, train

LONGER = ("train.iterations=3", "train.episodes=24", "algo.teach_steps=12", "eval.episodes=60", "env.batch=60")


@pytest.mark.slow
def test_it_follows_whichever_episodes_count_as_successes(tiny, tmp_path):
    """The toy offers no simulator state. A model that calls the opposite a success has to push the other way."""
    settings = (*IMITATE, *LONGER, "eval.validation_episodes=0")
    honest = train(tiny, tmp_path / "honest", *settings)
    assert honest["recommended"] == "last"
    assert honest["physics_episodes"] == 0

    contrary = ("reward=custom", "reward.target=support.toy.Darkness")
    assert run_command("train", toy_arguments(tiny, tmp_path / "contrary", *settings, *contrary)) == 1


def test_distillation_warms_up_and_then_falls_to_nothing(tiny, tmp_path, monkeypatch):
    rates = []
    monkeypatch.setattr(Optimiser, "set_lr", lambda _, lr, extra_lr: rates.append(lr))
    once = ("train.iterations=1", "algo.teach_steps=3", "eval.validation_episodes=0", "eval.episodes=1")
    train(tiny, tmp_path / "run", *IMITATE, *once)
    expected = [0.2, 0.4, 0.6, *(1 - step / 12 for step in range(3, 12))]
    assert [rate / rates[0] * 0.2 for rate in rates] == pytest.approx(expected)
