"""Trace one of each kind of transformer block, and copy its nodes for the others.

torch.onnx takes about half a second for a block, and a model's blocks mostly differ in their weights alone.
"""

from collections.abc import Generator, Hashable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import onnx_ir as ir
import torch
from torch import Tensor, nn

from ..vit import Block

_DOMAIN = "phasebake.repeats"


class _Original(NamedTuple):
    inputs: list[ir.Value | None]
    """The stream, then the weights."""
    nodes: list[ir.Node]
    result: ir.Value | None


@contextmanager
def marked_repeats(model: nn.Module) -> Generator[None]:
    """While it is open, a block like an earlier one traces to a single node, for `expand_repeats`."""
    blocks = [module for module in model.modules() if isinstance(module, Block)]
    firsts: dict[Hashable, int] = {}
    for index, block in enumerate(blocks):
        first = firsts.setdefault(_all_but_weights(block), index)
        block.forward = partial(_original if first == index else _repeat, block, first)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


def expand_repeats(graph: ir.Graph) -> None:
    # With --phase-chunk the blocks run again on another shape, so a later original replaces the earlier.
    originals: dict[int, _Original] = {}
    nodes, start, stream = list(graph), 0, None
    for position, node in enumerate(nodes):
        if node.domain != _DOMAIN:
            continue
        kind, result = node.attributes["kind"].as_int(), node.inputs[0]
        if node.op_type == "Begin":
            start, stream = position + 1, result
        elif node.op_type == "End":
            originals[kind] = _Original([stream, *node.inputs[1:]], nodes[start:position], result)
        else:
            result = _copy_before(node, originals[kind], graph)
        assert result is not None
        node.outputs[0].replace_all_uses_with(result)
        graph.remove(node, safe=True)


def _copy_before(repeat: ir.Node, original: _Original, graph: ir.Graph) -> ir.Value | None:
    values = dict(zip(original.inputs, repeat.inputs, strict=True))
    for node in original.nodes:
        outputs = [
            ir.Value(name=f"{repeat.name}/{value.name}", type=value.type, shape=value.shape)
            for value in node.outputs
        ]
        inputs, name = [values.get(value, value) for value in node.inputs], f"{repeat.name}/{node.name}"
        attributes = node.attributes.values()
        copy = ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs, name=name)
        copy.overload, copy.version = node.overload, node.version
        graph.insert_before(repeat, copy)
        values.update(zip(node.outputs, outputs, strict=True))
    return values[original.result]


def _all_but_weights(block: Block) -> Hashable:
    settings = (
        (path, type(module), *(item for item in vars(module).items() if not item[0].startswith("_")))
        for path, module in block.named_modules()
    )
    return *settings, *((name, tensor.shape, tensor.dtype) for name, tensor in block.named_buffers())


def _original(block: Block, kind: int, stream: Tensor) -> Tensor:
    return _mark("End", kind, Block.forward(block, _mark("Begin", kind, stream)), *block.buffers())


def _repeat(block: Block, kind: int, stream: Tensor) -> Tensor:
    return _mark("Repeat", kind, stream, *block.buffers())


def _mark(name: str, kind: int, stream: Tensor, *weights: Tensor) -> Tensor:
    return torch.onnx.ops.symbolic(
        f"{_DOMAIN}::{name}",
        (stream, *weights),
        {"kind": kind},
        dtype=stream.dtype,
        shape=stream.shape,
        version=1,
    )
