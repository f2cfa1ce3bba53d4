"""From a traced graph to a target's: which passes run, and in what order."""

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.rewriter import rewrite

from phasebake.runtime.bundle.manifest import Target
from phasebake.runtime.bundle.precisions import Precision

from .attention import ORT_ATTENTION, PORTABLE_ATTENTION
from .fuse_gelu import FUSE_GELU
from .integer_bias import make_biases_integer
from .join_products import join_products
from .old_parser import SUIT_OLD_PARSER
from .products import ORT_WIDE_SUMS, PORTABLE_WIDE_SUMS
from .unpack_qkv import UNPACK_QKV
from .view_by_view import run_view_by_view


def lower(traced: ir.Model, target: Target, precision: Precision) -> ir.Model:
    """The result shares the weights of `traced`, which is left as it was."""
    model = traced.clone()
    if target == "portable":
        join_products(model.graph)
        rewrite(model, [*SUIT_OLD_PARSER, PORTABLE_ATTENTION, PORTABLE_WIDE_SUMS])
    else:
        rewrite(model, [ORT_ATTENTION, ORT_WIDE_SUMS, FUSE_GELU])
        if precision.exact:
            _suit_cpus(model)
    passes.NameFixPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    return model


def _suit_cpus(model: ir.Model) -> None:
    run_view_by_view(model.graph)
    passes.RemoveUnusedNodesPass()(model)
    rewrite(model, UNPACK_QKV)
    make_biases_integer(model.graph)
    # The views and passes that share a weight must share what is made from it too.
    passes.CommonSubexpressionEliminationPass()(model)
