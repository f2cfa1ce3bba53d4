"""Half-precision arithmetic in PyTorch on a CPU, quickly and with nothing hidden."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_PRODUCTS = (torch.addmm, torch.matmul, Tensor.matmul, F.linear, F.conv2d, torch.conv_transpose2d)


class TrueArithmetic(TorchFunctionMode):
    """Products accumulate in FP32 and round to their type, as tensor cores do, and attention is unfused.

    PyTorch's own half-precision products are very slow on most CPUs, and its fused attention never
    rounds the logits, so it would hide their overflow.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            query, key, value = args[:3]
            scale = kwargs.get("scale") or query.shape[-1] ** -0.5
            return _rounded(
                torch.matmul, _rounded(torch.matmul, query * scale, key.mT).softmax(dim=-1), value
            )
        if func in _PRODUCTS:
            return _rounded(func, *args, **kwargs)
        return func(*args, **kwargs)


def _rounded(product: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    widened = (a.float() if isinstance(a, Tensor) else a for a in args)
    return product(*widened, **kwargs).to(args[0].dtype)
