"""Write what DeepStream's nvinfer element needs: one ONNX file, its config and its labels."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from ..runtime.bundle import Bundle
from ..runtime.bundle.manifest import FLOAT_NCHW, Graph, class_count
from ..runtime.errors import InputError
from ..runtime.files import first_bytes, write_atomic
from .single_file import load_whole

CONFIG_NAME, LABELS_NAME = "nvinfer.txt", "labels.txt"
HEADING = "# Written by phasebake."
PROBABILITIES = "probabilities"
_SEGMENTATION, _OTHER = 2, 100  # network-type


def write_deepstream(bundle: Bundle, graph: Graph, out: Path, force: bool = False) -> Path:
    """Returns the config's path."""
    if not graph.planar:
        raise InputError(f"nvinfer hands over planar floats. Export with --input {FLOAT_NCHW}.")
    _check_replaceable(out, force)
    model, classes = load_whole(bundle, graph), parsed_classes(bundle, graph)
    if classes:
        _end_in_probabilities(model, graph)
    # nvinfer reuses any engine that has the model's name, so other weights get another name.
    model_name = f"model-{bundle.graph_digest(graph)[:12]}.onnx"
    write_atomic(out / model_name, model.SerializeToString())
    settings = _settings(graph, model_name)
    if names := bundle.manifest.model.class_names or [str(index) for index in range(classes)]:
        # A semicolon or a line break would start another label.
        write_atomic(out / LABELS_NAME, "".join(re.sub(r"[;\s]", " ", name) + "\n" for name in names))
        settings["labelfile-path"] = LABELS_NAME
    if classes:
        settings |= {"network-type": _SEGMENTATION, "num-detected-classes": classes}
        settings |= {"segmentation-threshold": 0, "segmentation-output-order": 0}
    else:
        settings |= {"network-type": _OTHER, "output-tensor-meta": 1}
    lines = [HEADING, "[property]", *(f"{key}={value}" for key, value in settings.items())]
    write_atomic(out / CONFIG_NAME, "\n".join(lines) + "\n")
    return out / CONFIG_NAME


def parsed_classes(bundle: Bundle, graph: Graph) -> int:
    """0 where nvinfer's own parser cannot serve: it reads a plane for each class, at the input's size."""
    manifest = bundle.manifest
    parsable = manifest.model.task == "segmentation" and manifest.output_stride == 1
    return class_count(graph.channels) if parsable and graph.channels else 0


def _settings(graph: Graph, model_name: str) -> dict[str, object]:
    return {
        "gie-unique-id": 1,
        "process-mode": 1,  # whole frames
        "onnx-file": model_name,
        "model-engine-file": f"{model_name}_b{graph.batch}_gpu0_fp32.engine",
        "batch-size": graph.batch,
        "infer-dims": ";".join(map(str, graph.input.shape[1:])),
        # The graph normalises its own input.
        "net-scale-factor": 1,
        "model-color-format": 0,  # RGB
        # The precision is the graph's. nvinfer's FP16 mode would undo the steps that it keeps in FP32.
        "network-mode": 0,
        "strongly-typed": 1,
    }


def _end_in_probabilities(model: Any, graph: Graph) -> None:
    """The parser takes one output, and gives no class where all values are under a threshold of 0 or more."""
    helper, nodes, logits = import_module("onnx.helper"), model.graph.node, "dense"
    if graph.channels == 1:
        logits = "dense/both"
        nodes.append(helper.make_node("Sub", ["dense", "dense"], ["dense/zero"]))
        nodes.append(helper.make_node("Concat", ["dense/zero", "dense"], [logits], axis=1))
    nodes.append(helper.make_node("Softmax", [logits], [PROBABILITIES], axis=1))
    del model.graph.output[1:]  # the dense map is the first
    (output,) = model.graph.output
    output.name = PROBABILITIES
    output.type.tensor_type.shape.dim[1].dim_value = class_count(graph.channels or 0)


def _check_replaceable(out: Path, force: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Name a folder.")
    config = out / CONFIG_NAME
    for path in (path for path in (config, out / LABELS_NAME) if path.exists()):
        if not (config.is_file() and first_bytes(config).startswith(HEADING.encode())):
            raise InputError(f"{path} exists, and phasebake did not write it. Give another --out.")
        if not force:
            raise InputError(f"{path} exists. --force replaces it, with any edits; or give another --out.")
