"""The slow steps of a search: score a candidate, or export it and time it where it would run."""

import logging
import platform
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from phasebake.common.progress import Progress, within
from phasebake.evaluation.bench.timing import Entrant, Timing, time_in_turn
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.base.scratch import scratch_path
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import MANIFEST_NAME
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import PhasebakeError
from phasebake.runtime.machine.cpu import cpu_name
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.selection import Selection

from .candidates import ExportCandidate
from .machine import Machine
from .timings import GraphTime, Pace
from .workbench import Weights, Workbench
from .workload import FramePath, Workload

logger = logging.getLogger("phasebake")

TIMING_ROUNDS = 9


class Stages:
    """A progress callback that puts the present stage before each of its steps."""

    def __init__(self, on_stage: Progress, on_step: Progress) -> None:
        self._on_stage, self._on_step, self._stage = on_stage, on_step, ""

    def begin(self, stage: str) -> None:
        self._stage = stage
        self._on_stage(stage)

    def __call__(self, step: str) -> None:
        within(self._stage, self._on_step)(step)


@dataclass
class Laboratory:
    """`trained_as` is the candidate whose weights another runs with."""

    bench: Workbench
    machine: Machine
    workload: Workload
    plain: ExportCandidate
    stages: Stages
    finished: Path
    """Where each path's finished bundle waits, until it is known to keep to the budget."""
    pace: Pace = field(default_factory=Pace)
    path: FramePath = "host"
    """The one that the search times."""
    path_ms: dict[FramePath, float] = field(default_factory=dict)
    """At the last timing."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why a path is not among those."""
    baseline: Session = field(init=False)
    """The plain model's. Its backend runs every other graph."""
    _baseline_bundle: Bundle = field(init=False)

    @property
    def faster_path(self) -> FramePath:
        return min(self.path_ms, key=self.path_ms.__getitem__)

    def settle_path(self, small: ExportCandidate) -> None:
        """A frame adds the same to every candidate, and that shows best beside a small one."""
        self.stages.begin(f"Exporting and timing {small.name}, on the host's path and baked")
        weights = self.bench.weights(self.plain)
        with scratch_path(self.bench.cache.folder, folder=True) as scratch, ExitStack() as stack:
            self._race(self._on_each_path(small, weights, self.machine.backend, stack, scratch))
        self.path = self.faster_path

    def open_baseline(self, stack: ExitStack) -> None:
        self.stages.begin(f"Opening the plain model, {self.plain.name}")
        bench, weights = self.bench, self.bench.weights(self.plain)
        options = self.workload.paths[self.path]
        folder = bench.path("baseline-{}", self.plain, weights.digests, options, bench.split)
        is_kept = (folder / MANIFEST_NAME).is_file()
        self._baseline_bundle = (
            Bundle(folder) if is_kept else bench.export(self.plain, weights, folder, **options)
        )
        selection = self.machine.open(
            self._baseline_bundle, self.machine.backend, bench.cache.folder / "compiled"
        )
        self.baseline = stack.enter_context(closing(selection.session))
        selection.announce([bench.size])

    def score(self, candidate: ExportCandidate, trained_as: ExportCandidate) -> np.ndarray:
        self.stages.begin(
            f"{'Training and scoring' if candidate.has_lattice else 'Scoring'} {candidate.name}"
        )
        return self.bench.statistics(candidate, self.bench.weights(trained_as))

    def try_out(self, candidate: ExportCandidate, trained_as: ExportCandidate) -> GraphTime:
        """The plain model is always timed anew, and a stored timing holds only if that has not moved."""
        self.stages.begin(f"Exporting and timing {candidate.name} in {candidate.precision}")
        bench, weights = self.bench, self.bench.weights(trained_as)
        where = platform.node(), cpu_name(), self.baseline.identity, self._baseline_bundle.root.name
        what = candidate, weights.digests, self.workload.camera, self.workload.outputs
        path, stored = bench.path("timing-{}.json", where, what), None
        with suppress(OSError, ValueError):
            stored = GraphTime.model_validate_json(path.read_bytes())
        if candidate == trained_as == self.plain:
            timed = self._measure(self._baseline_bundle, self.baseline, stored)
        elif stored and self.pace.holds_for(stored.baseline_ms):
            return stored
        else:
            with scratch_path(bench.cache.folder, folder=True) as scratch:
                bundle = bench.export(
                    candidate, weights, scratch / "bundle", **self.workload.paths[self.path]
                )
                with closing(self.machine.open(bundle, self.baseline.backend, scratch).session) as session:
                    timed = self._measure(bundle, session, stored)
        write_atomic(path, timed.model_dump_json())
        return timed

    def finish(self, candidate: ExportCandidate) -> GraphTime:
        self.stages.begin(f"Finishing the weights of {candidate.name}")
        weights = self.bench.weights(candidate, final=True)
        self.stages.begin(f"Exporting, validating and timing {candidate.name} in {candidate.precision}")
        with ExitStack() as stack:
            return self._time(self._on_each_path(candidate, weights, self.baseline.backend, stack))

    def _on_each_path(
        self,
        candidate: ExportCandidate,
        weights: Weights,
        backend: str,
        stack: ExitStack,
        scratch: Path | None = None,
    ) -> dict[FramePath, Entrant]:
        """With no `scratch` they are final, and what is compiled is kept where `predict` will look for it."""
        entrants: dict[FramePath, Entrant] = {}
        self.left_out = {}
        for path, options in self.workload.paths.items():
            try:
                out = (scratch or self.finished) / path
                bundle = self.bench.export(candidate, weights, out, final=not scratch, **options)
                session = stack.enter_context(closing(self.machine.open(bundle, backend, scratch).session))
            except PhasebakeError as error:
                if not entrants:  # the baked graph holds the host's, and would fare no better
                    raise
                self.left_out[f"the {path} path"] = str(error)
                # Said now too, since it may be why nothing fits, and then there is no report.
                logger.warning("%s cannot be had on the %s path: %s", candidate.name, path, error)
            else:
                entrants[path], backend = self.workload.entrant(bundle, session), session.backend
        return entrants

    def _race(self, entrants: Mapping[FramePath, Entrant], *others: Entrant) -> tuple[Timing, Timing]:
        """The faster path's timing, and the last of all."""
        self.stages("timing")
        timings = time_in_turn([*entrants.values(), *others], TIMING_ROUNDS)
        by_path = dict(zip(entrants, timings, strict=False))
        self.path_ms = {path: timing.median for path, timing in by_path.items()}
        return by_path[self.faster_path], timings[-1]

    def _time(self, entrants: Mapping[FramePath, Entrant]) -> GraphTime:
        is_baseline = any(one.session is self.baseline for one in entrants.values())
        others = [] if is_baseline else [self.workload.entrant(self._baseline_bundle, self.baseline)]

        def measure() -> GraphTime:
            own, plain = self._race(entrants, *others)
            arithmetic = entrants[self.faster_path].session.graph.precision
            return GraphTime(
                ms=own.median, baseline_ms=plain.median, ratio=own.ratio_to(plain), arithmetic=arithmetic
            )

        return self.pace.time(measure)

    def _measure(self, bundle: Bundle, session: Session, stored: GraphTime | None) -> GraphTime:
        timed = self._time({self.path: self.workload.entrant(bundle, session)})
        if not PRECISIONS[timed.arithmetic].quantized:
            return timed
        if stored:
            return timed.model_copy(update={"statistics": stored.statistics})
        rows = self.bench.scorer.statistics(Predictor(bundle, Selection(session)), self.bench.split.held_out)
        return timed.model_copy(update={"statistics": [row.tolist() for row in rows]})
