"""What a graph's own ONNX metadata says of how to feed it and read it. See docs/reference/formats.md."""

import json

from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle.manifest import Graph, ModelInfo

VERSION_KEY = "phasebake_metadata"
VERSION = 1


def metadata_of(model: ModelInfo, graph: Graph, output_stride: int) -> dict[str, str]:
    facts = {
        VERSION_KEY: VERSION,
        "task": model.task,
        "class_names": model.class_names and json.dumps(model.class_names),
        "depth": model.depth and model.depth.model_dump_json(),
        "input": graph.input_form,
        "frame": graph.frame and format_size(graph.frame),
        "channel_order": graph.pixels.upper(),
        "yuv": graph.yuv,
        "input_range": "0,255",
        "max_batch": graph.batch if graph.variable_batch else None,
        "k": graph.k,
        "output_stride": output_stride,
        "precision": graph.precision,
        "licence": model.source.licence,
    }
    return {key: str(value) for key, value in facts.items() if value}
