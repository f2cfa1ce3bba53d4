"""Write a model repository for NVIDIA Triton Inference Server: a model for each K and size."""

import re
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.registry import AUTO, BACKENDS
from phasebake.runtime.base.extras import require
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import ANY_AMPERE_OR_LATER, Engine
from phasebake.runtime.bundle.manifest import Graph, TensorSpec
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import InputError
from phasebake.runtime.machine.installation import version_tuple
from phasebake.runtime.version import VERSION

from ..build import intact, standard_engines
from .config_folder import ConfigFolder, write_folders
from .metadata import metadata_of

SERVABLE = [backend for backend in BACKENDS.values() if backend.triton]
CHOICES = (AUTO, *(backend.name for backend in SERVABLE))
CONFIG_NAME = "config.pbtxt"
WRITER_PARAMETER = "phasebake_version"
# Class names are not in `label_filename`, which names positions in a flattened output, and so pixels.
INPUT_PARAMETERS = ("input", "frame", "channel_order", "yuv")
PARAMETERS = (*INPUT_PARAMETERS, "task", "k", "precision", "output_stride", "class_names", "depth")
DATA_TYPES = {"uint8": "TYPE_UINT8", "int32": "TYPE_INT32", "float32": "TYPE_FP32"}
WARM_UP_RUNS = 2
MOST_INSTANCES = 64


@dataclass(frozen=True)
class TritonModel:
    name: str
    graph: Graph
    backend: Backend
    engines: tuple[Engine, ...]
    """Where the backend runs them: one for each compute capability."""
    instances: int
    """On each GPU, or on the CPU."""


def write_repository(
    bundle: Bundle,
    out: Path,
    *,
    backend: str = "auto",
    name: str | None = None,
    tensorrt_version: str | None = None,
    cache_dir: Path | None = None,
    force: bool = False,
    instances: int = 1,
) -> list[TritonModel]:
    """`auto` serves plans if the bundle has standard TensorRT engines, and else its ONNX graphs on a GPU.

    Other models in `out`, and the user's own files and versions in these, are left alone.
    """
    require("triton", "A Triton config", "tritonclient", "grpc", "google.protobuf")
    if not 1 <= instances <= MOST_INSTANCES:
        raise InputError(f"--instances must be from 1 to {MOST_INSTANCES}; got {instances}.")
    prefix, models = _model_prefix(bundle, name), []
    chosen, engines = _choose_backend(bundle, backend, tensorrt_version, cache_dir)
    for size, k in product(bundle.sizes, bundle.ks):
        graph = chosen.graph_in(bundle, k, size)
        suffix = f"_{format_size(size)}" if len(bundle.sizes) > 1 else ""
        plans = _plans_for(bundle, graph, engines) if chosen.runs_engines else ()
        models.append(TritonModel(f"{prefix}_k{k}{suffix}", graph, chosen, plans, instances))
    write_folders(out, [_folder_of(bundle, model, out / model.name) for model in models], force)
    return models


def _model_prefix(bundle: Bundle, name: str | None) -> str:
    # A model's name is a folder, and a part of its URL.
    if name is None:
        return re.sub(r"[^A-Za-z0-9_.-]+", "_", bundle.root.name).strip("_.-") or "phasebake"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise InputError(f"{name!r} cannot name a Triton model. Use letters, digits, '_', '-' and '.'.")
    return name


def _choose_backend(
    bundle: Bundle, backend: str, tensorrt_version: str | None, cache_dir: Path | None
) -> tuple[Backend, list[Engine]]:
    if backend not in CHOICES:
        raise InputError(f"There is no backend {backend!r} for Triton. Choose from {', '.join(CHOICES)}.")
    named = BACKENDS.get(backend)
    may_use_engines = named is None or named.runs_engines
    if tensorrt_version is not None and not may_use_engines:
        raise InputError(f"--tensorrt-version chooses among engines, which {backend} does not use.")
    engines = _engines_of_one_version(bundle, tensorrt_version, cache_dir) if may_use_engines else []
    return named or next(b for b in SERVABLE if b.on_gpu and b.runs_engines == bool(engines)), engines


def _engines_of_one_version(bundle: Bundle, version: str | None, cache_dir: Path | None) -> list[Engine]:
    """A server has only one TensorRT."""
    engines = standard_engines(bundle, cache_dir)
    held = ", ".join(sorted({engine.record.version for engine in engines}, key=version_tuple))
    if version is not None:
        wanted = version_tuple(version)
        engines = [e for e in engines if wanted and version_tuple(e.record.version)[: len(wanted)] == wanted]
        if not engines:
            raise InputError(f"The bundle has no engine from TensorRT {version}; it has {held or 'none'}.")
    if len({engine.record.version for engine in engines}) > 1:
        raise InputError(f"The engines are from TensorRT {held}. Name the server's with --tensorrt-version.")
    return engines


