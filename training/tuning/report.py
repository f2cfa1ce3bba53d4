"""The report of `tune`, as `--json` prints it."""

from typing import Literal

from phasebake.evaluation.metrics import Difference
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Record, Task

from ..heads.options import HeadKind
from .workload import FramePath


class TunedRow(Record):
    name: str
    k: int
    scale: float
    refine: float | None = None
    """Only an earlier release's reports set this, or `own_head`."""
    lattice: bool
    own_head: bool = False
    precision: str
    """The export's."""
    arithmetic: str
    """What the backend runs that export in."""
    scores: dict[str, float | None]
    change: dict[str, Difference]
    """Against the plain K=1."""
    latency_ms: float
    timed: bool
    """Or else its latency is an estimate."""
    fits: bool
    chosen: bool


class PlainTimes(Record):
    timings_ms: tuple[float, ...]
    """The plain model's median at each timing of the run, in order."""
    chosen_for_ms: float
    spread_changes_choice: bool


class FrameTimes(Record):
    size: Size
    pixels: str
    yuv: str | None
    outputs: tuple[str, ...]
    """Those that are made at the frame's size within the time."""
    path: FramePath
    """The bundle's."""
    path_ms: dict[FramePath, float]
    """The choice's time on each path that could be had."""
    searched_on: FramePath
    """The path of every other latency in the report."""


class TuneReport(Record):
    format: Literal["phasebake-tune"] = "phasebake-tune"
    format_version: Literal[1, 2, 3] = 2
    """3 with a `frame`, since every latency then means another thing."""
    task: Task
    bundle: str
    size: Size
    backend: str
    where: str
    max_latency_ms: float
    headline: str
    layers: int | None
    """The blocks that the fitted head reads."""
    images: int
    held_out: tuple[str, ...]
    rows: tuple[TunedRow, ...]
    """Fastest first."""
    left_out: dict[str, str]
    """The reason for each precision or candidate that was dropped."""
    plain: PlainTimes | None = None
    """Format 1 lacks it."""
    frame: FrameTimes | None = None
    head: HeadKind | None = None

    @property
    def chosen(self) -> TunedRow:
        return next(row for row in self.rows if row.chosen)

    def label(self, row: TunedRow) -> str:
        several = len({one.arithmetic for one in self.rows}) > 1
        return f"{row.name}, {row.arithmetic}" if several else row.name
