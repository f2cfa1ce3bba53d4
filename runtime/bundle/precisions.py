"""All that phasebake knows of each precision. docs/architecture.md says how to add one."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    name: str
    l2_gate: float
    label_gate: float
    dtype: str
    """torch's name for the type of its products."""
    tensorrt_type: str
    exact: bool = False
    """It is the reference's own arithmetic, and the one that CPU graphs have."""
    safe_magnitude: float = math.inf
    """A plan keeps larger values out of it."""
    aligns: bool = True
    """It holds interpolation weights finely enough to leave edges where they are."""
    has_ort_kernels: bool = True
    runs_on_turing: bool = True
    way_out: str | None = None
    """What to export instead, when a model fails in it."""


FP16 = Precision(
    "fp16",
    l2_gate=1e-2,
    label_gate=0.95,
    dtype="float16",
    tensorrt_type="HALF",
    safe_magnitude=8192.0,  # an eighth of 65504, as headroom for unseen images
    way_out="bf16 or fp32",
)
BF16 = Precision(
    "bf16",
    l2_gate=8e-2,
    label_gate=0.75,
    dtype="bfloat16",
    tensorrt_type="BF16",
    aligns=False,
    has_ort_kernels=False,
    runs_on_turing=False,
    way_out="fp32",
)
FP32 = Precision("fp32", l2_gate=1e-4, label_gate=0.995, dtype="float32", tensorrt_type="FLOAT", exact=True)
PRECISIONS = {precision.name: precision for precision in (FP16, BF16, FP32)}
