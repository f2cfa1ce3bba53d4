"""Time sessions in turn, so that a slow spell of the machine falls on them all alike."""

import gc
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from phasebake.common.progress import Progress, no_progress
from phasebake.runtime.backends.session import Session

# A turn lasts at least this long, so that a fast row is not timed only on cold clocks and caches.
SHORTEST_TURN_MS = 100.0

Span = tuple[float, float]


def clock() -> float:
    return time.perf_counter()


class Parts(NamedTuple):
    """Of a whole frame's time: before the graph runs, while it does, and after."""

    in_ms: float
    model_ms: float
    out_ms: float


@dataclass
class Timing:
    """Milliseconds, by round and then by run."""

    host: list[list[float]] = field(default_factory=list)
    device: list[float] = field(default_factory=list)
    parts: list[Parts] = field(default_factory=list)

    def percentile(self, percent: float) -> float:
        return float(np.percentile(np.concatenate(self.host), percent))

    @property
    def median(self) -> float:
        return self.percentile(50)

    @property
    def device_median(self) -> float | None:
        return float(np.median(self.device)) if self.device else None

    @property
    def median_parts(self) -> Parts | None:
        return Parts(*np.median(np.array(self.parts, float), axis=0).tolist()) if self.parts else None

    @property
    def round_medians(self) -> tuple[float, ...]:
        return tuple(float(np.median(runs)) for runs in self.host)

    def ratio_to(self, other: "Timing") -> float:
        """This time over the other's: the median of the ratios within each round."""
        return float(np.median(np.divide(self.round_medians, other.round_medians)))


@dataclass
class Entrant:
    session: Session
    photos: np.ndarray
    outputs: Sequence[str]
    count: int | None = None
    """The images in a run, if not a full batch."""
    last_parts: Parts | None = None

    def run(self, images: np.ndarray) -> Any:
        return self.session.run(images, self.outputs)

    def model_span(self) -> Span | None:
        """When the graph started and ended in the last run, if that was of whole frames."""
        return None

    def failures(self) -> tuple[str, ...]:
        """Of what it does around the session, which the session's own check does not see."""
        return ()

    def run_ms(self, turn: int) -> float:
        """From an image in host memory to the outputs in host memory, so no work is left in flight."""
        images = self.photos[(turn + np.arange(self.count or self.session.graph.batch)) % len(self.photos)]
        started = clock()
        outputs = self.run(images)
        ended = clock()
        del outputs  # freeing them is the caller's time, not the run's
        if span := self.model_span():
            self.last_parts = Parts(*(1e3 * (b - a) for a, b in pairwise((started, *span, ended))))
        return (ended - started) * 1e3


def time_in_turn(entrants: Sequence[Entrant], rounds: int, progress: Progress = no_progress) -> list[Timing]:
    progress("Warming up")
    repeats = [math.ceil(SHORTEST_TURN_MS / entrant.run_ms(0)) for entrant in entrants]
    timings = [Timing() for _ in entrants]
    gc.collect()
    for turn in range(rounds):
        progress(f"Timing round {turn + 1} of {rounds}")
        # The order rotates, so that no row always follows the same one.
        for index in np.roll(np.arange(len(entrants)), -turn).tolist():
            entrant, timing = entrants[index], timings[index]
            timing.host.append([])
            for run in range(repeats[index]):
                timing.host[-1].append(entrant.run_ms(turn + run))
                if entrant.last_parts:
                    timing.parts.append(entrant.last_parts)
                if entrant.session.device_ms is not None:
                    timing.device.append(entrant.session.device_ms)
    return timings
