"""Everything about CUDA graphs but the capture itself, which tests/whole/test_gpu.py covers."""

import pytest
import torch

from flowrl.policy import graphs
from support.models import flow, observations


class Recorder:
    """Like a graph, it writes to the same tensors on every replay."""

    def __init__(self, device):
        pass

    def record(self, function):
        outputs = function()

        def replay():
            chunk, chain = function()
            for target, source in zip(
                (outputs[0], *outputs[1].tensors().values()), (chunk, *chain.tensors().values()), strict=True
            ):
                target.copy_(source)

        return outputs, replay


class BakesInputsIn(Recorder):
    def record(self, function):
        return function(), lambda: None


class CannotCapture(Recorder):
    def record(self, function):
        raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("recorder", [Recorder, BakesInputsIn, CannotCapture])
def test_samples_equal_eager_ones_and_a_bad_capture_is_given_up(adapter, monkeypatch, recorder):
    monkeypatch.setattr(graphs, "CudaRecorder", recorder)
    adapter.uses_graphs = True
    policy, results = flow(adapter), []
    for count in (3, 4, 1, 3):
        prefix = adapter.encode(adapter.preprocess(*observations(adapter, count)))
        latent, eps = (torch.randn(count, *shape) for shape in (policy.latent_shape, policy.eps_shape))
        results.append((policy.sample(prefix, latent, eps), policy.sample_eagerly(prefix, latent, eps)))
    for (chunk, chain), (eager, eager_chain) in results:
        torch.testing.assert_close((chunk, chain.tensors()), (eager, eager_chain.tensors()), atol=1e-4, rtol=1e-4)
    assert policy.graphs.enabled == (recorder is Recorder)


def test_lerobots_own_forward_pass_is_never_captured(adapter):
    assert adapter.can_be_graphed()
    adapter.fused = False
    assert not adapter.can_be_graphed()
