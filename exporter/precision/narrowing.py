"""Run the products of code that we did not write in a narrow type, with no change to that code."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_PRODUCTS = {
    *(F.conv1d, F.conv2d, F.conv_transpose2d, F.linear, F.scaled_dot_product_attention),
    *(torch.matmul, Tensor.matmul, torch.bmm, torch.einsum, F.multi_head_attention_forward),
    F.batch_norm,  # so that it folds into its convolution
}


class NarrowProducts(TorchFunctionMode):
    """Products take `dtype`. Any other function that is given two types of float takes FP32."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, self.paused = dtype, False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if dtype := None if self.paused else self._type_for(func, [*args, *kwargs.values()]):
            args = [_cast(value, dtype) for value in args]
            kwargs = {name: _cast(value, dtype) for name, value in kwargs.items()}
        return func(*args, **kwargs)

    def _type_for(self, func: Callable[..., Any], values: list[Any]) -> torch.dtype | None:
        if func in _PRODUCTS:
            return self.dtype
        name = getattr(func, "__name__", "")
        # A cast would part a tensor from the copy that is written to.
        if name.endswith("_") or name in ("to", "type_as"):
            return None
        return torch.float32 if len({value.dtype for value in values if _is_float(value)}) > 1 else None


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _cast(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if _is_float(value) and value.dtype != dtype else value
