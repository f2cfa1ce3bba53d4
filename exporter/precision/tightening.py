"""Try a plan at the full size, find where its error arises, and raise the precision there."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from phasebake.runtime.bundle.manifest import PlanChange
from phasebake.runtime.verify.agreement import relative_l2

from ..method.variant import Variant
from ..vit.plan import HEAD, STEM, Place, Plan, Stage, name_of, path_of
from .arithmetic import TrueArithmetic
from .swapping import Swapper
from .trial import Trial

SUMS, LOGITS, WHOLE = "sums in FP32", "queries, keys and softmax run in FP32", "runs in FP32"
# FP32 sums keep the tensor cores and the fusion. A step that loses them must cure this much more.
_PRICE_OF_FP32 = 10

Bake = Callable[[Variant, Plan], Trial]


class Case(NamedTuple):
    variant: Variant
    image: np.ndarray
    expected: np.ndarray | None = None
    """The FP32 map. Without one, the case asks only for a finite result."""


@torch.no_grad()
def cases_of(bake: Bake, exact: Plan, variant: Variant, photos: np.ndarray) -> list[Case]:
    trial = bake(variant, exact)
    return [Case(variant, photo, trial(torch.tensor(photo[None]))[0].numpy()) for photo in photos]


def tighten(bake: Bake, plan: Plan, cases: Sequence[Case], aim: float) -> Plan:
    """Raise the plan until every case is within `aim`, or only one place is left in its precision."""
    least_steps = 1
    while True:
        error, worst = max(zip(_errors(bake, plan, cases), cases, strict=True), key=lambda pair: pair[0])
        raised = plan if error <= aim else _raised_for(bake, plan, worst, error, aim, least_steps)
        if raised is plan:
            return replace(plan, error=error)
        # Errors that feed each other hide from a search of one place at a time, so each round dares more.
        plan, least_steps = raised, 2 * least_steps


def with_step(plan: Plan, place: Place, step: str, reason: str) -> Plan:
    field = {SUMS: "wide_sums", LOGITS: "wide_logits", WHOLE: "wide"}[step]
    change = PlanChange(precision=plan.precision.name, where=name_of(place), change=step, reason=reason)
    superseded = (SUMS, LOGITS) if step == WHOLE else ()
    kept = (old for old in plan.changes if old.where != change.where or old.change not in superseded)
    return replace(plan.with_stage(place, replace(plan.at(place), **{field: True})), changes=(*kept, change))


def _raised_for(bake: Bake, plan: Plan, case: Case, error: float, aim: float, least_steps: int) -> Plan:
    swapper, widest = Swapper(torch.tensor(case.image[None])), plan
    for place in plan.places:
        widest = widest.with_stage(place, replace(plan.at(place), wide=True))
    wide, planned = bake(case.variant, widest), bake(case.variant, plan)

    def alone(place: Place) -> float:
        """The error with all other places in FP32."""
        only = widest.with_stage(place, plan.at(place))
        if place == HEAD:
            trial, layers = bake(case.variant, only), {}
        else:
            trial, layers = wide, {path_of(place): planned.vit.get_submodule(path_of(place))}
        return _error(partial(swapper.run, trial, layers), only, case)

    def worth(place: Place) -> float:
        is_cheap = place in (STEM, HEAD) or _next_step(plan, place) == SUMS
        return shares[place] ** 2 / (1 if is_cheap else _PRICE_OF_FP32)

    shares: dict[Place, float] = {place: alone(place) for place in plan.places if not plan.at(place).wide}
    at_first = math.hypot(*shares.values())
    # Independent errors add in squares. The whole is taken to fall as that sum does.
    wanted = aim * (at_first / error if math.isfinite(error + at_first) else 1)
    while least_steps > 0 or math.hypot(*shares.values()) > wanted:
        in_blocks = [place for place in shares if place not in (STEM, HEAD)]
        open_places: list[Place] = [p for p in shares if in_blocks != [p] or _next_step(plan, p) != WHOLE]
        if not open_places:
            break
        place = max(open_places, key=worth)
        effect = f"caused an error of {shares[place]:.1e}" if math.isfinite(shares[place]) else "overflowed"
        plan = with_step(plan, place, _next_step(plan, place), f"it alone {effect}")
        if plan.at(place).wide:
            del shares[place]
        else:
            planned = bake(case.variant, plan)
            shares[place] = alone(place)
        least_steps -= 1
    return plan


def _next_step(plan: Plan, place: Place) -> str:
    stage: Stage = plan.at(place)
    if plan.precision.may_sum_narrowly and place != HEAD and not stage.wide_sums:
        return SUMS
    is_attention = isinstance(place, tuple) and place[1] == "attention"
    return LOGITS if is_attention and not stage.wide_logits else WHOLE


def _errors(bake: Bake, plan: Plan, cases: Sequence[Case]) -> Iterator[float]:
    for variant, group in groupby(cases, lambda case: case.variant):
        trial = bake(variant, plan)
        for case in group:
            yield _error(partial(trial, torch.tensor(case.image[None])), plan, case)


def _error(run: Callable[[], torch.Tensor], plan: Plan, case: Case) -> float:
    """In the least exact arithmetic that TensorRT may choose. An overflow is an infinite error."""
    with torch.no_grad(), TrueArithmetic(fp16_sums=True):
        maps = run()[0].to(plan.align_dtype).float().numpy()
    if not np.isfinite(maps).all():
        return math.inf
    return 0.0 if case.expected is None else relative_l2(maps, case.expected)
