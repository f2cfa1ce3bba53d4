"""The rule that picks one of the scored candidates."""

from collections.abc import Callable, Mapping

import numpy as np

from phasebake.evaluation.accuracy.report import LOWER_IS_BETTER
from phasebake.evaluation.accuracy.scoring import Scorer
from phasebake.evaluation.metrics import paired_changes

from .candidates import Candidate

# Timings are noisy too, so a candidate counts as faster only below this share of the other's time.
CLEARLY_FASTER = 0.9
STANDARD_ERRORS_IN_95_PERCENT = 3.92


def merit(scorer: Scorer, statistics: np.ndarray) -> float:
    """Larger is better."""
    score = scorer.summary(statistics.sum(axis=0))[scorer.headline]
    return -score if scorer.headline in LOWER_IS_BETTER else score


def choose(
    scorer: Scorer, statistics: Mapping[Candidate, np.ndarray], ms: Callable[[Candidate], float]
) -> Candidate:
    """The most accurate, unless a clearly faster one is within a standard error of their difference."""

    def is_level(one: Candidate, best: Candidate) -> bool:
        change = paired_changes(scorer.summary, statistics[one], statistics[best])[scorer.headline]
        return abs(change.value) <= ((change.high or 0) - (change.low or 0)) / STANDARD_ERRORS_IN_95_PERCENT

    best, *others = sorted(statistics, key=lambda one: (-merit(scorer, statistics[one]), ms(one)))
    chosen = best
    for one in others:
        if ms(one) < CLEARLY_FASTER * ms(chosen) and is_level(one, best):
            chosen = one
    return chosen
