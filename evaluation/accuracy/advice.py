"""Which row of a table to take, and why, in one sentence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .methods import Method
from .report import FLICKER, SCORES, Advice, MethodScores
from .scoring import Scorer

# More phases nearly always gain a little, so a faster row is taken if it has this share of the best's gain.
MOST_OF_THE_GAIN = 0.75
SAME_TIME = 1.1
FEWEST_TO_BE_SURE = 5
_CANNOT_BE_EXPORTED = ("random-shifts", "integer-shifts")


class Scored(NamedTuple):
    row: MethodScores
    statistics: np.ndarray
    """Of the headline score."""


def advise(table: Sequence[Scored], scorer: Scorer, name_backend: bool) -> Advice | None:
    """Of one backend's rows. None if they have no score."""
    score = scorer.headline
    usable = [one for one in table if one.row.method not in _CANNOT_BE_EXPORTED]
    usable = [one for one in usable if one.row.scores[score] is not None]
    if not usable:
        return None
    alike = [one for one in usable if one.row.frame == usable[0].row.frame]  # other times cover other work
    cost, unit = _cost_of([one.row for one in alike])

    def merit(one: Scored) -> float:
        return scorer.merit(one.statistics)

    def is_level(one: Scored) -> bool:
        change = scorer.changes(one.statistics, best.statistics)[score]
        return change.low is not None and change.high is not None and change.low <= 0 <= change.high

    def has_most(one: Scored) -> bool:
        return merit(one) - merit(fastest) >= MOST_OF_THE_GAIN * (merit(best) - merit(fastest))

    by_cost = sorted(alike, key=lambda one: cost(one.row))
    fastest, best = by_cost[0], max(by_cost, key=merit)
    gaining = [
        one for n, one in enumerate(by_cost) if all(merit(one) > merit(other) for other in by_cost[:n])
    ]
    enough = [one for one in gaining if has_most(one) or is_level(one)]
    taken = max((one for one in enough if cost(one.row) <= SAME_TIME * cost(enough[0].row)), key=merit)

    row, title = taken.row, SCORES[score][0]
    ratio, scores = cost(row) / cost(fastest.row), row.score_text(score)
    price = "as fast as any row" if unit == "time" else "with as few passes as any row"
    if ratio > SAME_TIME:
        price = f"at {ratio:.1f}x the {unit} of {fastest.row.name}"
        scores += f" against {fastest.row.score_text(score)}"
    if taken is best:
        reason = "is the best"
    elif has_most(taken):
        reason = f"has most of the gain of {best.row.name}, the best"
    else:
        reason = f"is not clearly worse than that of {best.row.name}, the best"
    sentence = f"{price}, since its {title} of {scores} {reason}"
    if len(alike) == 1:
        sentence = "the only row that there is to choose"
    elif scorer.count < FEWEST_TO_BE_SURE:
        sentence += f", though it takes at least {FEWEST_TO_BE_SURE} {scorer.unit} to be sure"
    opening = ["of the rows whose times cover the same work"] * (len(alike) < len(usable))
    opening += ["for steadiness"] * (score == FLICKER) + [f"on {row.backend}"] * name_backend
    sentence = ", ".join([*opening, f"take {row.name}", f"{sentence}."])
    return Advice(name=row.name, backend=row.backend, sentence=sentence[0].upper() + sentence[1:])


def _cost_of(rows: Sequence[MethodScores]) -> tuple[Callable[[MethodScores], float], str]:
    """Ratios are steadier than times, since their two graphs ran in turn."""
    if all(row.relative_latency for row in rows):
        return lambda row: row.relative_latency or 0, "time"
    if all(row.latency_ms for row in rows):
        return lambda row: row.latency_ms or 0, "time"
    return lambda row: Method(row.k, row.scale, row.refine).passes, "passes"
