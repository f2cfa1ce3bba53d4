"""Engines on disk: each is a plain plan with a JSON record beside it."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ..base.files import file_sha256, user_cache
from ..base.sizes import Size
from ..errors import BackendUnavailable
from ..machine.gpus import Gpu
from ..machine.installation import version_tuple
from ..machine.libraries import BUILDERS, BuilderName, TensorRtLibrary
from .folder import Bundle
from .manifest import Graph, PrecisionName, Record

ENGINE_FOLDER = "engines"
ANY_AMPERE_OR_LATER = "sm80+"


def this_platform() -> str:
    return f"{platform.system()}-{platform.machine()}".lower()


class EngineKey(Record):
    """All that an engine depends on."""

    graph_digest: str
    builder: BuilderName
    version: str
    platform: str
    gpu: str
    """A compute capability such as "sm89", or "sm80+" for a hardware-compatible engine."""
    gpu_name: str | None
    """Standard TensorRT tunes an engine for one model of GPU. None where the engine is not tied to one."""
    version_compatible: bool


class EngineRecord(EngineKey):
    format: Literal["phasebake-engine"] = "phasebake-engine"
    format_version: Literal[1] = 1
    graph: str
    k: int
    size: Size
    precision: PrecisionName
    sha256: str
    attention_blocks: int
    fused_attention: int | None
    kernels: int | None
    copies: int | None = None
    """Kernels that only cast or move a tensor. The three counts come from TensorRT-RTX alone."""
    products: dict[str, int] | None = None
    """How many of the network's matrix products and convolutions have each type."""


@dataclass(frozen=True)
class Engine:
    path: Path
    record: EngineRecord

    def is_intact(self) -> bool:
        return file_sha256(self.path) == self.record.sha256


def engine_folders(bundle: Bundle, cache_dir: Path | None = None) -> list[Path]:
    return [*filter(None, [cache_dir]), bundle.root / ENGINE_FOLDER, user_cache() / ENGINE_FOLDER]


def engines_in(folder: Path) -> Iterator[Engine]:
    """A record that cannot be read is a cache miss: building again replaces it."""
    for record_path in sorted(folder.glob("[!.]*.json")):
        try:
            record = EngineRecord.model_validate_json(record_path.read_bytes())
        except (OSError, ValidationError):
            continue
        if (plan := record_path.with_suffix(".plan")).is_file():
            yield Engine(plan, record)


def find_engine(
    bundle: Bundle,
    graph: Graph,
    gpu: Gpu,
    libraries: list[TensorRtLibrary],
    cache_dir: Path | None = None,
    allow_host_code: bool = False,
) -> tuple[Engine, TensorRtLibrary]:
    """The best engine for this GPU and the installed libraries, or an error that says why none fits."""
    digest = bundle.graph_digest(graph)
    by_builder = {library.builder: library for library in libraries}
    candidates = [
        engine
        for folder in engine_folders(bundle, cache_dir)
        for engine in engines_in(folder)
        if engine.record.graph_digest == digest
        or (engine.record.graph == graph.path and folder.is_relative_to(bundle.root))
    ]
    refusals = []
    for engine in sorted(candidates, key=lambda engine: _slowness(engine.record, gpu)):
        library = by_builder.get(engine.record.builder)
        reason = _misfit(engine.record, digest, gpu, library, allow_host_code)
        if library and not reason and engine.is_intact():
            return engine, library
        refusals.append(f"{engine.path.name} {reason or 'is damaged'}")
    found = f" ({'; '.join(refusals)})" if refusals else ""
    raise BackendUnavailable(
        f"No engine for {graph.label} fits {gpu.name}{found}. Run: phasebake build {bundle.root}"
    )


def _slowness(record: EngineRecord, gpu: Gpu) -> tuple[bool, ...]:
    """Standard before RTX, and tuned before compatible: the likely order of speed."""
    return not BUILDERS[record.builder].standard, record.gpu != gpu.arch, record.version_compatible


def _misfit(
    record: EngineRecord, digest: str, gpu: Gpu, library: TensorRtLibrary | None, allow_host_code: bool
) -> str | None:
    if record.graph_digest != digest:
        return "was built from another graph or other weights"
    if library is None:
        return f"needs the {record.builder} library, which is not installed or cannot use this GPU"
    if record.platform != this_platform():
        return f"was built for {record.platform}"
    built, installed = version_tuple(record.version), version_tuple(library.version)
    if not (built <= installed if record.version_compatible else built == installed):
        return f"was built with version {record.version}, and {library.version} is installed"
    if record.gpu != gpu.arch and not (record.gpu == ANY_AMPERE_OR_LATER and gpu.capability >= (8, 0)):
        return f"was built for {record.gpu}, and this GPU is {gpu.arch}"
    # An older record names a Jetson's GPU without its SMs and memory.
    if record.gpu_name not in (None, gpu.name, gpu.name.partition(" (")[0]):
        return f"was built for {record.gpu_name}"
    if record.version_compatible and not allow_host_code:
        return "is version-compatible and holds host code: pass --allow-host-code if you trust it"
    return None
