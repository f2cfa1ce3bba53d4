"""The rule that picks one of the scored candidates."""

from collections.abc import Callable, Mapping

import numpy as np

from phasebake.evaluation.accuracy.scoring import Scorer

from .candidates import ExportCandidate

# Timings are noisy too, so a candidate counts as faster only below this share of the other's time.
CLEARLY_FASTER = 0.9
STANDARD_ERRORS_IN_95_PERCENT = 3.92


def choose(
    scorer: Scorer, statistics: Mapping[ExportCandidate, np.ndarray], ms: Callable[[ExportCandidate], float]
) -> ExportCandidate:
    """The most accurate, unless a clearly faster one is within a standard error of their difference."""

    def is_level(one: ExportCandidate, best: ExportCandidate) -> bool:
        change = scorer.changes(statistics[one], statistics[best])[scorer.headline]
        return abs(change.value) <= ((change.high or 0) - (change.low or 0)) / STANDARD_ERRORS_IN_95_PERCENT

    best, *others = sorted(statistics, key=lambda one: (-scorer.merit(statistics[one]), ms(one)))
    chosen = best
    for one in others:
        if ms(one) < CLEARLY_FASTER * ms(chosen) and is_level(one, best):
            chosen = one
    return chosen
