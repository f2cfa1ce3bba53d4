"""Open every row that can run, check each against the reference, and time them in turn."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from phasebake.common.progress import Progress, no_progress
from phasebake.common.temporary import temporary_folder
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.extras import require_exporter
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import BF16, FP16, FP32, PRECISIONS, Precision
from phasebake.runtime.errors import BackendUnavailable, InputError, PhasebakeError
from phasebake.runtime.latencies import Latency, store_latency
from phasebake.runtime.machine.gpus import find_gpu
from phasebake.runtime.verify.first_load import check_session, stored_reference

from .memory import added_memory
from .results import Measured, Results, Row, summarise
from .timing import Entrant, time_in_turn

if TYPE_CHECKING:
    from .eager import EagerModels

EAGER_ROWS = ("eager-loop", "eager-batched", "compiled")
ROW_NAMES = (*EAGER_ROWS, *BACKENDS)
_ONLY_WHEN_NAMED = ("compiled", *(name for name, backend in BACKENDS.items() if backend.only_when_named))
DEFAULT_ROWS = tuple(name for name in ROW_NAMES if name not in _ONLY_WHEN_NAMED)
MAX_ROUNDS = 1000


@dataclass(frozen=True)
class RowToLoad:
    """`prepare` does what rows share, such as imports, and returns the part that counts as load time."""

    row: Row
    bundle: Bundle
    graph: Graph
    prepare: Callable[[], Callable[[], Session]]
    gpu: int | None = None


def bench(
    bundle: Bundle,
    *,
    rows: Sequence[str] = DEFAULT_ROWS,
    ks: Sequence[int] | None = None,
    sizes: Sequence[Size] | None = None,
    outputs: Sequence[str] | None = None,
    rounds: int = 9,
    baseline: bool = True,
    placement: Placement | None = None,
    extra: Sequence[RowToLoad] = (),
    progress: Progress = no_progress,
) -> Results:
    """`extra` rows, such as other runtimes', are timed in the same rounds."""
    placement = placement or Placement()
    if not rows or not set(rows) <= set(ROW_NAMES):
        raise InputError(f"The rows are among {', '.join(ROW_NAMES)}; got {', '.join(rows)}.")
    if not 1 <= rounds <= MAX_ROUNDS:
        raise InputError(f"--rounds must be from 1 to {MAX_ROUNDS}; got {rounds}.")
    graphs = [bundle.exact_graph(k, size) for size in sizes or bundle.sizes for k in ks or bundle.ks]
    held = graphs[0].output_names
    if outputs is not None and not (outputs and set(outputs) <= set(held)):
        raise InputError(f"This bundle's outputs are {', '.join(held)}; got {', '.join(outputs)}.")
    gpu, notes = _gpu_to_use(placement), []

    with ExitStack() as stack:
        candidates = list(_candidates(bundle, graphs, rows, placement, gpu))
        if baseline and 1 not in bundle.ks:
            folder = stack.enter_context(temporary_folder("a K=1 export")) / "baseline"
            try:
                require_exporter("Making a K=1 baseline")
                from .eager import export_baseline

                single = export_baseline(bundle, graphs, folder, gpu is not None, progress)
                firsts = [single.exact_graph(1, size) for size in single.sizes]
                candidates = [*_candidates(single, firsts, rows, placement, gpu), *candidates]
                notes.append("The K=1 rows are of a temporary export from the bundle's source.")
            except PhasebakeError as error:
                notes.append(f"There are no K=1 rows to compare with: {error}")

        measured, skipped = [], []
        for candidate in [*candidates, *extra]:
            progress(f"Loading {candidate.row}")
            try:
                measured.append(_load(candidate, outputs or held, stack))
            except (PhasebakeError, RuntimeError) as error:  # torch reports running out of memory so
                skipped.append((candidate.row, str(error).strip().split("\n")[0]))
        timings = time_in_turn([one.entrant for one in measured], rounds, progress)
        for one, timing in zip(measured, timings, strict=True):
            # `max_latency_ms` must hold for a call that takes every output.
            is_backend = one.row.name in BACKENDS and one.bundle is bundle
            if is_backend and one.agreement.passed and set(one.entrant.outputs) == set(held):
                try:
                    latency = Latency(median_ms=timing.median, p95_ms=timing.percentile(95))
                    store_latency(bundle, one.entrant.session, latency)
                except OSError as error:
                    notes.append(f"The latency of {one.row} was not stored: {error}")
        return summarise(measured, timings, skipped, notes, gpu, placement.threads)


def _gpu_to_use(placement: Placement) -> int | None:
    if placement.gpu is not None:
        return find_gpu(placement.gpu).index
    with suppress(BackendUnavailable):
        return None if placement.cpu else find_gpu().index
    return None


def _candidates(
    bundle: Bundle, graphs: Sequence[Graph], names: Sequence[str], placement: Placement, gpu: int | None
) -> Iterator[RowToLoad]:
    unnamed = set(DEFAULT_ROWS) <= set(names)

    @cache
    def eager() -> "EagerModels":
        require_exporter("This row")
        from .eager import EagerModels

        return EagerModels(bundle, gpu, placement.threads)

    def prepare(name: str, graph: Graph, precision: Precision) -> Callable[[], Session]:
        if backend := BACKENDS.get(name):
            if unnamed and (reason := backend.why_absent(placement)):
                raise BackendUnavailable(reason)
            own = backend.graph_in(bundle, graph.k, graph.size, precision.name)
            return partial(backend.open, bundle, own, placement)
        eager().release_cached_memory()
        if name == "eager-loop":
            return partial(eager().loop, graph, precision)
        return partial(eager().batched, graph, eager().plans[precision], name == "compiled")

    def precisions_of(name: str) -> list[Precision]:
        if backend := BACKENDS.get(name):
            with suppress(BackendUnavailable):  # loading the row gives the reason
                return [PRECISIONS[precision] for precision in backend.usual_precisions(bundle)]
            return [FP32]
        if name == "eager-loop":
            return [FP32, BF16] if gpu is None else [FP32, FP16, BF16]
        return [FP32 if gpu is None else PRECISIONS[bundle.manifest.precision].floats("portable")]

    for graph in graphs:
        for name in (name for name in ROW_NAMES if name in names):
            on_gpu = BACKENDS[name].on_gpu if name in BACKENDS else gpu is not None
            for precision in precisions_of(name):
                row = Row(name, graph.k, graph.size, precision.name, "gpu" if on_gpu else "cpu")
                yield RowToLoad(
                    row, bundle, graph, partial(prepare, name, graph, precision), gpu if on_gpu else None
                )


def _load(candidate: RowToLoad, outputs: Sequence[str], stack: ExitStack) -> Measured:
    open_session = candidate.prepare()
    reference = stored_reference(candidate.bundle, candidate.graph)
    with added_memory(candidate.gpu) as peak:
        started = time.perf_counter()
        session = open_session()
        load_ms = (time.perf_counter() - started) * 1e3
        stack.callback(session.close)
        entrant = Entrant(session, reference[0], outputs)
        first_ms = entrant.run_ms(0)
    return Measured(
        candidate.row, candidate.bundle, entrant, load_ms, first_ms, peak, check_session(session, reference)
    )
