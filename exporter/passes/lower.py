"""From a traced graph to a target's: which passes run, and in what order."""

import onnx
from onnx import helper

from phasebake.runtime.bundle.manifest import Target
from phasebake.runtime.bundle.precisions import Precision

from ..vit.layers import OWN_DOMAIN
from .attention import lower_attention
from .drop_unused import drop_unused
from .fuse_gelu import ORT_DOMAIN, fuse_gelu
from .integer_bias import make_biases_integer
from .join_products import join_products
from .old_parser import suit_old_parser
from .products import lower_products
from .unpack_qkv import unpack_qkv
from .view_by_view import run_view_by_view


def lower(traced: onnx.ModelProto, target: Target, precision: Precision) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(traced)
    graph = model.graph
    if target == "portable":
        join_products(graph)
        suit_old_parser(graph)
    lower_attention(graph, target)
    lower_products(graph, target)
    del model.opset_import[:]
    model.opset_import.extend(opset for opset in traced.opset_import if opset.domain != OWN_DOMAIN)
    if target == "ort":
        model.opset_import.append(helper.make_opsetid(ORT_DOMAIN, 1))
        fuse_gelu(graph)
        if precision.exact:  # the graph that CPUs run
            run_view_by_view(graph)
            unpack_qkv(graph)
            make_biases_integer(graph)
    drop_unused(graph)
    return onnx.shape_inference.infer_shapes(model)
