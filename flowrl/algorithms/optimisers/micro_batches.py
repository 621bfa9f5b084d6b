"""Sizes forward and backward passes to a memory budget."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from flowrl.base.memory import GB

_TEMPORARIES = 1.5  # they take half as much again as what is kept


def bytes_per_row(model: nn.Module, loss_of: Callable[[Tensor], object]) -> int:
    """What one row of a batch needs until its backward pass. `loss_of` computes the loss of the rows it is given."""
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}

    def kept_for(count: int) -> int:
        kept: dict[StorageWeakRef, int] = {}  # weakly, so that finding this out does not take the memory

        def note(tensor: Tensor) -> None:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in weights:
                kept[StorageWeakRef(storage)] = storage.nbytes()

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing):
            loss_of(torch.zeros(count, dtype=torch.long))
        return sum(kept.values())

    # The difference leaves out what a pass needs only once, such as the weights in bf16. A single row would be a view.
    return int(_TEMPORARIES * (kept_for(3) - kept_for(2)))


class MicroBatches:
    """Adds the gradient of a loss that is a sum over rows, as many rows at a time as fit in `budget_gb`."""

    def __init__(self, model: nn.Module, budget_gb: float) -> None:
        self._model = model
        self._budget = budget_gb * GB
        self._bytes_per_row = 0

    def backward(self, loss_of: Callable[[Tensor], Tensor], rows: Tensor, weight: float) -> Tensor:
        """Returns the loss, without its `weight`."""
        total = torch.zeros((), device=next(self._model.parameters()).device)
        if len(rows):
            self._bytes_per_row = self._bytes_per_row or bytes_per_row(self._model, lambda n: loss_of(rows[n]))
            for some in rows.split(max(1, int(self._budget / self._bytes_per_row))):
                loss = loss_of(some)
                if torch.is_grad_enabled():
                    (weight * loss).backward()
                total += loss.detach()
        return total
