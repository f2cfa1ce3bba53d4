"""Export plain and planted models with default flags, and print the table of docs/precision.md.

Needs the export, cpu and rtx extras. synthetic/planted.py says what is planted.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from phasebake.exporter import export
from phasebake.runtime.bundle import Bundle

from .synthetic import planted, tiny

PLANTS = ("key_bias", "query_key_weights", "residual_stream")


def row(name: str, backbone: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        exported = export(backbone, out=Path(folder, "bundle"), gpu="sm89")
        plan = Bundle(exported).manifest.precision_plan
    exact, *_, half = (check.agreement for check in exported.report.checks if check.agreement)
    widened = ", ".join(change.where for change in plan if change.change == "runs in FP32") or "-"
    errors = f"{half.relative_l2:.1e} | {exact.relative_l2:.1e} ({exact.gate:.0e})"
    print(f"| {name} | {errors} | {exported.engines[0].record.fused_attention} | {widened} |", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| model | FP16 | FP32 (its gate) | fused, of 12 | also in FP32 |\n| --- | --- | --- | --- | --- |")
    for kind in ("dinov2", "dinov3"):
        for plant in PLANTS:
            row(f"{kind}, {plant}", planted.PLANTS[plant](tiny.full_size(kind)))
    for name in ("dinov2", "dinov2-base"):
        row(name, name)


if __name__ == "__main__":
    main()
