"""Build an engine for each portable graph, unless the cache has it."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from phasebake.common.progress import Progress, no_progress
from phasebake.runtime.base.files import atomic_path, digest_of, file_sha256, write_atomic
from phasebake.runtime.base.scratch import clear_leftovers
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import (
    ENGINE_FOLDER,
    Engine,
    EngineKey,
    EngineRecord,
    engines_in,
    this_platform,
)
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import BundleError, InputError, PhasebakeError
from phasebake.runtime.machine.libraries import BUILDERS

from . import worker
from .inventory import list_engines
from .limits import MAX_ELEMENTS, describe_excess, has_element_limit
from .targets import BuildTarget


class GraphToBuild(NamedTuple):
    """An ONNX file to build: a bundle's graph, or one made from it."""

    graph: Graph
    digest: str
    file: Callable[[], Path]
    """Called only if no engine is cached."""


def build_engines(
    bundle: Bundle,
    targets: Sequence[BuildTarget],
    cache_dir: Path | None = None,
    force: bool = False,
    progress: Progress = no_progress,
) -> list[Engine]:
    manifest = bundle.manifest
    graphs = [g for g in manifest.graphs if g.target == "portable" and g.precision == manifest.precision]
    jobs = [(graph, target) for target in targets for graph in graphs]
    for graph, target in jobs:
        check_size(graph, target)
    folder = cache_dir.expanduser().resolve() if cache_dir else bundle.root / ENGINE_FOLDER
    sources = {g.path: GraphToBuild(g, bundle.graph_digest(g), partial(bundle.graph_file, g)) for g in graphs}
    return [cached_or_built(sources[graph.path], target, folder, force, progress) for graph, target in jobs]


def standard_engines(bundle: Bundle, cache_dir: Path | None) -> list[Engine]:
    """Those that NVIDIA's servers can load: standard TensorRT's, for Linux."""
    return [
        engine
        for engine in list_engines(bundle, cache_dir)
        if BUILDERS[engine.record.builder].standard and engine.record.platform.startswith("linux")
    ]


def intact(engine: Engine) -> Engine:
    if not engine.is_intact():
        raise BundleError(f"{engine.path} is damaged. Run `phasebake build` again.")
    return engine


def check_size(graph: Graph, target: BuildTarget) -> None:
    if graph.largest_tensor >= MAX_ELEMENTS and has_element_limit(target.builder, target.version):
        raise InputError(describe_excess(graph.label, graph.largest_tensor))


def cached_or_built(
    source: GraphToBuild, target: BuildTarget, folder: Path, force: bool, progress: Progress
) -> Engine:
    key = EngineKey(
        graph_digest=source.digest, platform=this_platform(), **target.model_dump(exclude={"device"})
    )
    graph = source.graph
    stem = Path(graph.path).stem.removesuffix("-portable")
    plan = folder / f"{stem}-{target.builder}-{target.gpu}-{digest_of(key.model_dump_json())[:12]}.plan"
    clear_leftovers(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # A second build of the same engine waits here, then finds it cached.
        with FileLock(plan.with_suffix(".lock")):
            for engine in () if force else engines_in(folder):
                if EngineKey(**engine.record.model_dump()) == key and engine.is_intact():
                    progress(f"Reusing the engine for {graph.label} on {target.gpu}")
                    return engine
            progress(f"Building {graph.label} for {target.gpu} with {target.builder} {target.version}")
            return _build(source, target, key, plan)
    except OSError as error:
        raise InputError(
            f"Cannot write engines to {folder}: {error.strerror}. Give another --cache-dir."
        ) from error


def _build(source: GraphToBuild, target: BuildTarget, key: EngineKey, plan: Path) -> Engine:
    graph, record_path = source.graph, plan.with_suffix(".json")
    timing = plan.with_name(f"timing-{digest_of(target.model_dump_json(exclude={'device'}))[:12]}.cache")
    with atomic_path(plan) as unfinished:
        job = worker.BuildJob(
            graph=source.file(), plan=unfinished, timing_cache=timing, target=target, max_batch=graph.batch
        )
        outcome = run_worker(job, graph.label)
        _check_precision(outcome, graph)
        sha256 = file_sha256(unfinished)
        # After a kill, a plan with no record is a cache miss. With the earlier record it would be damage.
        record_path.unlink(missing_ok=True)
    record = EngineRecord(
        **key.model_dump(),
        **outcome.model_dump(),
        **graph.model_dump(include={"k", "size", "precision", "attention_blocks"}),
        graph=graph.path,
        sha256=sha256,
    )
    write_atomic(record_path, record.model_dump_json(indent=1) + "\n")
    return Engine(plan, record)


def run_worker(job: worker.BuildJob, label: str) -> worker.Outcome:
    # A process of its own, because Polygraphy binds to one TensorRT library when it is imported.
    environment = {**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": str(int(not job.target.standard))}
    command = [sys.executable, "-m", worker.__name__, job.model_dump_json()]
    # The worker ends when this pipe closes, which it does however this process ends.
    read, write = os.pipe()
    with os.fdopen(read) as lifeline, os.fdopen(write, "w"):
        process = subprocess.run(
            command, env=environment, stdin=lifeline, capture_output=True, text=True, errors="replace"
        )
    if process.returncode:
        log = "\n".join(process.stderr.strip().splitlines()[-8:]) or f"exit status {process.returncode}"
        raise PhasebakeError(f"TensorRT could not build {label} for {job.target.gpu}:\n{log}")
    return worker.Outcome.model_validate_json(process.stdout.strip().splitlines()[-1])


def _check_precision(outcome: worker.Outcome, graph: Graph) -> None:
    declared = PRECISIONS[graph.precision].tensorrt_type
    if graph.attention_blocks > 1 and not outcome.products.get(declared):
        raise PhasebakeError(
            f"The network for {graph.label} has no {graph.precision} product: {outcome.products}."
        )
