"""Plan, write and check a bundle's graphs, and plan again where the check asks for more precision."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from phasebake.checks.validation import Check, Report
from phasebake.common.progress import Progress
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import (
    FORMAT_WITH_BIT_DEPTH,
    FORMAT_WITH_FRAMES,
    FORMAT_WITH_GRAPH_OPTIONS,
)
from phasebake.runtime.bundle.precisions import FP32, Precision
from phasebake.runtime.verify.agreement import Sample
from phasebake.runtime.verify.first_load import Reference

from ..calibration import as_seen, at_full_size, judged_and_others, stock_photos, stored_form
from ..method.variant import Variant
from ..model.dense import DenseModel
from ..vit.plan import Plan
from .checks import accept_export, check_graphs, wants_more_precision
from .sampling import Sampler
from .stored_photos import MORE_STOCK, telling_references
from .writer import BundleWriter, Form

# From here up, FP32 rounding in the library's own attention nears the 1e-4 gate.
FP64_REFERENCE_LOGIT = 4096
# A graph that passes gets no more: what is left is then not the plan's to cure.
RETRIES_NEAR_GATE = 1


def write_bundle(
    folder: Path,
    model: DenseModel,
    variants: Sequence[Variant],
    precision: Precision,
    photos: Sequence[np.ndarray],
    store_photos: bool,
    progress: Progress,
) -> Report:
    """The user's `photos` plan and judge the graphs. Stock ones are stored, unless `store_photos`."""
    judged, others = judged_and_others(photos)
    private, stored = ([], judged) if store_photos else (judged, stock_photos())
    widest = {(v.size, v.canvas): v for v in sorted(variants, key=lambda v: v.k) if v.rolling_phase is None}
    # An engine is checked on the stored photos, so the plan must hold for them too.
    planned = [*private, *stored, *others]
    by_size = {variant.size: variant for variant in variants}
    fitted = {size: stored_form(planned, variant) for size, variant in by_size.items()}
    seen = {size: as_seen(at_full_size(fitted[size], v), v) for size, v in by_size.items()}
    calibration = [(variant, seen[variant.size]) for variant in sorted(widest.values(), key=lambda v: -v.k)]
    progress("Measuring ranges and planning precision")
    plans = model.plans(list(dict.fromkeys([FP32, precision])), calibration)
    in_fp64 = plans[FP32].largest_logit > FP64_REFERENCE_LOGIT
    beyond_fp32 = in_fp64 and plans[FP32].largest_baked_logit > FP64_REFERENCE_LOGIT
    version = max(
        precision.format_version,
        1 if variants[0].fits_first_format else FORMAT_WITH_GRAPH_OPTIONS,
        FORMAT_WITH_BIT_DEPTH if model.info.bit_depth else 1,
        FORMAT_WITH_FRAMES if variants[0].is_framed else 1,
    )
    writer, sample = BundleWriter(folder, model), Sampler(model, in_fp64, beyond_fp32)
    unstored: dict[str, Reference] = {}

    def write_and_check(precisions: Sequence[Precision], known: Sequence[Check] = ()) -> Report:
        forms = [form for form in _forms(plans, precision) if form[0] in precisions]
        for variant in variants:
            progress(f"Tracing {variant.name}")
            writer.add_variant(variant, forms)
        writer.finish(
            format_version=version,
            output_stride=variants[0].stride,
            precision=precision.name,
            precision_plan=tuple(change for plan in plans.values() for change in plan.changes),
            reference_precision="fp64" if in_fp64 else "fp32",
            beyond_fp32=beyond_fp32,
        )
        return check_graphs(Bundle(folder), unstored, known, progress)

    def run_reference(images: np.ndarray, variant: Variant) -> Sample:
        progress(f"Running the PyTorch reference for {variant.name}")
        return sample(at_full_size(images, variant), variant)

    for size, images in fitted.items():
        alike = [variant for variant in variants if variant.size == size]
        own, shipped, _ = np.split(images, [len(private), len(private) + len(stored)])
        of_own = {variant: run_reference(own, variant) for variant in alike if private}
        spares = () if store_photos else MORE_STOCK
        shipped, samples = telling_references(shipped, alike, run_reference, of_own, spares)
        writer.add_inputs(size, shipped)
        for variant in alike:
            name = writer.add_reference(variant, samples[variant])
            if private:
                unstored[name] = at_full_size(own, variant), of_own[variant]
    report = write_and_check(list(plans))
    for retries in count():
        if not wants_more_precision(report, also_near_gate=retries < RETRIES_NEAR_GATE):
            break
        progress(f"The {precision.name} graphs are near or over a gate: planning again")
        if not (stricter := model.stricter_plan(plans[precision], plans[FP32], calibration)):
            break
        plans[precision] = stricter
        writer.drop_graphs(precision)
        report = write_and_check(
            [precision], [c for c in report.checks if c.graph.precision != precision.name]
        )
    accept_export(Bundle(folder), report, try_probes=plans[precision].error is None)
    return report


def _forms(plans: Mapping[Precision, Plan], asked: Precision) -> Iterator[Form]:
    if not asked.exact:
        yield FP32, plans[FP32], ["ort"]
    if asked.quantized:
        yield asked, replace(plans[FP32], quantized=plans[asked].quantized), ["ort"]
        yield asked, plans[asked], ["portable"]
    else:
        yield asked, plans[asked], ["ort", "portable"]
