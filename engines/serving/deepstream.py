"""Write what DeepStream's nvinfer element needs: an engine or an ONNX file, its config and its labels.

An engine that nvinfer builds has TF32 on, and no key turns it off. So nvinfer gets an ONNX file only where
the graph does not need its FP32 products.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

from phasebake.common.progress import Progress, no_progress
from phasebake.common.temporary import temporary_folder
from phasebake.runtime.base.files import user_cache
from phasebake.runtime.base.pixels import FLOAT_NCHW
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import Engine
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.errors import InputError

from ..build import GraphToBuild, cached_or_built, check_size, intact, standard_engines
from ..targets import BuildTarget
from .config_folder import HEADING, ConfigFolder, write_folders
from .nvinfer_model import end_in_probabilities, parsed_classes, products_spoiled_by_tf32
from .single_file import load_whole

CONFIG_NAME, LABELS_NAME = "nvinfer.txt", "labels.txt"
_SEGMENTATION, _OTHER = 2, 100  # network-type


@dataclass(frozen=True)
class Served:
    """What the config names."""

    model: bytes | None
    """The ONNX file, where nvinfer may build from it."""
    engine: Engine | None
    classes: int
    """0 where the results are raw tensors."""


def write_deepstream(
    bundle: Bundle,
    graph: Graph,
    out: Path,
    force: bool = False,
    *,
    build_for: BuildTarget | None = None,
    engine_name: str | None = None,
    cache_dir: Path | None = None,
    progress: Progress = no_progress,
) -> Served:
    _check_input(graph)
    model, classes = load_whole(bundle, graph), parsed_classes(bundle, graph)
    if classes:
        end_in_probabilities(model, graph)
    content, exact_products = model.SerializeToString(), products_spoiled_by_tf32(model, graph)
    served = Served(None if exact_products else content, None, classes)
    if build_for:
        served = replace(served, engine=_build(graph, content, build_for, cache_dir, progress))
    # The bundle's engine has the graph's own outputs, which nvinfer's segmentation parser cannot read.
    elif exact_products or engine_name or not classes:
        engines = _engines_in(bundle, graph, cache_dir)
        if exact_products and not engines:
            raise InputError(
                f"{graph.label} needs {exact_products} products in FP32, and nvinfer's own build would use "
                "TF32. On the GPU that DeepStream uses, and with its TensorRT, add --build; or first run "
                f"`phasebake build {bundle.root} --builder tensorrt` there."
            )
        if exact_products or engine_name or len(engines) == 1:
            served = Served(None if classes else served.model, _choose(engines, engine_name), classes=0)
    names = bundle.manifest.model.class_names or tuple(map(str, range(classes)))
    write_folders(out, [_folder_of(served, graph, names, out)], force)
    return served


def _check_input(graph: Graph) -> None:
    if not graph.planar:
        raise InputError(
            "nvinfer scales and converts frames itself, and hands over planar floats. "
            f"Export with --input {FLOAT_NCHW}, and no --frame or --yuv."
        )
    if 1 not in graph.batch_sizes:
        raise InputError(
            f"The graph takes exactly {graph.batch} images, and nvinfer sends fewer if a camera is late. "
            f"Export with --max-batch {graph.batch} in place of --batch."
        )


def _engines_in(bundle: Bundle, graph: Graph, cache_dir: Path | None) -> dict[str, Engine]:
    return {
        engine.path.name: engine
        for engine in standard_engines(bundle, cache_dir)
        # nvinfer does not allow the host code of a version-compatible plan.
        if engine.record.graph_digest == bundle.graph_digest(graph) and not engine.record.version_compatible
    }


def _choose(engines: dict[str, Engine], name: str | None) -> Engine:
    chosen = [engine for own, engine in engines.items() if name is None or own == Path(name).name]
    if len(chosen) != 1:
        held = ", ".join(f"{own} ({describe(engine)})" for own, engine in engines.items())
        raise InputError(f"--engine must name one that nvinfer can load. The bundle has {held or 'none'}.")
    return intact(chosen[0])


def describe(engine: Engine) -> str:
    return f"TensorRT {engine.record.version}, {engine.record.gpu_name or engine.record.gpu}"


def _build(
    graph: Graph, model: bytes, target: BuildTarget, cache_dir: Path | None, progress: Progress
) -> Engine:
    check_size(graph, target)
    with temporary_folder("an ONNX file") as folder:
        (path := folder / "model.onnx").write_bytes(model)
        source = GraphToBuild(graph, hashlib.sha256(model).hexdigest(), lambda: path)
        return cached_or_built(source, target, (cache_dir or user_cache()) / "deepstream", False, progress)


def _folder_of(served: Served, graph: Graph, class_names: tuple[str, ...], out: Path) -> ConfigFolder:
    files: dict[str, Path | bytes] = {}
    settings: dict[str, object] = {"gie-unique-id": 1, "process-mode": 1}  # whole frames
    if served.model:
        # nvinfer reuses any engine that has the model's name, so another model gets another name.
        name = f"model-{hashlib.sha256(served.model).hexdigest()[:12]}.onnx"
        files[name] = served.model
        settings |= {"onnx-file": name, "model-engine-file": f"{name}_b{graph.batch}_gpu0_fp32.engine"}
    if served.engine:
        name = f"model-{served.engine.record.sha256[:12]}.engine"
        files[name], settings["model-engine-file"] = served.engine.path, name
    settings |= {
        "batch-size": graph.batch,
        "infer-dims": ";".join(map(str, graph.input.shape[1:])),
        # The graph normalises its own input.
        "net-scale-factor": 1,
        "model-color-format": 0,  # RGB
        # The precision is the graph's. nvinfer's FP16 mode would undo the steps that it keeps in FP32.
        "network-mode": 0,
        "strongly-typed": 1,
    }
    if class_names:
        if (out / LABELS_NAME).exists() and not any(out.glob("model-*")) and not (out / CONFIG_NAME).exists():
            # Alone it is no leftover, even with the same names in it.
            raise InputError(f"{out / LABELS_NAME} exists, and phasebake did not write it. Move it.")
        # A semicolon or a line break would start another label.
        files[LABELS_NAME] = "".join(re.sub(r"[;\s]", " ", name) + "\n" for name in class_names).encode()
        settings["labelfile-path"] = LABELS_NAME
    if served.classes:
        settings |= {"network-type": _SEGMENTATION, "num-detected-classes": served.classes}
        settings |= {"segmentation-threshold": 0, "segmentation-output-order": 0}
    else:
        settings |= {"network-type": _OTHER, "output-tensor-meta": 1}
    text = "[property]\n" + "".join(f"{key}={value}\n" for key, value in settings.items())
    return ConfigFolder(out / CONFIG_NAME, text, files, _files_implied_by)


def _files_implied_by(config: str) -> list[str] | None:
    if not config.startswith(HEADING):
        return None
    return [LABELS_NAME] if f"labelfile-path={LABELS_NAME}" in config.splitlines() else []
