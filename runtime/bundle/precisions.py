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
    may_sum_narrowly: bool = False
    """TensorRT may keep a product's sums in it too, unless the graph asks for FP32."""
    aligns: bool = True
    """It holds interpolation weights finely enough to leave edges where they are."""
    has_ort_kernels: bool = True
    runs_on_turing: bool = True
    way_out: str | None = None
    """What to export instead, when a model fails in it."""
    noise_share: float = 0.5
    """A fault with less than this share of the error's energy is too faint to be told from rounding."""
    label_signature_gate: float = 0.7
    around: "Precision | None" = None
    """Set where only the blocks' products are quantized: a GPU runs the rest in this, and a CPU in FP32."""
    format_version: int = 1
    """The first bundle format that has it."""

    @property
    def quantized(self) -> bool:
        return self.around is not None

    def floats(self, target: str) -> "Precision":
        """The precision of the floating-point tensors in its graph for that target."""
        if self.around is None:
            return self
        return self.around if target == "portable" else FP32


FP16 = Precision(
    "fp16",
    l2_gate=1e-2,
    label_gate=0.95,
    dtype="float16",
    tensorrt_type="HALF",
    safe_magnitude=8192.0,  # an eighth of 65504, as headroom for unseen images
    may_sum_narrowly=True,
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
INT8 = Precision(
    "int8",
    l2_gate=2e-1,
    label_gate=0.75,
    dtype="int8",
    tensorrt_type="INT8",
    runs_on_turing=False,
    way_out="fp16",
    noise_share=0.02,
    label_signature_gate=0.5,
    around=FP16,
    format_version=2,
)
PRECISIONS = {precision.name: precision for precision in (FP16, BF16, FP32, INT8)}
