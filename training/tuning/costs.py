"""Each candidate's latency: measured where it has been timed, and else estimated from those that have."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median, median_low

import numpy as np

from phasebake.exporter.method.variant import Variant

from .candidates import ExportCandidate
from .timings import GraphTime, Pace

# A timed graph speaks for others whose work is within this factor of its own.
NEAR = 1.25
# Two timings show how time grows with work only where their work differs by more than their noise.
LEAST_SPAN = 1.2
# From a GPU that is mostly idle to a CPU whose cache is full.
POWERS = (0.25, 1.5)


def work_of(variant: Variant, width: int) -> float:
    """In proportion to a block's multiply-adds: 12 x width^2 for a token, and 2 x width for each key."""
    tokens = math.prod(variant.grid)
    return variant.k * tokens * (6 * width + tokens)


@dataclass
class Costs:
    """Each graph is timed in turn with `baseline`, so that a slow spell of the machine favours none."""

    baseline: ExportCandidate
    work: Callable[[ExportCandidate], float]
    pace: Pace
    _ratios: dict[ExportCandidate, list[float]] = field(default_factory=dict)
    _bundle_ms: dict[ExportCandidate, float] = field(default_factory=dict)
    _timed_at_ms: list[float] = field(default_factory=list)

    def record(self, candidate: ExportCandidate, timed: GraphTime) -> None:
        self._ratios.setdefault(candidate, []).append(timed.ratio)
        self._timed_at_ms.append(timed.baseline_ms)

    def record_bundle(self, candidate: ExportCandidate, timed: GraphTime) -> None:
        """A finished bundle's time stands alone, whatever its graph took before."""
        self._bundle_ms[candidate] = timed.ms
        self._timed_at_ms.append(timed.baseline_ms)

    @property
    def at_one_pace(self) -> bool:
        """A load does not slow every graph alike, so even a ratio holds only at its own pace."""
        return all(map(self.pace.holds_for, self._timed_at_ms))

    def is_timed(self, candidate: ExportCandidate) -> bool:
        return candidate in self._ratios

    def knows_near(self, candidate: ExportCandidate) -> bool:
        return any(1 / NEAR <= self.work(one) / self.work(candidate) <= NEAR for one in self._ratios)

    def ms(self, candidate: ExportCandidate) -> float:
        """One bundle that overran its graph's time speaks for itself, and several speak for all."""
        if candidate in self._bundle_ms:
            return self.timed_ms(candidate)
        overruns = (ms / (self.ratio(one) * self.pace.ms) for one, ms in self._bundle_ms.items())
        return self.timed_ms(candidate) * max(1.0, median_low([1.0, *overruns]))

    def timed_ms(self, candidate: ExportCandidate) -> float:
        return self._bundle_ms.get(candidate) or self.ratio(candidate) * self.pace.ms

    def ratio(self, candidate: ExportCandidate) -> float:
        """Its time over the baseline's. Its precision's plain K=1 has been timed."""
        if self.is_timed(candidate):
            return median(self._ratios[candidate])
        plain = ExportCandidate(precision=candidate.precision)
        alike = [one for one in self._ratios if one.k == candidate.k]
        known = sorted({plain, *(alike or self._ratios)}, key=self.work)
        times = [self.ratio(one) / self.ratio(ExportCandidate(precision=one.precision)) for one in known]
        return self.ratio(plain) * _time_at(self.work(candidate), list(map(self.work, known)), times)


def _time_at(work: float, works: list[float], times: list[float]) -> float:
    """Between the timed graphs, a straight line. Beyond them, the power of the work that they show."""
    within = min(max(work, works[0]), works[-1])
    span = works[-1] / works[0]
    power = np.clip(math.log(times[-1] / times[0], span), *POWERS) if span > LEAST_SPAN else 1
    return float(np.interp(within, works, times) * (work / within) ** power)
