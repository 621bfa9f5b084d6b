"""The positions after the executed ones, which real-time chunking plays."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

from flowrl.adapters.stock import StockPolicy
from flowrl.algorithms.distillation.continuation import continued
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Decisions, Origin
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels
from flowrl.base.distributed import World
from flowrl.rollout.settings import MemoryConfig
from flowrl.simulation.contract import STATE, Reset
from flowrl.simulation.pool import EnvPool
from support.commands import COACH, run_command, toy_arguments, train
from support.models import latent, load, observations


def make_open():
    return gymnasium.make("support.toy:Open-v0")


def test_a_label_goes_on_with_those_of_its_own_successful_episode():
    episode, executed, reward = torch.tensor(
        [[7, 7, 7, 8, 8, 9, 9, 7], [2, 2, 1, 2, 2, 0, 0, 2], [1, 1, 1, 0, 0, 1, 1, 1]]
    )
    origin = torch.where(executed > 0, Origin.POLICY, Origin.RECORDING)
    chunks = torch.arange(16.0).view(8, 2, 1)
    decisions = Decisions(torch.arange(8), chunks, chunks, executed, reward, episode, episode, origin)
    longer, lengths = continued(decisions, chunks, torch.full((8,), 2), positions=5)
    assert lengths.tolist() == [5, 4, 2, 2, 2, 2, 2, 2]
    assert longer[:2, :, 0].tolist() == [[0, 1, 2, 3, 4], [2, 3, 4, 5, 6]]
    assert continued(decisions, chunks, executed, positions=6)[1].tolist() == [5, 3, 1, 2, 2, 0, 0, 2]


def test_short_labels_take_fewer_positions_and_give_the_same_gradient(tiny, tmp_path, monkeypatch):
    adapter = load(tiny)
    whole = adapter.over_the_whole_chunk()
    spec = SimpleNamespace(cameras=["observation.images.top"])
    dataset = AggregatedDataset(adapter, spec, MemoryConfig(), tmp_path, World(), 1)
    dataset.experience.begin(0)
    rows = torch.tensor(
        [stored.row for stored in dataset.store(*observations(adapter, 4), np.zeros((4, 1)), Origin.POLICY)]
    )
    chunks = torch.randn(4, 6, 2, generator=torch.Generator().manual_seed(0))
    labels = Labels(rows, chunks, length=torch.tensor([4, 6, 2, 5]), priority=torch.ones(4))

    def gradient(short):
        loss = LabelLoss(short, whole, dataset, batch_size=12, micro_batch_gb=1)
        loss.labels = labels
        adapter.policy.zero_grad()
        loss.backward(np.random.default_rng(0))
        return {name: weight.grad.clone() for name, weight in adapter.trained().items()}

    over_all_positions = gradient(whole)
    computed = set()
    velocity = type(adapter).velocity
    monkeypatch.setattr(
        type(adapter), "velocity", lambda view, prefix: computed.add(view.length) or velocity(view, prefix)
    )
    torch.testing.assert_close(gradient(adapter), over_all_positions)
    assert computed == {4, 6}


def test_a_check_measures_the_cost_of_whole_chunks(tiny, tmp_path, monkeypatch):
    lengths = set()
    backward = LabelLoss.backward
    monkeypatch.setattr(
        LabelLoss, "backward", lambda loss, rng: lengths.update(loss.labels.length.tolist()) or backward(loss, rng)
    )
    run_command("check", toy_arguments(tiny, tmp_path / "run", *COACH))
    assert lengths == {6}


@pytest.mark.slow
@pytest.mark.parametrize(
    "taught_by",
    [["algo.whole_chunk=true"], ["demos.dataset=data", "demos.weight=10", "demos.units=as_recorded"]],
    ids=["labels", "demos"],
)
def test_stock_lerobot_plays_what_was_taught_to_the_end_of_the_chunk(tiny, tmp_path, taught_by):
    """The toy's policy executes 4 of its 6 positions."""
    toy = ["env=gym", "env.id=support.toy:Open-v0", "expert=support.toy:creeping", "simulator_state=true"]
    assert run_command("demos", [*toy, "episodes=40", "dir=data"]) == 0
    settings = ["algo.demonstrations=data", "algo.teach_steps=60", "algo.teach_lr=0.01", "algo.teach_batch=16"]
    settings += ["algo.practice_noise=0.01", "algo.practice_rounds=0", "algo.whole_chunk=false", "train.iterations=1"]
    train(tiny, tmp_path / "run", *COACH, *settings, *taught_by, "train.episodes=64", "eval.validation_episodes=0")

    adapter = load(tmp_path / "run")
    with EnvPool(make_open, slots=16) as pool:
        pool.send({slot: Reset(slot) for slot in range(16)})
        reports = list(pool.receive().values())
        seen = pool.images | {STATE: np.stack([report.state for report in reports])}
        instructions = [report.instruction for report in reports]
        _, actions = StockPolicy.of(adapter).whole_chunks(seen, instructions, latent(adapter, 16))
    places = seen[STATE][:, :1] + 0.18 * np.array([4, 5])
    errors = np.abs(actions[:, 4:, 1] - 2.5 * np.sin(5 * places))
    assert errors[(places < 1) & (seen[STATE][:, :1] > -0.75)].mean() < 0.7
