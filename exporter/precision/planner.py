"""Choose a plan from measured ranges, then prove it in true half-precision arithmetic at a small size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ...runtime.bundle.manifest import PlanChange
from ...runtime.bundle.precisions import FP32, Precision
from ...runtime.errors import CheckFailed
from ...runtime.verify.agreement import relative_l2
from ..calibration import Calibration, fill_size, probe_images
from ..method.variant import UNSHIFTED, Variant
from ..vit.plan import Part, Plan, Stage
from .arithmetic import TrueArithmetic
from .quantizer import calibrate, choose_products
from .ranges import Ranges, StageRange
from .trial import Trial

# Softmax turns a logit's absolute error into a relative one, so logits spoil long before they overflow.
SAFE_LOGIT = 1024.0
PROOF_GRID = (9, 12)
# The proof aims this far under the gate, since the error at the full size differs.
PROOF_MARGIN = 0.8


class Plannable(Protocol):
    def trial(self, variant: Variant, plan: Plan, steady: bool = False) -> Trial:
        """A `steady` one makes no choice that its rounding could change."""
        ...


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
        return exact if precision.exact else _proved_plan(model, precision, ranges, exact, calibration)

    return {precision: plan_for(precision) for precision in precisions}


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
        if not precision.exact and logits > SAFE_LOGIT:
            note(where, "runs in FP32", f"logits reach {logits:.2g}")
            return Stage(wide=True, centre=centre)
        if (inner := max(seen.inner, keys)) > safe:
            note(where, "runs in FP32", f"values reach {inner:.2g}")
            return Stage(wide=True, centre=centre)
        if seen.output > safe:
            scale = 2.0 ** math.ceil(math.log2(seen.output / safe))
            note(where, f"output computed at 1/{scale:g} scale (exact)", f"it reaches {seen.output:.2g}")
            return Stage(scale=scale, centre=centre)
        return Stage(centre=centre)

    if not precision.exact:
        note("residual stream, LayerNorm", "run in FP32", "always: they hold the largest values")
    if centre_all:
        note("every attention", "keys centred (exact)", "always, where it is free: smaller logits round less")
    stem = plan_stage("patch embedding", ranges.stem)
    blocks = {key: plan_stage(_name(key), seen) for key, seen in ranges.blocks.items()}
    head = Stage(wide=(peak := max(ranges.head.inner, ranges.head.output)) > safe)
    if head.wide:
        note("head and alignment", "run in FP32", f"values reach {peak:.2g}")
    largest = max(seen.logits for seen in ranges.blocks.values())
    baked = max(_baked_logits(seen, blocks[key]) for key, seen in ranges.blocks.items())
    plan = Plan(precision, stem, blocks, head, tuple(changes), largest, baked)
    if blocks[0, "attention"].wide:
        return _widen(plan, "the first block's attention magnifies its rounding", stem=True)
    return plan


def _proof_images(calibration: Calibration) -> tuple[Variant, Tensor]:
    """A small variant, and at its size the photos and then the probes."""
    variant, photos = calibration[0]
    small = at_proof_size(variant).plain(phases=UNSHIFTED)
    images = np.stack([*(fill_size(photo, small.size) for photo in photos), *probe_images(small.size)])
    return small, torch.from_numpy(images)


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
    small, images = _proof_images(calibration)
    photos = images[: len(calibration[0][1])]
    products, changes = choose_products(
        precision, exact, roundings, partial(model.trial, small, steady=True), photos
    )
    return replace(around, quantized=products, changes=(*around.changes, *changes))


def _proved_plan(
    model: Plannable, precision: Precision, ranges: Ranges, exact: Plan, calibration: Calibration
) -> Plan:
    photos = calibration[0][1]
    small, images = _proof_images(calibration)

    @torch.no_grad()
    def run(plan: Plan) -> Tensor:
        trial = model.trial(small, plan, steady=True)
        with TrueArithmetic():
            return trial(images).to(plan.align_dtype).float()

    expected = run(exact)[: len(photos)].numpy()
    best: tuple[float, Plan] | None = None
    for plan in _escalations(plan_from_ranges(precision, ranges), ranges):
        maps = run(plan)
        if not maps.isfinite().all():
            continue
        error = max(map(relative_l2, maps[: len(photos)].numpy(), expected))
        # More FP32 costs speed, so it must earn its place.
        if best is None or error < 0.8 * best[0]:
            best = error, plan
        if best[0] <= PROOF_MARGIN * precision.l2_gate:
            break
    if best is None:
        raise CheckFailed(
            f"This model overflows in {precision.name} under every plan. Use --precision {precision.way_out}."
        )
    return replace(best[1], tried_on_probes=True)


def _escalations(plan: Plan, ranges: Ranges) -> Iterator[Plan]:
    """The plan, then ever more of it in FP32."""
    yield plan
    reason = f"the error in true {plan.precision.name} arithmetic was near or over the gate"
    if not plan.head.wide:
        yield (plan := _widen(plan, reason, head=True))
    order = list(ranges.blocks)
    attentions = [key for key in order if key[1] == "attention"]
    sharpest = sorted(attentions, key=lambda key: -_baked_logits(ranges.blocks[key], plan.blocks[key]))[:3]
    for key in sharpest:
        if not (plan.blocks[key].wide and plan.stem.wide):
            yield (plan := _widen(plan, reason, [key], stem=True))
    # Sharp attention magnifies every rounding before it.
    if upstream := [key for key in order[: order.index(sharpest[0])] if not plan.blocks[key].wide]:
        yield _widen(plan, reason, upstream)


def _widen(
    plan: Plan, reason: str, keys: Sequence[tuple[int, Part]] = (), stem: bool = False, head: bool = False
) -> Plan:
    keys = [key for key in keys if not plan.blocks[key].wide]
    places = ["patch embedding"] * (stem and not plan.stem.wide) + [_name(key) for key in keys]
    places += ["head and alignment"] * head
    changes = (
        PlanChange(precision=plan.precision.name, where=p, change="runs in FP32", reason=reason)
        for p in places
    )
    return replace(
        plan,
        stem=replace(plan.stem, wide=plan.stem.wide or stem),
        blocks={**plan.blocks, **{key: replace(plan.blocks[key], wide=True) for key in keys}},
        head=Stage(wide=plan.head.wide or head),
        changes=(*plan.changes, *changes),
    )


def _baked_logits(seen: StageRange, stage: Stage) -> float:
    return seen.centred_logits if stage.centre else seen.logits


def _name(key: tuple[int, Part]) -> str:
    return f"block {key[0]} {'MLP' if key[1] == 'mlp' else 'attention'}"
