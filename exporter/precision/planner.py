"""Choose a plan from measured ranges, then try it in true half-precision arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import torch

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import PlanChange
from phasebake.runtime.bundle.precisions import FP32, Precision
from phasebake.runtime.errors import CheckFailed

from ..calibration import Calibration, fill_size, probe_images, reference_photos
from ..method.variant import UNSHIFTED, Variant
from ..vit.plan import HEAD, STEM, Plan, Stage, name_of
from .quantizer import calibrate, choose_products
from .ranges import Ranges, StageRange
from .tightening import LOGITS, SUMS, WHOLE, Case, cases_of, tighten, with_step
from .trial import Trial

# Softmax turns a logit's absolute error into a relative one, so logits spoil long before they overflow.
SAFE_LOGIT = 1024.0
PROOF_GRID = (9, 12)
# A plan aims at this share of the gate, since a GPU rounds in its own order.
AIM = 0.7


class Plannable(Protocol):
    def trial(self, variant: Variant, plan: Plan, steady: bool = False) -> Trial:
        """A `steady` one makes no choice that its rounding could change."""
        ...

    def runs_on(self, canvas: Size) -> bool: ...


def at_proof_size(variant: Variant) -> Variant:
    return variant.plain(size=(PROOF_GRID[0] * variant.patch, PROOF_GRID[1] * variant.patch), scale=1.0)


def make_plans(
    model: Plannable, precisions: Sequence[Precision], calibration: Calibration
) -> dict[Precision, Plan]:
    ranges = Ranges()
    for variant, photos in calibration:
        trial = model.trial(variant, Plan(FP32))
        for image in (*photos, *probe_images(variant.size)):
            ranges.measure(trial, torch.tensor(image[None]))
    if not math.isfinite(ranges.head.output):
        raise CheckFailed("The model gives NaN or infinity even in FP32: its weights are damaged.")
    exact = plan_from_ranges(FP32, ranges)

    def plan_for(precision: Precision) -> Plan:
        if precision.around:
            return _with_quantized_products(model, precision, plan_for(precision.around), exact, calibration)
        if precision.exact:
            return exact
        plan = plan_from_ranges(precision, ranges)
        return _tried_plan(model, plan, exact, calibration, AIM * precision.l2_gate)

    return {precision: plan_for(precision) for precision in precisions}


def stricter_plan(model: Plannable, plan: Plan, exact: Plan, calibration: Calibration) -> Plan | None:
    """For a plan whose graphs fell short of what it promised. None where no more can be done."""
    if plan.error is None or plan.quantized:
        return None
    stricter = plan
    if not plan.head.wide:  # a trial ends at the head, and so does not see all of this
        stricter = with_step(plan, HEAD, WHOLE, "the exported graph was near or over its gate")
    stricter = _tried_plan(model, stricter, exact, calibration, plan.error / 2)
    return None if stricter.changes == plan.changes else stricter


def plan_from_ranges(precision: Precision, ranges: Ranges) -> Plan:
    safe = precision.safe_magnitude
    changes: list[PlanChange] = []
    # Without rotary encoding a centre folds into the key bias, so it is free.
    centre_all = not precision.exact and not ranges.blocks[0, "attention"].rotary

    def note(where: str, change: str, reason: str) -> None:
        changes.append(PlanChange(precision=precision.name, where=where, change=change, reason=reason))

    def plan_stage(where: str, seen: StageRange) -> Stage:
        centre, logits, keys = None, seen.logits, seen.keys
        needed = (logits > SAFE_LOGIT or keys > safe) and seen.centred_logits < logits / 2
        if needed or centre_all:
            centre, logits, keys = seen.centre, seen.centred_logits, seen.centred_keys
        if needed:
            note(where, "keys centred (exact)", f"logits reach {seen.logits:.2g}; centred, {logits:.2g}")
        if seen.inner > safe:
            note(where, WHOLE, f"values reach {seen.inner:.2g}")
            return Stage(wide=True, centre=centre)
        stage = Stage(centre=centre, wide_logits=not precision.exact and (logits > SAFE_LOGIT or keys > safe))
        if stage.wide_logits:
            note(where, LOGITS, f"logits reach {logits:.2g}, and keys {keys:.2g}")
        if seen.output > safe:
            scale = 2.0 ** math.ceil(math.log2(seen.output / safe))
            note(where, f"output computed at 1/{scale:g} scale (exact)", f"it reaches {seen.output:.2g}")
            return replace(stage, scale=scale)
        return stage

    if not precision.exact:
        note("residual stream, LayerNorm", "run in FP32", "always: they hold the largest values")
    if centre_all:
        note("every attention", "keys centred (exact)", "always, where it is free: smaller logits round less")
    stem = plan_stage(name_of(STEM), ranges.stem)
    blocks = {key: plan_stage(name_of(key), seen) for key, seen in ranges.blocks.items()}
    head = Stage(wide=(peak := max(ranges.head.inner, ranges.head.output)) > safe)
    if head.wide:
        note(name_of(HEAD), "run in FP32", f"values reach {peak:.2g}")
    largest = max(seen.logits for seen in ranges.blocks.values())
    baked = max(_baked_logits(seen, blocks[key]) for key, seen in ranges.blocks.items())
    plan = Plan(precision, stem, blocks, head, tuple(changes), largest, baked)
    first = blocks[0, "attention"]
    if not stem.wide and (first.wide or first.wide_logits):
        return with_step(plan, STEM, WHOLE, "the first block's attention magnifies its rounding")
    if not stem.wide and precision.may_sum_narrowly:
        return with_step(plan, STEM, SUMS, "always: on a flat patch its terms all but cancel")
    return plan


def _small_variant(model: Plannable, calibration: Calibration) -> Variant:
    small = at_proof_size(calibration[0][0]).plain(phases=UNSHIFTED)
    return small if model.runs_on(small.canvas) else calibration[0][0]


def _with_quantized_products(
    model: Plannable, precision: Precision, around: Plan, exact: Plan, calibration: Calibration
) -> Plan:
    # The probes are left out: INT8 clips and stays finite, and room for them would cost every photo.
    roundings = calibrate(
        (trial, torch.tensor(photo[None]))
        for variant, photos in calibration
        for trial in [model.trial(variant, exact)]
        for photo in photos
    )
    small = _small_variant(model, calibration)
    photos = torch.from_numpy(np.stack([fill_size(photo, small.size) for photo in calibration[0][1]]))
    products, changes = choose_products(
        precision, exact, roundings, partial(model.trial, small, steady=True), photos
    )
    return replace(around, quantized=products, changes=(*around.changes, *changes))


def _tried_plan(model: Plannable, plan: Plan, exact: Plan, calibration: Calibration, aim: float) -> Plan:
    bake, small = partial(model.trial, steady=True), _small_variant(model, calibration)
    cases = [Case(small, probe) for probe in probe_images(small.size)]
    for variant, photos in calibration:
        cases += cases_of(bake, exact, variant, reference_photos(photos))
    plan, precision = tighten(bake, plan, cases, aim), plan.precision
    if plan.error == math.inf:
        raise CheckFailed(
            f"This model overflows in {precision.name} under every plan. Use --precision {precision.way_out}."
        )
    return plan


def _baked_logits(seen: StageRange, stage: Stage) -> float:
    return seen.centred_logits if stage.centre else seen.logits
