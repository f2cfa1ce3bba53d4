"""Half-precision arithmetic in PyTorch on a CPU, quickly and with nothing hidden."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

_MATRIX_PRODUCTS = (torch.matmul, Tensor.matmul)
_PRODUCTS = (torch.addmm, *_MATRIX_PRODUCTS, F.linear, F.conv2d, torch.conv_transpose2d)
# A tensor core adds this many terms exactly, and then rounds to its accumulator.
TERMS_AT_ONCE = 16
# So many sums stay in the cache, and so many logits in memory.
_SUMS_PER_THREAD, _COLUMNS_AT_ONCE, _LOGITS_AT_ONCE = 1 << 18, 512, 1 << 23


class TrueArithmetic(TorchFunctionMode):
    """Products round to their type, as tensor cores do, and attention is unfused.

    They accumulate in FP32. With `fp16_sums`, FP16 matrix products do so in FP16, as TensorRT's may, except
    in a layer that has `wide_sums`.

    PyTorch's own half-precision products are very slow on most CPUs, and its fused attention never
    rounds the logits, so it would hide their overflow.
    """

    def __init__(self, fp16_sums: bool = False) -> None:
        super().__init__()
        self.fp16_sums, self._in_wide_layer, self._hooks = fp16_sums, False, ExitStack()

    def __enter__(self) -> "TrueArithmetic":
        def enter(layer: nn.Module, _: object) -> None:
            self._in_wide_layer = getattr(layer, "wide_sums", False)

        def leave(*_: object) -> None:
            self._in_wide_layer = False

        self._hooks.enter_context(register_module_forward_pre_hook(enter))
        self._hooks.enter_context(register_module_forward_hook(leave))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self._hooks.close()
        super().__exit__(*error)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_plain = len(args) == 3 and kwargs.get("attn_mask") is None and not kwargs.get("is_causal")
        if func is F.scaled_dot_product_attention and is_plain and args[0].dtype != torch.float32:
            return self._attend(*args[:3], scale=kwargs.get("scale") or args[0].shape[-1] ** -0.5)
        if func in _PRODUCTS and args:
            return self._product(func, *args, **kwargs)
        return func(*args, **kwargs)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        def mix(some: Tensor) -> Tensor:
            weights = self._product(torch.matmul, some * scale, key.mT).softmax(dim=-1)
            return self._product(torch.matmul, weights, value)

        queries = max(1, _LOGITS_AT_ONCE // key.shape[:-1].numel())
        return torch.cat([mix(some) for some in query.split(queries, dim=-2)], dim=-2)

    def _product(self, product: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if self.fp16_sums and not self._in_wide_layer and args[0].dtype == torch.float16:
            if product is torch.addmm:
                return _summed_in_fp16(*args[1:]) + args[0]
            if product in _MATRIX_PRODUCTS:
                return _summed_in_fp16(*args)
        return product(*map(_widened, args), **{k: _widened(v) for k, v in kwargs.items()}).to(args[0].dtype)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) else value


def _summed_in_fp16(left: Tensor, right: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    rows, columns = left.shape[-2], right.shape[-1]
    if not batch:
        # So few terms are not worth sharing between threads, so each thread gets rows of its own.
        parts = torch.get_num_threads()
        shared = F.pad(left, (0, 0, 0, -rows % parts)).unflatten(0, (parts, -1))
        return _summed_in_fp16(shared, right.float()).flatten(0, 1)[:rows]
    lefts, rights = (x.float().expand(*batch, -1, -1).flatten(0, -3) for x in (left, right))
    result = left.new_empty(len(lefts), rows, columns)
    some_columns = min(columns, _COLUMNS_AT_ONCE)
    some_rows = max(1, torch.get_num_threads() * _SUMS_PER_THREAD // (len(lefts) * some_columns))
    for column in range(0, columns, some_columns):
        factors = rights[..., column : column + some_columns].split(TERMS_AT_ONCE, dim=1)
        tiles = result[..., column : column + some_columns].split(some_rows, dim=1)
        for some, tile in zip(lefts.split(some_rows, dim=1), tiles, strict=True):
            sums, rounded = torch.zeros(tile.shape), left.new_empty(tile.shape)
            for terms, factor in zip(some.split(TERMS_AT_ONCE, dim=2), factors, strict=True):
                sums.copy_(rounded.copy_(sums.baddbmm_(terms, factor)))
            tile.copy_(rounded)
    return result.unflatten(0, batch)
