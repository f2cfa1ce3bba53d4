"""Run what an export wrote, and refuse it if it is wrong."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np

from phasebake.checks.validation import Check, Report, validate
from phasebake.common.progress import Progress
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import CheckFailed
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.verify.first_load import Reference, stored_reference

from ..calibration import probe_images
from .writer import write_manifest

logger = logging.getLogger("phasebake")

NEAR_GATE = 0.8


def check_graphs(
    bundle: Bundle, unstored: Mapping[str, Reference], known: Sequence[Check], progress: Progress
) -> Report:
    """Every graph, in its true arithmetic, against its stored reference and any other of that name."""

    def references_for(graph: Graph) -> list[Reference]:
        return [stored_reference(bundle, graph), *filter(None, [unstored.get(graph.reference)])]

    return validate(
        bundle,
        backend=OrtCpuSession.backend,
        references_for=references_for,
        true_arithmetic=True,
        known=known,
        progress=progress,
    )


def wants_more_precision(report: Report, also_near_gate: bool) -> bool:
    """Only rounding is cured so: where an FP32 graph fails too, the fault is another."""
    judged = [(check.rounded, check.agreement) for check in report.checks if check.agreement]
    if not all(agreement.passed for rounded, agreement in judged if not rounded):
        return False
    return any(
        not agreement.passed or (also_near_gate and (agreement.relative_l2 or 0) > NEAR_GATE * agreement.gate)
        for rounded, agreement in judged
        if rounded
    )


def accept_export(bundle: Bundle, report: Report, try_probes: bool) -> None:
    """Refuse a bundle that failed, and record the graphs that could not be checked."""
    for check in report.checks:
        graph = check.graph
        failures = list(check.agreement.failures) if check.agreement else []
        if try_probes and check.rounded and not failures:
            with closing(OrtCpuSession(bundle, graph, rounded=True)) as session:
                if overflows_on_probes(session):
                    failures.append("it overflows on a flat or noisy image")
        if failures:
            way_out = PRECISIONS[graph.precision].way_out
            advice = f" Use --precision {way_out}." if way_out else ""
            raise CheckFailed(
                f"{graph.label} does not match PyTorch: {'; '.join(failures)}. No bundle was written.{advice}"
            )
    if not any(check.agreement for check in report.checks):
        raise CheckFailed(f"No graph could be validated ({report.checks[0].skipped}). No bundle was written.")
    if unchecked := [check for check in report.checks if check.skipped]:
        paths = tuple(check.graph.path for check in unchecked)
        write_manifest(bundle.root, bundle.manifest.model_copy(update={"unchecked": paths}))
        for check in unchecked:
            logger.warning(
                "%s has NOT been checked against PyTorch: it %s. It is checked when it first loads.",
                *(check.graph.label, check.skipped),
            )


def overflows_on_probes(session: Session) -> bool:
    graph = session.graph
    floats = [output.name for output in graph.outputs if output.dtype == "float32"]
    if not floats:  # labels alone cannot show it; their agreement on the photos is the only check
        return False
    even = graph.size[0] + graph.size[0] % 2, graph.size[1] + graph.size[1] % 2
    probes = (Frame.encode(image, graph.form) for image in probe_images(even if graph.yuv else graph.size))
    inputs = (probe.packed(graph.form, graph.input_size) for probe in probes)
    runs = (session.run(np.stack([image] * graph.batch_sizes[0]), floats) for image in inputs)
    return not all(np.isfinite(array).all() for outputs in runs for array in outputs.values())
