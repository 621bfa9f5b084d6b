"""Replays the denoising loop as a CUDA graph. Its thousands of small kernels are otherwise bound by launch time."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flowrl.adapters.prefix import Encoded
from flowrl.policy.chain import Sample

log = logging.getLogger(__name__)


class Graphs:
    """Captures a sampling function once for each shape of its inputs. After a failure it runs eagerly.

    Batches are padded to a power of two and prefixes to a multiple of 16 tokens, so that few shapes occur. A graph
    reads the weights where they lie, so it follows the optimiser's in-place updates.
    """

    def __init__(self, device: torch.device) -> None:
        self.enabled = True
        self._graphs: dict[tuple, Callable[[list[Tensor]], Sample]] = {}
        self._recorder = CudaRecorder(device)

    def run(self, sample: Callable[..., Sample], prefix: Encoded, latent: Tensor, eps: Tensor | None) -> Sample:
        if not self.enabled:
            return sample(prefix, latent, eps)
        count = len(prefix)
        rows = torch.arange(1 << (count - 1).bit_length(), device=latent.device).clamp_max(count - 1)
        padded = prefix.padded(16)
        inputs = [tensor[rows] for tensor in (*padded.tensors().values(), latent, eps) if tensor is not None]
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._graphs:
            try:
                self._graphs[shapes] = self._capture(sample, prefix, inputs)
            except (RuntimeError, AssertionError) as error:
                log.warning("Denoising runs eagerly, because it could not be captured as a CUDA graph: %s", error)
                self.enabled = False
                self._graphs.clear()
                return sample(prefix, latent, eps)
        chunk, chain = self._graphs[shapes](inputs)
        return chunk[:count].clone(), chain and chain.map(lambda tensor: tensor[:count].clone())

    def _capture(
        self, sample: Callable[..., Sample], like: Encoded, inputs: list[Tensor]
    ) -> Callable[[list[Tensor]], Sample]:
        """It records on made-up inputs and is checked on the real ones, so a value that it bakes in is found."""
        columns = len(like.tensors())
        static = [-tensor if tensor.is_floating_point() else torch.ones_like(tensor) for tensor in inputs]

        def run(tensors: list[Tensor]) -> Sample:
            return sample(type(like)(*tensors[:columns]), *tensors[columns:])

        outputs, run_again = self._recorder.record(lambda: run(static))

        def replay(sources: list[Tensor]) -> Sample:
            for target, source in zip(static, sources, strict=True):
                target.copy_(source)
            run_again()
            return outputs

        torch.testing.assert_close(replay(inputs)[0], run(inputs)[0], atol=1e-4, rtol=1e-4)
        return replay


class CudaRecorder:
    """Outputs are copied out straight after each replay, so all of its graphs share one stream and their memory."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool: Any = torch.cuda.graph_pool_handle()

    def record(self, function: Callable[[], Sample]) -> tuple[Sample, Callable[[], None]]:
        """Returns the function's outputs, and a call that fills them anew."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):  # which also restores the device and the stream after a failed capture
            function()  # libraries set themselves up on first use, which a capture forbids
            with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
                outputs = function()
        torch.cuda.synchronize(self._device)
        return outputs, graph.replay
