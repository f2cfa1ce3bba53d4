"""A bundle's portable graph as one ONNX file, with its weights inside."""

import hashlib
from collections import Counter
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from phasebake.common.replacing import check_replaceable
from phasebake.runtime.base.extras import require
from phasebake.runtime.base.files import atomic_path
from phasebake.runtime.base.sizes import SizeLike
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import InputError, spell_choices

from .metadata import metadata_of

# Protocol Buffers' limit.
MOST_BYTES = (1 << 31) - 1
SEAL_KEY = "phasebake_sha256"


def choose_graph(bundle: Bundle, k: int | None, size: SizeLike | None, precision: str | None = None) -> Graph:
    """A bundle has standard operators alone only in the precision that it was exported in."""
    held = bundle.manifest.precision
    # What ONNX Runtime has no kernels for, few other runtimes have.
    common = [name for name, record in PRECISIONS.items() if record.has_ort_kernels and not record.quantized]
    if (wanted := (precision or held).lower()) not in common:
        raise InputError(f"One ONNX file is in {spell_choices(common)}, not {wanted}. Export in one of them.")
    if wanted != held:
        raise InputError(f"This bundle's portable graphs are {held}. Export again with --precision {wanted}.")
    return bundle.find_graph(*bundle.k_and_size(k, size), wanted, "portable")


def load_whole(bundle: Bundle, graph: Graph) -> Any:
    require("cpu", "Writing an ONNX file", "onnx")
    onnx, path = import_module("onnx"), bundle.graph_file(graph)
    model = onnx.load(path, load_external_data=False)
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    length = model.ByteSize() + sum(int(entry.value) for entry in entries if entry.key == "length")
    if length > MOST_BYTES:
        raise InputError(
            f"{graph.label} takes {length / 1e9:.1f} GB, and one ONNX file holds at most 2 GB. "
            f"Use {path} with its weights beside it."
        )
    onnx.load_external_data_for_model(model, str(path.parent))
    _halve_gelus_last(model.graph)
    # From the manifest, since classes may have been renamed there, and a format-1 graph has none.
    onnx.helper.set_model_props(
        model, metadata_of(bundle.manifest.model, graph, bundle.manifest.output_stride)
    )
    return model


def write_single_file(bundle: Bundle, graph: Graph, out: Path) -> None:
    if out.resolve().is_relative_to(bundle.root):
        raise InputError(f"--out {out} is inside the bundle. Name a file outside it.")
    content = load_whole(bundle, graph).SerializeToString()

    def is_ours(path: Path) -> bool:
        """Other metadata would not do: a bundle's own graph has it, as has a model that a tool rewrote."""
        if path.stat().st_size > MOST_BYTES:
            return False
        found, length = memoryview(path.read_bytes()), len(_seal(b""))
        return found == content or found[-length:] == _seal(found[:-length])

    check_replaceable("--out", out, "an ONNX file as `phasebake onnx` wrote it", is_ours)
    with atomic_path(out) as partial, partial.open("wb") as file:
        file.writelines((content, _seal(content)))


def _halve_gelus_last(graph: Any) -> None:
    """OpenCV's reader crashes on torch's FP32 `x * (0.5 * gate)`. `(x * gate) * 0.5` gives the same bits."""
    users = Counter(name for node in graph.node for name in node.input)
    half = np.float32(0.5).tobytes()
    halves = {tensor.name for tensor in graph.initializer if not tensor.dims and tensor.raw_data == half}
    for first, last in pairwise(graph.node):
        halved = first.output[0]
        is_halving = first.op_type == "Mul" and first.input[0] in halves and users[halved] == 1
        if is_halving and last.op_type == "Mul" and last.input[1] == halved:
            first.input[0], last.input[:] = last.input[0], [halved, first.input[0]]


def _seal(content: bytes | memoryview) -> bytes:
    """One more entry of metadata. Protocol Buffers reads it as part of the model that it follows."""
    entry = {"key": SEAL_KEY, "value": hashlib.sha256(content).hexdigest()}
    return import_module("onnx").ModelProto(metadata_props=[entry]).SerializeToString()
