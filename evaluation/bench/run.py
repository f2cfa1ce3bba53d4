"""Open every row that can run, check each against the reference, and time them in turn."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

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

from .frames import Camera, FrameEntrant
from .memory import added_memory
from .results import Measured, Results, Row, summarise
from .subjects import Subject, subjects_of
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
    *bundles: Bundle,
    rows: Sequence[str] = DEFAULT_ROWS,
    ks: Sequence[int] | None = None,
    sizes: Sequence[Size] | None = None,
    outputs: Sequence[str] | None = None,
    camera: Camera | None = None,
    rounds: int = 9,
    baseline: bool = True,
    placement: Placement | None = None,
    extra: Sequence[RowToLoad] = (),
    progress: Progress = no_progress,
) -> Results:
    """With a `camera`, whole frames. `extra` rows, such as other runtimes', join the first bundle's."""
    placement = placement or Placement()
    if not rows or not set(rows) <= set(ROW_NAMES):
        raise InputError(f"The rows are among {', '.join(ROW_NAMES)}; got {', '.join(rows)}.")
    if not 1 <= rounds <= MAX_ROUNDS:
        raise InputError(f"--rounds must be from 1 to {MAX_ROUNDS}; got {rounds}.")
    subjects = subjects_of(bundles, ks, sizes, outputs, camera)
    gpu, notes = _gpu_to_use(placement), []
    candidates_of = partial(_candidates, names=rows, placement=placement, gpu=gpu, for_frames=bool(camera))

    with ExitStack() as stack:
        measured, skipped = [], []
        for subject in subjects:
            bundle, name = subject.bundle, subject.about.name
            candidates = [*candidates_of(bundle, subject.graphs), *(extra if subject is subjects[0] else ())]
            if baseline and 1 not in bundle.ks:
                folder = stack.enter_context(temporary_folder("a K=1 export")) / "baseline"
                try:
                    require_exporter("Making a K=1 baseline")
                    from .eager import export_baseline

                    single = export_baseline(bundle, subject.graphs, folder, gpu is not None, progress)
                    candidates[:0] = candidates_of(single, [single.exact_graph(1, s) for s in single.sizes])
                    notes.append(f"The K=1 rows of {name} are of a temporary export from its source.")
                except PhasebakeError as error:
                    notes.append(f"There are no K=1 rows of {name} to compare with: {error}")
            for candidate in (replace(one, row=replace(one.row, bundle=name)) for one in candidates):
                progress(f"Loading {candidate.row} of {name}")
                try:
                    measured.append(_load(candidate, subject, stack))
                except (PhasebakeError, RuntimeError) as error:  # torch reports running out of memory so
                    skipped.append((candidate.row, str(error).strip().split("\n")[0]))
        timings = time_in_turn([one.entrant for one in measured], rounds, progress)
        for one, timing in zip(measured, timings, strict=True):
            # `max_latency_ms` is of the graph alone, and must hold for a call that takes every output.
            session, is_backend = one.entrant.session, one.row.name in BACKENDS and one.bundle in bundles
            takes_all = set(one.entrant.outputs) == set(session.graph.output_names)
            if is_backend and one.agreement.passed and takes_all and not camera:
                try:
                    latency = Latency(median_ms=timing.median, p95_ms=timing.percentile(95))
                    store_latency(one.bundle, session, latency)
                except OSError as error:
                    notes.append(f"The latency of {one.row} was not stored: {error}")
        about = [subject.about for subject in subjects]
        return summarise(measured, timings, skipped, notes, gpu, placement.threads, about, camera)


def _gpu_to_use(placement: Placement) -> int | None:
    if placement.gpu is not None:
        return find_gpu(placement.gpu).index
    with suppress(BackendUnavailable):
        return None if placement.cpu else find_gpu().index
    return None


def _candidates(
    bundle: Bundle,
    graphs: Sequence[Graph],
    names: Sequence[str],
    placement: Placement,
    gpu: int | None,
    for_frames: bool,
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
        return partial(eager().batched, graph, eager().plans[precision], name == "compiled", for_frames)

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


def _load(candidate: RowToLoad, subject: Subject, stack: ExitStack) -> Measured:
    open_session = candidate.prepare()
    reference = stored_reference(candidate.bundle, candidate.graph)
    images = reference[0] if subject.frames is None else subject.frames
    with added_memory(candidate.gpu) as peak:
        started = time.perf_counter()
        session = open_session()
        load_ms = (time.perf_counter() - started) * 1e3
        stack.callback(session.close)
        entrant = _entrant(candidate, session, subject.camera, images, subject.about.outputs)
        first_ms = entrant.run_ms(0)
    agreement = check_session(session, reference)
    agreement = replace(agreement, failures=(*agreement.failures, *entrant.failures()))
    return Measured(candidate.row, candidate.bundle, entrant, load_ms, first_ms, peak, agreement)


def _entrant(
    candidate: RowToLoad, session: Session, camera: Camera | None, images: np.ndarray, outputs: Sequence[str]
) -> Entrant:
    graph = session.graph
    # Where the graph itself takes frames, PyTorch must do the same work.
    if candidate.row.name in EAGER_ROWS and (camera or graph.is_framed):
        from .torch_session import TorchFrameEntrant

        return TorchFrameEntrant(session, camera or Camera(graph.input_size, graph.form), images, outputs)
    if camera:
        return FrameEntrant(candidate.bundle, session, images, camera.form, outputs)
    return Entrant(session, images, outputs)
