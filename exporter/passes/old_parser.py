"""Respell what a user's module may trace to, and the parser of TensorRT 10.3 (JetPack 6) refuses."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import RewriteRule, pattern

from .editing import Op


def _any_pad(op: Op, x: ir.Value, pads: ir.Value) -> ir.Value:
    return op.Pad(x, pads, pattern.Var("filler", can_match_none=True), _outputs=["padded"])


def _pad_then_crop(
    op: Op, x: ir.Value, pads: ir.Value, filler: ir.Value | None, padded: Any
) -> ir.Value | None:
    """A Slice takes over the negative amounts."""
    if pads.const_value is None or ((amounts := pads.const_value.numpy()) >= 0).all():
        return None
    before, after = np.split(amounts.clip(max=0), 2)
    bounds = (amounts.clip(min=0), -before, np.where(after < 0, after, np.iinfo(np.int64).max))
    added, starts, ends = (op.Constant(value_ints=values.tolist()) for values in bounds)
    return op.Slice(op.Pad(x, added, filler, **padded.producer().attributes), starts, ends)


SUIT_OLD_PARSER = (
    RewriteRule(_any_pad, _pad_then_crop),
    # It refuses `reduction` even at its default.
    RewriteRule(
        lambda op, x, places, updates: op.ScatterND(x, places, updates, reduction="none"),
        lambda op, x, places, updates: op.ScatterND(x, places, updates),
    ),
)
