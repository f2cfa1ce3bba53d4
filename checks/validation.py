"""Check every graph and engine of a bundle that a backend can run."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import psutil

from phasebake.common.progress import Progress, no_progress
from phasebake.engines.inventory import intact_engines
from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.registry import BACKENDS, named_backend
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import BackendUnavailable, InputError
from phasebake.runtime.verify.agreement import Agreement, Sample, worst_of
from phasebake.runtime.verify.first_load import Reference, check_session, stored_reference

NO_BACKEND = "none"
OVERFLOW_NOTE = (
    "An FP16 pass on ort-cpu does not check overflow: that backend computes in FP32. "
    "Add --true-arithmetic, or validate on the GPU."
)
LOST_LABELS = "its labels are 0 where its one logit is positive: export it again"
BEYOND_FP32_NOTE = (
    "The FP32 gate is raised to 10 times FP32 PyTorch's own measured distance from that reference: "
    "no exact rewrite brings these logits within FP32's reach."
)
CHOICE_NOTE = (
    "A gate is raised by the measured effect of refinement choosing slightly different tokens, "
    "as rounding makes it do where candidates nearly tie."
)


@dataclass(frozen=True)
class Check:
    graph: Graph
    backend: str
    agreement: Agreement | None = None
    skipped: str | None = None
    rounded: bool = False
    """Whether a CPU run rounded every tensor to the graph's precision."""


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Every graph that can run here was checked, and agreed."""
        owed = [check for check in self.checks if check.backend != NO_BACKEND]
        return bool(owed) and all(check.agreement and check.agreement.passed for check in owed)

    @property
    def complete(self) -> bool:
        return not any(check.skipped for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        rows = [
            {
                **check.graph.model_dump(include={"path", "k", "precision", "target", "rolling_phase"}),
                "size": format_size(check.graph.size),
                "backend": check.backend,
                "true_arithmetic": check.rounded,
                "skipped": check.skipped,
                "passed": check.agreement.passed if check.agreement else None,
                **(asdict(check.agreement) if check.agreement else {}),
            }
            for check in self.checks
        ]
        return {"passed": self.passed, "complete": self.complete, "checks": rows, "notes": list(self.notes)}


def validate(
    bundle: Bundle,
    *,
    backend: str = "auto",
    placement: Placement | None = None,
    references_for: Callable[[Graph], Sequence[Reference]] | None = None,
    tolerance: float | None = None,
    true_arithmetic: bool = False,
    known: Sequence[Check] = (),
    progress: Progress = no_progress,
) -> Report:
    """`auto` checks each graph on the first GPU backend that runs it, or else on each CPU backend that does.

    A named backend must work. The graphs of `known` checks are not run again.
    """
    named, placement = named_backend(backend), placement or Placement()
    if tolerance is not None and not 0 < tolerance < float("inf"):
        raise InputError(f"--tolerance must be a positive number, not {tolerance}.")
    bundle.verify()
    engines = intact_engines(bundle, placement.cache_dir)
    checks = list(known)
    passed_over: dict[str, str] = {}

    def check(graph: Graph, checker: Backend) -> Check:
        if not checker.on_gpu and (shortage := _memory_shortage(graph)):
            return Check(graph, checker.name, skipped=shortage)
        if checker.emulate:
            session = checker.emulate(bundle, graph, placement, true_arithmetic)
        else:
            session = checker.open(bundle, graph, placement)
        with closing(session):
            progress(f"Checking {graph.label} on {checker.name}")
            references = references_for(graph) if references_for else [stored_reference(bundle, graph)]
            agreement = worst_of(check_session(session, reference, tolerance) for reference in references)
            if _lost_its_labels(references[0][1]):
                agreement = replace(agreement, failures=(*agreement.failures, LOST_LABELS))
            return Check(graph, checker.name, agreement, None, session.rounded)

    def check_as_served(graph: Graph, checker: Backend) -> Check | None:
        """In the arithmetic that `auto` would end in, or in a named backend's first."""
        forms = _forms_of(bundle, graph, checker)
        for form in forms:
            outcome = check(form, checker)
            if named or form is forms[-1] or not (outcome.agreement and outcome.agreement.failures):
                return outcome
            passed_over[f"{form.label} on {checker.name}"] = "; ".join(outcome.agreement.failures)
        return None

    checkers = (
        [named] if named else [b for b in BACKENDS.values() if b.emulate or b.is_tried_unnamed(placement)]
    )
    for graph in (one for one in bundle.manifest.graphs if all(one != old.graph for old in known)):
        before = len(checks)
        for checker in checkers:
            try:
                outcome = check_as_served(graph, checker)
            except BackendUnavailable as error:
                if named:
                    raise
                passed_over.setdefault(checker.name, str(error))
                continue
            if outcome:
                checks.append(outcome)
                if checker.on_gpu:
                    break
        if len(checks) == before and not named:
            checks.append(Check(graph, NO_BACKEND, skipped="no backend here runs it"))

    notes = [f"Passed over {name}: {reason}" for name, reason in passed_over.items()]
    if engines and not any(BACKENDS[c.backend].runs_engines for c in checks if c.agreement):
        notes.append("The engines' checksums are right, but none was run, so their results are unchecked.")
    if any(map(_hides_overflow, checks)):
        notes.append(OVERFLOW_NOTE)
    if tolerance is not None:
        notes.append(f"--tolerance replaced the relative L2 gates with {tolerance:g}.")
    if bundle.manifest.reference_precision == "fp64":
        notes.append("The reference is FP64: at this model's attention logits, FP32 PyTorch is itself off.")
    if tolerance is None and any(
        c.agreement and c.agreement.gate > PRECISIONS[c.graph.precision].l2_gate for c in checks
    ):
        notes.append(BEYOND_FP32_NOTE if bundle.manifest.beyond_fp32 else CHOICE_NOTE)
    return Report(tuple(checks), tuple(notes))


def _forms_of(bundle: Bundle, graph: Graph, backend: Backend) -> list[Graph]:
    """A bundle's graph in each of the usual precisions that the backend runs it in, if any."""
    if backend.emulate:
        return [graph]
    usual = backend.usual_precisions(bundle)
    if graph.target not in (backend.target, "portable") or graph.precision not in usual:
        return []
    forms = (backend.graph_in(bundle, graph.k, graph.size, name, graph.rolling_phase) for name in usual)
    return [form for form in forms if form.path == graph.path]


def _lost_its_labels(sample: Sample) -> bool:
    """An earlier phasebake took the ArgMax of a single logit, in the graph and in its reference alike."""
    if sample.labels is None or sample.dense.shape[1] > 1:
        return False
    return not sample.labels.any() and bool(np.mean(sample.dense > 0) > 0.01)


def _hides_overflow(check: Check) -> bool:
    backend, can_overflow = BACKENDS.get(check.backend), math.isfinite(check.graph.floats.safe_magnitude)
    return bool(backend and backend.emulate) and can_overflow and not check.rounded


def _memory_shortage(graph: Graph) -> str | None:
    # Unfused attention holds its scores, their softmax and a rounded copy at once, in FP32.
    needed = 3 * 4 * graph.largest_tensor
    if needed < psutil.virtual_memory().available:
        return None
    return f"needs about {needed / 1e9:.0f} GB on a CPU; --phase-chunk at export lowers that"
