"""A graph's timing, and the pace of the machine, which the plain model's time shows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from phasebake.runtime.bundle.manifest import Record

# Two timings of the plain model within this factor differ by noise, and not by load.
STEADY = 1.15
MOST_TIMINGS = 3


class GraphTime(Record):
    ms: float
    baseline_ms: float
    """The plain model's, timed in turn with it."""
    ratio: float
    """Its time over the plain model's, round by round."""
    arithmetic: str
    statistics: list[Any] | None = None
    """On the held-out images, where the graph's rounding is too coarse for PyTorch to stand in for it."""


@dataclass
class Pace:
    """One search keeps to one pace: if that drifted, what was sized early would be judged by another."""

    seen_ms: list[float] = field(default_factory=list)
    """The plain model's time at each timing of this run."""
    _settled_ms: float = math.inf

    @property
    def ms(self) -> float:
        return median(filter(self.holds_for, self.seen_ms))

    @property
    def has_moved(self) -> bool:
        return not all(map(self.holds_for, self.seen_ms))

    def settle(self) -> None:
        """On the latest timing."""
        self._settled_ms = self.seen_ms[-1]

    def holds_for(self, baseline_ms: float) -> bool:
        return self._settled_ms / STEADY <= baseline_ms <= self._settled_ms * STEADY

    def time(self, measure: Callable[[], GraphTime]) -> GraphTime:
        """A slow spell gets time to pass. Only the plain model tells of one, so no graph gets lucky."""
        timings = 0
        while True:
            timed, timings = measure(), timings + 1
            self.seen_ms.append(timed.baseline_ms)
            if timed.baseline_ms <= self._settled_ms * STEADY or timings == MOST_TIMINGS:
                return timed
