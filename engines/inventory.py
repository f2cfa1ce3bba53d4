"""The engines that a bundle has."""

from pathlib import Path

from phasebake.runtime.bundle.engine_store import ENGINE_FOLDER, Engine, engine_folders, engines_in
from phasebake.runtime.bundle.folder import Bundle
from phasebake.runtime.errors import BundleError


def list_engines(bundle: Bundle, cache_dir: Path | None = None) -> list[Engine]:
    """The engines that were built from this bundle's graphs and weights."""
    digests = {bundle.graph_digest(graph) for graph in bundle.manifest.graphs}
    engines = (engine for folder in engine_folders(bundle, cache_dir) for engine in engines_in(folder))
    return [engine for engine in engines if engine.record.graph_digest in digests]


def intact_engines(bundle: Bundle, cache_dir: Path | None = None) -> list[Engine]:
    """`list_engines`, with an error for a damaged one, also where its record cannot be read."""
    engines, folder = list_engines(bundle, cache_dir), bundle.root / ENGINE_FOLDER
    recorded = {engine.path for engine in engines_in(folder)}
    faults = [f"{e.path} is damaged: its SHA-256 is not its record's" for e in engines if not e.is_intact()]
    faults += [
        f"The engine of {path} is damaged: its plan is missing, or that record is unreadable"
        for path in sorted(folder.glob("k[0-9]*-*.json"))
        if path.with_suffix(".plan") not in recorded
    ]
    if faults:
        raise BundleError(f"{faults[0]}. Delete it, and run: phasebake build {bundle.root}")
    return engines