def _plans_for(bundle: Bundle, graph: Graph, engines: list[Engine]) -> tuple[Engine, ...]:
    own = [engine for engine in engines if engine.record.graph_digest == bundle.graph_digest(graph)]
    if not own:
        raise InputError(
            f"There is no standard TensorRT engine for {graph.label}, and Triton cannot load TensorRT-RTX's. "
            f"Run `phasebake build {bundle.root} --builder tensorrt` on the server's GPU, "
            "or give --backend ort-cuda."
        )
    # Triton tells GPUs apart by compute capability alone. The last wins: no host code, then the newest.
    own.sort(key=lambda engine: (not engine.record.version_compatible, engine.path.stat().st_mtime))
    by_gpu = {engine.record.gpu: engine for engine in own}
    return tuple(intact(by_gpu[gpu]) for gpu in sorted(by_gpu))


def later_versions(folder: Path) -> list[Path]:
    """The user's own versions of a model. By default Triton serves only the highest."""
    versions = (path for path in folder.iterdir() if path.is_dir() and path.name.isdecimal())
    return sorted((path for path in versions if int(path.name) > 1), key=lambda path: int(path.name))


def _folder_of(bundle: Bundle, model: TritonModel, folder: Path) -> ConfigFolder:
    if model.backend.runs_engines:
        files = {f"1/{_plan_name(engine)}": engine.path for engine in model.engines}
    else:
        # A graph with external weights is a folder named model.onnx.
        beside = PurePosixPath(model.graph.path).parent
        files = {"1/model.onnx/model.onnx": bundle.file(model.graph.path)} | {
            f"1/model.onnx/{PurePosixPath(name).relative_to(beside)}": bundle.file(name)
            for name in model.graph.weights
        }
    # Triton can serve a model that has no config, and ours would take it over.
    if not (folder / CONFIG_NAME).exists() and any(
        path.is_file() and path.relative_to(folder).as_posix() not in files for path in folder.glob("*/**/*")
    ):
        raise InputError(f"{folder} exists, and phasebake did not write it. Give another --name or --out.")
    text_format = import_module("google.protobuf.text_format")
    config = text_format.MessageToString(_config(bundle, model), use_short_repeated_primitives=True)
    return ConfigFolder(folder / CONFIG_NAME, config, files, _files_implied_by)


def _files_implied_by(config: str) -> list[str] | None:
    if WRITER_PARAMETER not in config:
        return None
    if "tensorrt_plan" in config:
        return [f"1/{name}" for name in ("model.plan", *re.findall(r"model-sm\d+\.plan", config))]
    return [f"1/model.onnx/{name}" for name in ("model.onnx", *(f"weights-{p}.bin" for p in PRECISIONS))]


def _plan_name(engine: Engine) -> str:
    """Triton loads model.plan on a GPU that has no plan of its own."""
    return "model.plan" if engine.record.gpu == ANY_AMPERE_OR_LATER else f"model-{engine.record.gpu}.plan"


def _config(bundle: Bundle, model: TritonModel) -> Any:
    graph, backend = model.graph, model.backend
    assert backend.triton
    black = {"data_type": DATA_TYPES[graph.input.dtype], "dims": _dims(graph, graph.input), "zero_data": True}
    warm_ups = {"black": 1} | ({"full": graph.batch} if graph.variable_batch else {})
    config = import_module("tritonclient.grpc.model_config_pb2").ModelConfig(
        name=model.name,
        backend=backend.triton.name,
        platform=backend.triton.platform,
        max_batch_size=graph.batch if graph.variable_batch else 0,
        # With no delay set, a request never waits for others: a batch is what queued during the last run.
        dynamic_batching={} if graph.variable_batch else None,
        input=[_tensor(graph, graph.input)],
        output=[_tensor(graph, output) for output in graph.outputs],
        # Left to itself, Triton takes the CPU where it finds no GPU.
        instance_group=[{"count": model.instances, "kind": "KIND_GPU" if backend.on_gpu else "KIND_CPU"}],
        model_warmup=[
            {"name": name, "batch_size": size, "count": WARM_UP_RUNS, "inputs": {graph.input.name: black}}
            for name, size in warm_ups.items()
        ],
        parameters={key: {"string_value": value} for key, value in _parameters(bundle, graph).items()},
    )
    if backend.runs_engines:
        config.optimization.cuda.graphs = True
    for engine in model.engines:
        if (gpu := engine.record.gpu) != ANY_AMPERE_OR_LATER:
            config.cc_model_filenames[f"{gpu[2:-1]}.{gpu[-1]}"] = _plan_name(engine)
    if backend.on_gpu and not backend.runs_engines:
        # TF32 would undo the FP32 steps of the precision plan.
        accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
        accelerators.add(name="cuda", parameters={"use_tf32": "0"})
    return config


def _tensor(graph: Graph, spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "data_type": DATA_TYPES[spec.dtype], "dims": _dims(graph, spec)}


def _dims(graph: Graph, spec: TensorSpec) -> tuple[int, ...]:
    """Triton's own batch axis is left out. A fixed batch is one of the dims."""
    return spec.shape[1:] if graph.variable_batch else spec.shape


def _parameters(bundle: Bundle, graph: Graph) -> dict[str, str]:
    """What a client needs to send images and read the results; it gets them with the model's config."""
    facts = metadata_of(bundle.manifest.model, graph, bundle.manifest.output_stride)
    return {WRITER_PARAMETER: VERSION} | {key: facts[key] for key in PARAMETERS if key in facts}
