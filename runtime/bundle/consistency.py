"""Checksums cover every file but the manifest, so its fields are held against each other and a seal."""

import math

from ..base.files import digest_of
from ..base.pixels import RGB
from ..base.sizes import format_size
from ..errors import InputError
from .manifest import Graph, Manifest, class_count


def seal_of(manifest: Manifest) -> str:
    """Classes may be renamed, and a source moved. Sealed bundles depend on these parts: never change them."""
    model, depth = manifest.model, manifest.model.depth
    return digest_of(
        (model.task, model.patch_size, model.mean, model.std, manifest.output_stride),
        depth and (depth.unit, depth.range, depth.inverse, depth.average),
        "dense" in manifest.graphs[0].output_names or len(model.class_names or ()),
        sorted(
            {
                repr((g.k, g.phases, g.size, g.batch, g.scale, g.refine, g.rolling_phase, g.fusion))
                for g in manifest.graphs
            }
        ),
        *sorted(
            {repr((g.frame, g.pixels, g.yuv)) for g in manifest.graphs if g.frame or g.pixels != RGB.name}
        ),
    )


def contradiction_in(manifest: Manifest) -> str | None:
    for graph in manifest.graphs:
        if fault := _in_geometry(graph, manifest.output_stride) or _in_task(graph, manifest):
            return fault
    if manifest.seal not in (None, seal_of(manifest)):
        return "its task, classes, depth, preprocessing or graphs have been edited since the export"
    return None


def _in_geometry(graph: Graph, stride: int) -> str | None:
    try:
        form = ("uint8", graph.images_shape)
    except InputError:
        return f"{graph.path} names no known form of pixels"
    if graph.planar:
        form = ("float32", (graph.batch, 3, *graph.input_size))
    if (graph.input.dtype, graph.input.shape) != form:
        return f"the size and batch of {graph.path} are not those of its input"
    size = math.ceil(graph.input_size[0] / stride), math.ceil(graph.input_size[1] / stride)
    for output in graph.outputs:
        if output.shape[-2:] != size or len(output.shape) != len(output.layout):
            return f"an output_stride of {stride} gives {format_size(size)}, and {graph.path} does not"
    return None


def _in_task(graph: Graph, manifest: Manifest) -> str | None:
    model = manifest.model
    segments = bool("labels" in graph.output_names or model.class_names)
    if segments or model.depth:
        task = "segmentation" if segments else "depth"
    elif model.source.origin == "module":
        task = model.task
    else:
        task = "segmentation" if manifest.head else "descriptors"
    if model.task != task:
        return f"its task is {model.task}, and its outputs are those of {task}"
    if model.class_names and graph.channels and len(model.class_names) != class_count(graph.channels):
        return f"it names {len(model.class_names)} classes, and the model has {class_count(graph.channels)}"
    return None
