"""A benchmark's figures, with the machine that gave them."""

import os
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from phasebake.checks.doctor import installed_versions
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Record
from phasebake.runtime.bundle.precisions import FP32, PRECISIONS
from phasebake.runtime.machine.cpu import cpu_name, instruction_sets
from phasebake.runtime.machine.gpus import find_gpu
from phasebake.runtime.verify.agreement import Agreement

from .frames import Camera
from .memory import Peak
from .timing import Entrant, Timing


@dataclass(frozen=True)
class Row:
    name: str
    k: int
    size: Size
    precision: str
    device: Literal["cpu", "gpu"]
    bundle: str = ""
    """The name of the bundle that it is listed under."""

    def __str__(self) -> str:
        return f"{self.name} {self.precision} K={self.k} {format_size(self.size)}"

    def as_fields(self) -> dict[str, Any]:
        """Those of a `RowId`."""
        return asdict(self) | {"size": format_size(self.size)}


@dataclass(frozen=True)
class Measured:
    row: Row
    bundle: Bundle
    entrant: Entrant
    load_ms: float
    first_run_ms: float
    peak: Peak
    agreement: Agreement


class RowId(Record):
    name: str
    k: int
    size: str
    precision: str
    device: str
    bundle: str = ""


class Figures(RowId):
    """Times are host to host, except `device_ms`."""

    median_ms: float
    p95_ms: float
    iqr_ms: float
    device_ms: float | None
    images_per_second: float
    speedup_over_eager: float | None
    """Over the FP32 eager loop at the same K."""
    ratio_to_k1: float | None
    peak_host_mb: float
    peak_gpu_mb: float | None
    load_ms: float
    first_run_ms: float
    runs: int
    relative_l2: float | None
    label_agreement: float | None
    passed: bool
    failures: tuple[str, ...]
    round_ms: tuple[float, ...]
    """The median of each round, for ratios between any two rows."""
    in_ms: float | None = None
    model_ms: float | None = None
    out_ms: float | None = None
    """The medians of a whole frame's parts."""


class Skipped(RowId):
    reason: str


class Benched(Record):
    """One of the bundles."""

    name: str
    model: str
    sizes: tuple[str, ...]
    input: str
    batch: int
    outputs: tuple[str, ...]
    """Those that were read."""
    reference_in_fp64: bool = False


class Results(Record):
    format_version: Literal[1] = 1
    hardware: dict[str, str | int | None]
    versions: dict[str, str]
    outputs: tuple[str, ...]
    """Those read of the first bundle."""
    rows: tuple[Figures, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    reference_in_fp64: bool = False
    bundles: tuple[Benched, ...] = ()
    frame: str | None = None
    pixels: str | None = None

    @property
    def passed(self) -> bool:
        return all(map(self._passed, self.bundles))

    def _passed(self, bundle: Benched) -> bool:
        """A row in half precision may be wrong where its path also has an FP32 row, which then serves."""
        rows = [row for row in self.rows if row.bundle == bundle.name]
        exact = {row.name for row in rows if PRECISIONS[row.precision].exact}
        judged = (row for row in rows if PRECISIONS[row.precision].exact or row.name not in exact)
        if bundle.reference_in_fp64:  # the library's own model is inexact even in FP32
            judged = (row for row in judged if row.name != "eager-loop")
        return bool(rows) and all(row.passed for row in judged)


def summarise(
    measured: Sequence[Measured],
    timings: Sequence[Timing],
    skipped: Sequence[tuple[Row, str]],
    notes: Sequence[str],
    gpu: int | None,
    threads: int | None,
    bundles: Sequence[Benched] = (),
    camera: Camera | None = None,
) -> Results:
    by_row = {one.row: timing for one, timing in zip(measured, timings, strict=True)}
    eager_device = "cpu" if gpu is None else "gpu"
    rows = []
    for one, timing in zip(measured, timings, strict=True):
        row = one.row
        eager = by_row.get(replace(row, name="eager-loop", precision=FP32.name, device=eager_device))
        single = by_row.get(replace(row, k=1))
        parts = camera and timing.median_parts
        rows.append(
            Figures(
                **row.as_fields(),
                median_ms=timing.median,
                p95_ms=timing.percentile(95),
                iqr_ms=timing.percentile(75) - timing.percentile(25),
                device_ms=timing.device_median,
                images_per_second=1e3 * one.entrant.session.graph.batch / timing.median,
                speedup_over_eager=eager and eager.ratio_to(timing),
                ratio_to_k1=single and timing.ratio_to(single),
                peak_host_mb=one.peak.host_mb,
                peak_gpu_mb=one.peak.gpu_mb,
                load_ms=one.load_ms,
                first_run_ms=one.first_run_ms,
                runs=sum(map(len, timing.host)),
                relative_l2=one.agreement.relative_l2,
                label_agreement=one.agreement.label_agreement,
                passed=one.agreement.passed,
                failures=one.agreement.failures,
                round_ms=timing.round_medians,
                **(parts._asdict() if parts else {}),
            )
        )
    return Results(
        hardware=describe_hardware(gpu, threads),
        versions={name: version for name, version in installed_versions().items() if version},
        outputs=tuple(measured[0].entrant.outputs) if measured else (),
        rows=tuple(rows),
        skipped=tuple(Skipped(**row.as_fields(), reason=reason) for row, reason in skipped),
        notes=tuple(notes),
        reference_in_fp64=any(bundle.reference_in_fp64 for bundle in bundles),
        bundles=tuple(bundles),
        frame=camera and format_size(camera.size),
        pixels=camera and str(camera.form),
    )


def describe_hardware(gpu: int | None, threads: int | None = None) -> dict[str, str | int | None]:
    return {
        "cpu": cpu_name(),
        "instruction_sets": instruction_sets(),
        "cores": os.cpu_count(),
        "threads": threads,
        "gpu": None if gpu is None else find_gpu(gpu).name,
        "system": f"{platform.system()} {platform.machine()}",
    }
