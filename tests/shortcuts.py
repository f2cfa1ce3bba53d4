"""Libraries' work that the tests would repeat, done once. No code of phasebake's is skipped or replaced.

Half of the tests' time is torch.onnx's. Each model is still captured, but what torch makes of a captured
program depends only on its operations and shapes, so it is kept for the next one with other weights.
"""

import hashlib
import typing
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
import torch
from skimage import data
from torch._export import utils as export_utils
from torch.onnx._internal.exporter import _core, _decomp
from torch.onnx._internal.exporter._registration import ONNXRegistry

from phasebake.runtime.files import atomic_path

DECOMPOSE, TRANSLATE = _core._prepare_exported_program_for_export, _core._exported_program_to_onnx_program


def keep_tables(patch):
    """torch builds these again for each trace, which is most of the time of a tiny one."""
    patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib)))
    patch.setattr(export_utils, "_materialize_cpp_cia_ops", cache(export_utils._materialize_cpp_cia_ops))
    table = cache(_decomp.create_onnx_friendly_decomposition_table)
    patch.setattr(_decomp, "create_onnx_friendly_decomposition_table", lambda ops: {**table(frozenset(ops))})
    # An annotation there is evaluated thousands of times a trace, and only typing's Callable remembers it.
    patch.setattr(torch._ops, "Callable", typing.Callable)


def keep_photos(patch):
    for name in ("astronaut", "chelsea", "coffee", "rocket"):
        decoded = cache(getattr(data, name))
        patch.setattr(data, name, lambda decoded=decoded: decoded().copy())


def keep_translations(patch, folder):
    """In a folder, so that the processes of one run share them."""

    def translate(program, *, registry):
        path = folder / f"{_all_but_weights(program)}.onnx"
        weights = dict([*program.named_parameters(), *program.named_buffers()])
        if path.exists():
            return torch.onnx.ONNXProgram(_loaded(path, weights), program)
        translated = TRANSLATE(DECOMPOSE(program, registry=registry), registry=registry)
        _store(translated.model, weights, path)
        return translated

    patch.setattr(_core, "_prepare_exported_program_for_export", lambda program, **_: program)
    patch.setattr(_core, "_exported_program_to_onnx_program", translate)


def _all_but_weights(program):
    inputs = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    facts = (
        [module.code for module in program.graph_module.modules()],
        str(program.graph_signature),
        [(x.dtype, x.shape, x.stride(), x.requires_grad) for x in inputs],
        [constant.tolist() for constant in program.constants.values()],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _store(model, weights, path):
    values = {name: value for name, value in model.graph.initializers.items() if name in weights}
    tensors = {name: value.const_value for name, value in values.items()}
    for name, value in values.items():
        value.const_value = ir.tensor(np.zeros(0), name=name)
    proto, names = ir.to_proto(model), model.graph._name_authority
    proto.doc_string = f"{names._value_counter} {names._node_counter}"  # later names count on from these
    with atomic_path(path) as partial:
        partial.write_bytes(proto.SerializeToString())
    for name, value in values.items():
        value.const_value = tensors[name]


def _loaded(path, weights):
    model = ir.from_proto(onnx.load(path))
    names = model.graph._name_authority
    (names._value_counter, names._node_counter), model.doc_string = map(int, model.doc_string.split()), None
    for name in weights.keys() & model.graph.initializers.keys():
        value, tensor = model.graph.initializers[name], _core.TorchTensor(weights[name], name=name)
        value.const_value, value.dtype, value.shape = tensor, tensor.dtype, tensor.shape
    return model
