"""What an export refuses: at once where the options tell, else after running what it wrote."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np

from phasebake.checks.validation import Report, validate
from phasebake.common.progress import Progress
from phasebake.engines.limits import MAX_ELEMENTS, describe_excess, has_element_limit
from phasebake.engines.targets import BuildTarget
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import CheckFailed, InputError
from phasebake.runtime.verify.first_load import Reference, stored_reference

from ..calibration import probe_images
from ..method.variant import Variant
from ..model.dense import DenseModel
from .writer import write_manifest

logger = logging.getLogger("phasebake")

MAX_DENSE_VALUES = 1 << 29
NEAR_GATE = 0.8


def check_refinable(model: DenseModel, outputs: Sequence[str], rolling: bool) -> None:
    if model.fusion_name != "uniform" or rolling or "variance" in outputs:
        raise InputError("--refine cannot go with --fusion, --rolling or the variance output.")
    if model.info.task != "segmentation":
        raise InputError(
            f"--refine is for segmentation, and this model gives {model.info.task}, where it was "
            "no better than other uses of its time: see docs/accuracy.md. Use --k or --scale."
        )
    if not model.refinable:
        raise InputError("--refine needs a known backbone with a linear head, not a whole model.")
    if model.channels < 2:
        raise InputError("--refine looks where the logits of classes compete, and this head has one logit.")


def check_tensor_sizes(
    model: DenseModel, variants: Sequence[Variant], targets: Sequence[BuildTarget]
) -> None:
    for variant in variants:
        values = variant.batch * model.channels * math.prod(variant.output_size)
        if values > MAX_DENSE_VALUES and variant.outputs != ("labels",):
            labels = "--outputs labels, " if model.info.task == "segmentation" else ""
            raise InputError(
                f"The dense map of {variant.name} takes {4 * values / 2**30:.1f} GiB; the limit is 2 GiB. "
                f"Use {labels}a larger --output-stride, or a smaller --size or --batch."
            )
        scores = variant.batch * model.attention_scores(variant)
        if scores >= MAX_ELEMENTS:
            if any(has_element_limit(target.builder, target.version) for target in targets):
                raise InputError(describe_excess(variant.name, scores))
            logger.warning("%s", describe_excess(variant.name, scores))


def check_graphs(bundle: Bundle, unstored: Mapping[str, Reference], progress: Progress) -> Report:
    """Every graph, in its true arithmetic, against its stored reference and any other of that name."""

    def references_for(graph: Graph) -> list[Reference]:
        return [stored_reference(bundle, graph), *filter(None, [unstored.get(graph.reference)])]

    return validate(
        bundle,
        backend=OrtCpuSession.backend,
        references_for=references_for,
        true_arithmetic=True,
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
    runs = (
        session.run(np.stack([image] * graph.batch_sizes[0]), floats) for image in probe_images(graph.size)
    )
    return not all(np.isfinite(array).all() for outputs in runs for array in outputs.values())
