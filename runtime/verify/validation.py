"""Check every graph and engine of a bundle that a backend can run."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import psutil

from ..backends.ort.on_cpu import OrtCpuSession
from ..backends.session import Session
from ..bundle import Bundle
from ..bundle.manifest import Graph
from ..errors import BackendUnavailable, InputError
from ..progress import Progress, no_progress
from ..selection import GRAPH_TARGETS, Placement, check_backend_name, open_graph
from ..sizes import format_size
from .agreement import L2_GATES, Agreement
from .first_load import Reference, check_session, stored_reference

OVERFLOW_NOTE = (
    "An FP16 pass on ort-cpu does not check overflow: that backend computes in FP32. "
    "Add --true-arithmetic, or validate on the GPU."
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
        verdicts = [check.agreement.passed for check in self.checks if check.agreement]
        return bool(verdicts) and all(verdicts)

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
        return {"passed": self.passed, "checks": rows, "notes": list(self.notes)}


def validate(
    bundle: Bundle,
    *,
    backend: str = "auto",
    placement: Placement | None = None,
    reference_for: Callable[[Graph], Reference] | None = None,
    tolerance: float | None = None,
    true_arithmetic: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """`auto` checks each graph on the first backend that can run it. A named backend must work."""
    check_backend_name(backend)
    if tolerance is not None and not 0 < tolerance < float("inf"):
        raise InputError(f"--tolerance must be a positive number, not {tolerance}.")
    bundle.verify()
    checks: list[Check] = []
    passed_over: dict[str, str] = {}
    for graph in bundle.manifest.graphs:
        names = [name for name in _backends_for(graph, bundle) if backend in ("auto", name)]
        if backend == "auto":
            names = [name for name in names if name != "ort-tensorrt"]
        for name in names:
            if name == "ort-cpu" and (shortage := _memory_shortage(graph)):
                checks.append(Check(graph, name, skipped=shortage))
                break
            try:
                session = _open(bundle, graph, name, placement or Placement(), true_arithmetic)
            except BackendUnavailable as error:
                if backend != "auto":
                    raise
                passed_over.setdefault(name, str(error))
                continue
            with closing(session):
                progress(f"Checking {graph.label} on {name}")
                reference = reference_for(graph) if reference_for else stored_reference(bundle, graph)
                agreement = check_session(session, reference, tolerance)
            rounded = isinstance(session, OrtCpuSession) and session.rounded
            checks.append(Check(graph, name, agreement, rounded=rounded))
            break
        else:
            if backend == "auto":
                checks.append(Check(graph, "none", skipped="no backend here runs it"))

    notes = [f"Passed over {name}: {reason}" for name, reason in passed_over.items()]
    if any(c.backend == "ort-cpu" and c.graph.precision == "fp16" and not c.rounded for c in checks):
        notes.append(OVERFLOW_NOTE)
    if tolerance is not None:
        notes.append(f"--tolerance replaced the relative L2 gates with {tolerance:g}.")
    if bundle.manifest.reference_precision == "fp64":
        notes.append("The reference is FP64: at this model's attention logits, FP32 PyTorch is itself off.")
    if tolerance is None and any(
        c.agreement and c.agreement.gate > L2_GATES[c.graph.precision] for c in checks
    ):
        notes.append(
            "The FP32 gate is raised to 10 times FP32 PyTorch's own measured distance from that reference: "
            "no exact rewrite brings these logits within FP32's reach."
        )
    return Report(tuple(checks), tuple(notes))


def _backends_for(graph: Graph, bundle: Bundle) -> list[str]:
    on_gpu = graph.precision == bundle.manifest.precision
    own = bundle.find_graph(graph.k, graph.size, graph.precision, "ort", graph.rolling_phase)
    runs = {"portable": graph.target == "portable", "ort": graph == own}
    return [name for name, target in GRAPH_TARGETS.items() if name == "ort-cpu" or (on_gpu and runs[target])]


def _open(bundle: Bundle, graph: Graph, backend: str, placement: Placement, rounded: bool) -> Session:
    if backend == "ort-cpu":
        return OrtCpuSession(bundle, graph, rounded=rounded)
    return open_graph(bundle, graph, backend, placement)


def _memory_shortage(graph: Graph) -> str | None:
    # Unfused attention holds its scores, their softmax and a rounded copy at once, in FP32.
    needed = 3 * 4 * graph.largest_tensor
    if needed < psutil.virtual_memory().available:
        return None
    return f"needs about {needed / 1e9:.0f} GB on a CPU; --phase-chunk at export lowers that"
