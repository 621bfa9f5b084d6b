import numpy as np
import pytest
from safetensors.torch import load_file

from flowrl import api
from support.commands import COACH, IMITATE, run_command, toy_arguments, train
from support.models import flowrl_actions, load


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos") / "data"
    env = ["env=gym", "env.id=support.toy:Toy-v0", "env.cameras.overhead=pixels/top"]
    assert run_command("demos", [*env, "expert=support.toy:steady", "episodes=40", f"dir={folder}"]) == 0
    return f"demos.dataset={folder}", "demos.cameras.top=overhead"


def held_out_losses(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [event.value for event in EventAccumulator(str(run)).Reload().Scalars("demos/held_out_loss")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo",
    [
        ("algo.lr=3e-3", "algo.kl_limit=1000"),
        IMITATE,
        (*COACH, "algo.train_backbone=true"),
        (*IMITATE, "algo.lora_rank=2", "algo.lora_layers=0"),
    ],
    ids=["ppo", "imitate", "coach", "stems"],
)
def test_with_a_weight_any_algorithm_moves_towards_the_demonstrations(algo, tiny, dataset, tmp_path):
    losses, sideways = {}, {}
    for weight in (0, 100):
        run = tmp_path / str(weight)
        settings = [*algo, *dataset, f"demos.weight={weight}", "train.iterations=2", "eval.validation_episodes=0"]
        assert run_command("train", toy_arguments(tiny, run, *settings)) in (0, 1)
        losses[weight], sideways[weight] = held_out_losses(run), flowrl_actions(load(run))[..., 1].mean()
    assert losses[0][0] == losses[100][0]
    assert losses[100][-1] < min(losses[0])
    assert sideways[100] < sideways[0]


@pytest.mark.slow
def test_neither_the_memory_budget_nor_a_stop_changes_the_weights(tiny, dataset, tmp_path):
    train(tiny, tmp_path / "whole", *dataset, "train.iterations=2")
    for iterations in (1, 2):
        others = ["memory.ram_gb=0", f"train.iterations={iterations}", f"run.resume={iterations > 1}"]
        train(tiny, tmp_path / "parts", *dataset, *others)
    assert run_command("diff", ["a=whole", "b=parts"]) == 0
    np.testing.assert_allclose(held_out_losses(tmp_path / "whole"), held_out_losses(tmp_path / "parts"))


def test_demonstrations_that_do_not_fit_are_refused(tiny, dataset, tmp_path, refused):
    assert "demos.cameras.top=overhead" in refused("train", *toy_arguments(tiny, tmp_path / "run", dataset[0]))
    assert "needs a demos.dataset" in refused("train", "demos.weight=1")


@pytest.mark.slow
def test_frames_are_thinned_to_the_budget_and_encoded_once_for_all_resumes(tiny, dataset, tmp_path, monkeypatch):
    def stored(run):
        return sum(len(load_file(file)["state"]) for file in (tmp_path / run / "demos").rglob("*.safetensors"))

    train(tiny, tmp_path / "all", *dataset, "train.iterations=0")
    size = sum(file.stat().st_size for file in (tmp_path / "all/demos").rglob("*.safetensors"))
    thinned = (*dataset, f"demos.max_gb={size / 3e9}")
    train(tiny, tmp_path / "few", *thinned, "train.iterations=1")
    assert 0 < stored("few") < 0.6 * stored("all")
    monkeypatch.delattr("flowrl.rollout.buffer.ObservationBuffer.add")
    assert train(tiny, tmp_path / "few", *thinned, "train.iterations=2", "run.resume=true")["iterations"] == 2


def test_a_stop_is_heard_while_they_are_encoded(tiny, dataset, tmp_path):
    with pytest.raises(api.Interrupted):
        api.train(api.settings(*toy_arguments(tiny, "run", *dataset)), stop=lambda: True)
    assert not list(tmp_path.glob("run/demos/**/*.safetensors"))


@pytest.mark.slow
def test_failed_recordings_are_not_imitated(capsys):
    assert run_command("demos", ["episodes=3", "seed=3", "aim_error=0.02", "dir=data"]) == 0
    short = ["env.workers=0", "train.iterations=0", "eval.episodes=1", "eval.validation_episodes=0", "demos.stride=20"]
    for failures in (False, True):
        assert run_command("train", [*short, "demos.dataset=data", f"demos.failures={failures}"]) == 0
        assert ("failed episodes of demos.dataset" in capsys.readouterr().err) != failures
