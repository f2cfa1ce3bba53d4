"""Libraries' work that the tests would repeat, done once."""

import typing
from functools import cache

import torch
from skimage import data
from torch._export import utils as export_utils
from torch.onnx._internal.exporter import _decomp
from torch.onnx._internal.exporter._registration import ONNXRegistry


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
