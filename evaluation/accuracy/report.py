"""The report of `eval`, as `--json` prints it, and its cells as text."""

from typing import Literal

from phasebake.runtime.base.pixels import RGB
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Record, Task

from ..metrics import Difference
from .methods import Kind

FLICKER = "flicker"
# Each score's title, and the decimals that it is shown with.
SCORES = {
    "miou": ("mIoU", 2),
    "boundary_3px": ("Boundary@3px", 2),
    "boundary_5px": ("Boundary@5px", 2),
    "rmse": ("RMSE (m)", 4),
    "abs_rel": ("AbsRel", 4),
    "delta1": ("delta1", 4),
    "match_3px": ("Match@3px", 2),
    "match_5px": ("Match@5px", 2),
    "match_10px": ("Match@10px", 2),
    FLICKER: ("flicker", 2),
}
LOWER_IS_BETTER = ("rmse", "abs_rel", FLICKER)


class MethodScores(Record):
    name: str
    bundle: str | None = None
    method: Kind
    k: int
    fusion: str
    scale: float = 1.0
    refine: float | None = None
    backend: str
    where: str
    precision: str
    size: Size
    frame: Size | None = None
    """The graph takes frames of this size, so its latency is a whole frame's."""
    pixels: str = RGB.name
    yuv: str | None = None
    scores: dict[str, float | None]
    flicker_interval: tuple[float, float] | None = None
    change: dict[str, Difference]
    """Against the first bundle's plain K=1, on the same backend."""
    change_from_phases: dict[str, Difference]
    """For a control: against the bundle's own graph, whose row is named by `against`."""
    against: str | None = None
    breakdown: dict[str, float]
    latency_ms: float | None
    relative_latency: float | None

    def score_text(self, score: str) -> str:
        return score_text(self.scores, score)

    @property
    def flicker_text(self) -> str:
        interval = " [{:.2f}, {:.2f}]".format(*self.flicker_interval) if self.flicker_interval else ""
        return self.score_text(FLICKER) + interval

    @property
    def latency_text(self) -> str:
        if self.latency_ms is None:
            return "-"
        ratio = "" if self.relative_latency is None else f" ({self.relative_latency:.2f}x)"
        return milliseconds_text(self.latency_ms) + ratio


class NotScored(Record):
    what: str
    reason: str


class Advice(Record):
    """The row to take."""

    name: str
    backend: str
    sentence: str


class AccuracyReport(Record):
    format: Literal["phasebake-eval"] = "phasebake-eval"
    format_version: Literal[1] = 1
    task: Task
    layout: str
    count: int
    unit: str
    headline: str
    void_share: float | None = None
    classes_present: tuple[int, ...] | None = None
    depth_aligned: bool
    """Whether each relative depth map was given its best scale and shift."""
    rows: tuple[MethodScores, ...]
    skipped: tuple[NotScored, ...]
    advice: Advice | None = None


def score_text(scores: dict[str, float | None], score: str) -> str:
    unit = "%" * (score == FLICKER)
    return "-" if scores[score] is None else f"{scores[score]:.{SCORES[score][1]}f}{unit}"


def axis_title(score: str) -> str:
    title = SCORES[score][0] + " (%)" * (score == FLICKER)
    return f"{title}, {'lower' if score in LOWER_IS_BETTER else 'higher'} is better"


def milliseconds_text(milliseconds: float) -> str:
    return f"{milliseconds:.{1 if milliseconds < 100 else 0}f} ms"


def change_text(changes: dict[str, Difference], score: str) -> str:
    if (change := changes.get(score)) is None:
        return "-"
    style = f"+.{SCORES[score][1]}f"
    interval = "" if change.low is None else f" [{change.low:{style}}, {change.high:{style}}]"
    return f"{change.value:{style}}{interval}"
