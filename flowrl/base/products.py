"""Matrix products without a gradient, by the faster of a CPU's two libraries."""

import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.base.devices import has_fast_bf16

# torch multiplies with MKL, which leaves an AMD CPU's AVX-512 unused. Without AVX-512, MKL is a fifth faster.
_USE_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_FEATURES: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
_IS_AMD = _FEATURES.get("sse4a", False)  # which no Intel processor has
MUCH_WORK = 3_000_000  # multiplications, which outweigh the cost of calling oneDNN


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if suits_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def suits_onednn(x: Tensor) -> bool:
    return _USE_ONEDNN and x.is_cpu and (x.dtype == torch.float32 or has_fast_bf16(x.device))


def mkl_lags(x: Tensor) -> bool:
    """Whether oneDNN is so much faster that it pays for small layers too, and beats torch's fused attention."""
    return _IS_AMD and suits_onednn(x)
