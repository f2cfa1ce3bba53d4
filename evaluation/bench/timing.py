"""Time sessions in turn, so that a slow spell of the machine falls on them all alike."""

import gc
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from phasebake.common.progress import Progress, no_progress
from phasebake.runtime.backends.session import Session

# A turn lasts at least this long, so that a fast row is not timed only on cold clocks and caches.
SHORTEST_TURN_MS = 100.0


@dataclass
class Timing:
    """Milliseconds, by round and then by run."""

    host: list[list[float]] = field(default_factory=list)
    device: list[float] = field(default_factory=list)

    def percentile(self, percent: float) -> float:
        return float(np.percentile(np.concatenate(self.host), percent))

    @property
    def median(self) -> float:
        return self.percentile(50)

    @property
    def device_median(self) -> float | None:
        return float(np.median(self.device)) if self.device else None

    @property
    def round_medians(self) -> tuple[float, ...]:
        return tuple(float(np.median(runs)) for runs in self.host)

    def ratio_to(self, other: "Timing") -> float:
        """This time over the other's: the median of the ratios within each round."""
        return float(np.median(np.divide(self.round_medians, other.round_medians)))


@dataclass(frozen=True)
class Entrant:
    session: Session
    photos: np.ndarray
    outputs: Sequence[str]
    count: int | None = None
    """The images in a run, if not a full batch."""

    def run_ms(self, turn: int) -> float:
        """From an image in host memory to the outputs in host memory, so no work is left in flight."""
        images = self.photos[(turn + np.arange(self.count or self.session.graph.batch)) % len(self.photos)]
        started = time.perf_counter()
        outputs = self.session.run(images, self.outputs)
        elapsed = time.perf_counter() - started
        del outputs  # freeing them is the caller's time, not the run's
        return elapsed * 1e3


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
                if entrant.session.device_ms is not None:
                    timing.device.append(entrant.session.device_ms)
    return timings
