"""Export plain and planted models with default flags, and print the table of docs/performance.md.

Needs the export, cpu and rtx extras. tests/support/models/planted.py says what is planted.
"""

import argparse
import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import onnx_ir as ir

from phasebake.exporter import export
from phasebake.exporter.passes.shapes import shape_of
from tests.support.models import planted, tiny

PLANTS = ("key_bias", "query_key_weights", "residual_stream")


def share_in_fp32(path: Path) -> float:
    """Of a portable graph's multiply-adds. A product that is widened only for its sums counts as FP16."""
    work = Counter[bool]()
    for node in (node for node in ir.load(path).graph if node.op_type in ("MatMul", "Gemm")):
        (output,) = node.outputs
        in_fp32 = output.dtype == ir.DataType.FLOAT and not str(output.name).endswith("/sums")
        work[in_fp32] += math.prod(shape_of(output)) * shape_of(node.inputs[0])[-1]
    return work[True] / work.total()


def row(name: str, backbone: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        exported = export(backbone, out=Path(folder, "bundle"), gpu="sm89")
        share = share_in_fp32(exported.path / exported.engines[0].record.graph)
    exact, *_, half = (check.agreement for check in exported.report.checks if check.agreement)
    errors = f"{half.relative_l2:.1e} | {exact.relative_l2:.1e} ({exact.gate:.0e})"
    print(f"| {name} | {errors} | {exported.engines[0].record.fused_attention} | {share:.1%} |", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| model | FP16 | FP32 (its gate) | fused, of 12 | multiply-adds in FP32 |\n" + "| --- " * 5 + "|")
    for kind in ("dinov2", "dinov3"):
        for plant in PLANTS:
            row(f"{kind}, {plant}", planted.PLANTS[plant](tiny.full_size(kind)))
    row("dinov2", "dinov2")
