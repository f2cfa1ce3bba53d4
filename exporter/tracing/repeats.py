"""Trace one of each kind of transformer block, and copy its nodes for the others.

torch.onnx takes about half a second for a block, and a model's blocks mostly differ in their weights alone.
"""

from collections.abc import Generator, Hashable, Sequence
from contextlib import contextmanager

import onnx_ir as ir
import torch
from torch import Tensor, nn

from ..vit.layers import Block

_DOMAIN = "phasebake.repeats"
_Like = tuple[torch.dtype, torch.Size]


class Repeats:
    """Blocks are named by their paths in the model, as torch.onnx names their weights."""

    def __init__(self, model: nn.Module) -> None:
        self._model, firsts = model, {}
        self._blocks = {path: module for path, module in model.named_modules() if isinstance(module, Block)}
        # A repeat copies its original's latest run, so both must be of one ViT.
        self._original_of = {
            path: firsts.setdefault((path.rpartition(".")[0], _all_but_weights(block)), path)
            for path, block in self._blocks.items()
        }

    @contextmanager
    def marked(self) -> Generator[None]:
        """While it is open, each block traces between two marks, and a repeat to the marks alone."""
        results: dict[str, list[_Like]] = {}
        for path, block in self._blocks.items():
            self._model.set_submodule(path, _Marked(path, self._original_of[path], block, results))
        try:
            yield
        finally:
            for path, block in self._blocks.items():
                self._model.set_submodule(path, block)

    def expand(self, graph: ir.Graph) -> None:
        """Fill in the repeats of a graph that was traced so, and drop the marks."""
        nodes = list(graph)
        marks = [position for position, node in enumerate(nodes) if node.domain == _DOMAIN]
        # With --phase-chunk or --refine the blocks run again, so a later span replaces the earlier.
        spans: dict[str, list[ir.Node]] = {}
        for begin, end in zip(marks[::2], marks[1::2], strict=True):
            path = nodes[begin].attributes["path"].as_string()
            spans[path] = nodes[begin : end + 1]
            if self._original_of[path] != path:
                self._copy(graph, path, spans)
        for mark in (nodes[position] for position in marks):
            for given, marked in zip(mark.inputs, mark.outputs, strict=True):
                assert given is not None
                marked.replace_all_uses_with(given)
            graph.remove(mark, safe=True)

    def _copy(self, graph: ir.Graph, path: str, spans: dict[str, list[ir.Node]]) -> None:
        original = self._original_of[path]
        (first, *body, last), (begin, end) = spans[original], spans[path]
        values: dict[ir.Value | None, ir.Value] = dict(zip(first.outputs, begin.outputs, strict=True))
        for name, tensor in self._blocks[path].named_buffers():
            like, own = graph.initializers[f"{original}.{name}"], f"{path}.{name}"
            if own not in graph.initializers:
                weight = ir.Value(name=own, type=like.type, shape=like.shape, const_value=ir.tensor(tensor))
                graph.register_initializer(weight)
            values[like] = graph.initializers[own]
        for node in body:
            inputs, name = [values.get(value, value) for value in node.inputs], f"{path}/{node.name}"
            outputs = [ir.Value(name=f"{path}/{v.name}", type=v.type, shape=v.shape) for v in node.outputs]
            copy = ir.Node(
                node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs, name=name
            )
            copy.overload, copy.version = node.overload, node.version
            graph.insert_before(end, copy)
            values.update(zip(node.outputs, outputs, strict=True))
        for slot, result in enumerate(last.inputs):
            end.replace_input_with(slot, values[result])


class _Marked(nn.Module):
    """`results` holds the types and shapes that each original last gave, which its repeats give too."""

    def __init__(self, path: str, original: str, block: Block, results: dict[str, list[_Like]]) -> None:
        super().__init__()
        self.path, self.original, self.run = path, original, block.forward
        self.remember, self.recall = results.__setitem__, results.__getitem__
        for name, part in block.named_children() if path == original else ():
            self.add_module(name, part)

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        marked = self._mark(inputs, [(x.dtype, x.shape) for x in inputs])
        if self.path != self.original:
            likes = self.recall(self.original)
            return self._mark([marked[0]] * len(likes), likes)
        results = self.run(*marked)
        self.remember(self.path, [(x.dtype, x.shape) for x in results])
        return self._mark(results, self.recall(self.path))

    def _mark(self, tensors: Sequence[Tensor], likes: Sequence[_Like]) -> Sequence[Tensor]:
        dtypes, shapes = zip(*likes, strict=True)
        return torch.onnx.ops.symbolic_multi_out(
            f"{_DOMAIN}::Mark", tensors, {"path": self.path}, dtypes=dtypes, shapes=shapes, version=1
        )


def _all_but_weights(block: Block) -> Hashable:
    settings = (
        (path, type(module), *(item for item in vars(module).items() if not item[0].startswith("_")))
        for path, module in block.named_modules()
    )
    return *settings, *((name, tensor.shape, tensor.dtype) for name, tensor in block.named_buffers())
