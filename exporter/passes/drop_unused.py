"""Drop the constants and shapes that no node reads or writes. ONNX Runtime warns of each such constant."""

import onnx


def drop_unused(graph: onnx.GraphProto) -> None:
    used = {name for node in graph.node for name in (*node.input, *node.output)}
    for entries in (graph.initializer, graph.value_info):
        for index in reversed([index for index, entry in enumerate(entries) if entry.name not in used]):
            del entries[index]
