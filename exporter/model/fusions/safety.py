"""Keep a fusion in half precision only where measurement shows that it is safe there."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from phasebake.runtime.bundle.manifest import PlanChange
from phasebake.runtime.bundle.precisions import FP32, Precision
from phasebake.runtime.errors import CheckFailed
from phasebake.runtime.verify.agreement import relative_l2

from ...calibration import Calibration, fill_size, probe_images
from ...method.variant import Variant
from ...precision.arithmetic import TrueArithmetic
from ...precision.planner import at_proof_size
from ...vit.plan import Plan, Stage
from .graph import FusedGraph, FusionStage

# The backbone's rounding takes the rest of the gate.
SHARE_OF_GATE = 0.25
MAX_PHOTOS = 4


class Bakes(Protocol):
    fusion_name: str

    def bake(self, variant: Variant, plan: Plan) -> FusedGraph: ...

    def bake_stage(self, variant: Variant, plan: Plan) -> FusionStage: ...


def make_safe(fusion: Bakes, plans: dict[Precision, Plan], calibration: Calibration) -> dict[Precision, Plan]:
    """The plans, with all that follows the backbone in FP32 where it nears overflow or rounds badly."""
    narrow = {p: plan for p, plan in plans.items() if not p.exact and not plan.head.wide}
    if not narrow:
        return plans
    variant, photos = calibration[0]
    small = at_proof_size(variant)
    fitted = [fill_size(photo, small.size) for photo in photos[:MAX_PHOTOS]]
    exact = fusion.bake(small, plans[FP32])
    features = exact.encode(torch.from_numpy(np.stack([*fitted, *probe_images(small.size)])))
    with _Peak() as seen:
        expected = exact.stage(features)
    if not expected.isfinite().all():
        raise CheckFailed(f"The {fusion.fusion_name} fusion gives NaN or infinity even in FP32.")

    def objection(plan: Plan) -> str | None:
        if seen.peak > plan.precision.safe_magnitude:
            return f"values reach {seen.peak:.2g}"
        stage = fusion.bake_stage(small, plan)
        with TrueArithmetic():
            maps = stage(features).float()
        error = max(map(relative_l2, maps[: len(fitted)].numpy(), expected.numpy()))
        if not maps.isfinite().all() or error > SHARE_OF_GATE * plan.precision.l2_gate:
            return f"its own error in true {plan.precision.name} arithmetic was {error:.1e}"
        return None

    return plans | {p: _widen(plan, reason) for p, plan in narrow.items() if (reason := objection(plan))}


def _widen(plan: Plan, reason: str) -> Plan:
    change = PlanChange(
        precision=plan.precision.name, where="head and fusion", change="run in FP32", reason=reason
    )
    return replace(plan, head=Stage(wide=True), changes=(*plan.changes, change))


class _Peak(TorchFunctionMode):
    """The largest magnitude that any operation takes or gives."""

    peak = 0.0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        for value in (*args, result):
            if isinstance(value, Tensor) and value.is_floating_point():
                self.peak = max(self.peak, float(value.abs().max()))
        return result
