"""One search: time a few graphs, score what should fit, train the leaders, and time the winner."""

import logging
import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from phasebake.evaluation.accuracy.scoring import Scorer
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import PhasebakeError

from .candidates import SCALES, ExportCandidate, Fits, filled, worth_scoring
from .choice import CLEARLY_FASTER, choose
from .costs import Costs
from .laboratory import Laboratory
from .timings import GraphTime

logger = logging.getLogger("phasebake")

# Candidates are sized to this share of the budget, so that most still fit when they are timed.
AIM = 0.97
PROBES = 2
LATTICES_TRAINED = 2
MOST_FINALISTS = 6
# A choice that takes less of the budget than this has beaten larger ones, and more time would not help it.
UNPRESSED = 0.5


@dataclass
class Search:
    """`costs.work` is infinite for a candidate that cannot be exported at this size."""

    laboratory: Laboratory
    scorer: Scorer
    costs: Costs
    budget_ms: float
    other_precisions: Sequence[str]
    trains_lattices: bool
    """Only a linear head gains from one."""
    statistics: dict[ExportCandidate, np.ndarray] = field(default_factory=dict)
    arithmetics: dict[str, str] = field(default_factory=dict)
    """What the backend runs each precision's bundle in."""
    left_out: dict[str, str] = field(default_factory=dict)
    _precisions: list[str] = field(default_factory=list)
    _trained_as: dict[ExportCandidate, ExportCandidate] = field(default_factory=dict)
    _tried: set[ExportCandidate] = field(default_factory=set)
    _dropped: set[ExportCandidate] = field(default_factory=set)

    def start(self) -> None:
        baseline = self.costs.baseline
        self._record(baseline, self.laboratory.try_out(baseline, baseline))
        self.costs.pace.settle()
        self.statistics.setdefault(baseline, self.laboratory.score(baseline, baseline))
        self._precisions = [baseline.precision, *filter(self._is_faster, self.other_precisions)]

    def probe(self) -> None:
        """Time graphs near the budget, to correct the estimates."""
        for precision in self._precisions:
            for _ in range(PROBES):
                probe = filled(ExportCandidate(precision=precision), self._should_fit)
                if probe and not self.costs.knows_near(probe):
                    self._try_out(probe)

    def choose(self) -> ExportCandidate:
        """The best that was timed within the budget, or else the fastest."""
        for candidate in self._worth_scoring(self._should_fit):
            self._score(candidate)
        for leader in self._leaders() if self.trains_lattices else ():
            self._score(leader.with_lattice())
        most_tried = len(self._tried) + MOST_FINALISTS  # one that fails does not count
        while len(self._tried) < most_tried:
            if not (fitting := self._fitting()) or self._is_proved(best := self._best(fitting)):
                break
            self._try_out(best)
            self._shrink_if_slow(best)
        proved = [one for one in self._fitting() if self._is_proved(one)]
        return self._best(proved) if proved else self._least()

    def finish(self, candidate: ExportCandidate) -> bool:
        """Whether its bundle was made, and keeps to the budget."""
        with self._left_out_on_failure(candidate):
            timed = self.laboratory.finish(candidate)
            self.costs.record_bundle(candidate, timed)
            if self.fits(candidate):
                return True
            logger.info("The bundle of %s takes %.4g ms, which is over the budget.", candidate.name, timed.ms)
            self._shrink_if_slow(candidate)
        return False

    def fits(self, candidate: ExportCandidate) -> bool:
        return self.costs.ms(candidate) <= self.budget_ms

    @property
    def failures(self) -> str:
        return "".join(f"\nLeft out {what}: {reason}" for what, reason in self.left_out.items())

    @property
    def spread_changes_what_fits(self) -> bool:
        def worth_scoring_at(plain_ms: float) -> list[ExportCandidate]:
            def fits(one: ExportCandidate) -> bool:
                return self._can_be_had(one) and self.costs.ratio(one) * plain_ms <= AIM * self.budget_ms

            return self._worth_scoring(fits)

        pace = self.costs.pace
        return pace.has_moved and worth_scoring_at(min(pace.seen_ms)) != worth_scoring_at(max(pace.seen_ms))

    def spread_changes(self, chosen: ExportCandidate) -> bool:
        slowest_ms = self.costs.ratio(chosen) * max(self.costs.pace.seen_ms)
        return slowest_ms > UNPRESSED * self.budget_ms and self.spread_changes_what_fits

    def _worth_scoring(self, fits: Fits) -> list[ExportCandidate]:
        return [one for each in self._precisions for one in worth_scoring(each, fits)]

    def _can_be_had(self, candidate: ExportCandidate) -> bool:
        return candidate not in self._dropped and math.isfinite(self.costs.work(candidate))

    def _should_fit(self, candidate: ExportCandidate) -> bool:
        if not self._can_be_had(candidate):
            return False
        return self.costs.ms(candidate) <= (1 if self.costs.is_timed(candidate) else AIM) * self.budget_ms

    def _shrink_if_slow(self, slow: ExportCandidate) -> None:
        most = AIM * self.costs.work(slow) * self.budget_ms / self.costs.ms(slow)
        if not self.fits(slow) and (smaller := filled(slow, lambda one: self.costs.work(one) <= most)):
            if smaller not in self.statistics:
                self._trained_as[smaller] = self._trained_as.get(slow, slow)
            self._score(smaller)

    def _is_faster(self, precision: str) -> bool:
        self._try_out(plain := ExportCandidate(precision=precision))
        if plain not in self._dropped and (ratio := self.costs.ratio(plain)) >= CLEARLY_FASTER:
            self.left_out[precision] = f"K=1 takes {ratio:.2f}x the time of {self.costs.baseline.precision}."
            self._dropped.add(plain)
        return plain not in self._dropped

    def _leaders(self) -> list[ExportCandidate]:
        """Training takes a pass over the training images, so only the best of each K get it."""
        ranked = sorted(self._fitting(), key=lambda one: -self.scorer.merit(self.statistics[one]))
        best_of_each_k = [one for one in ranked if one == next(o for o in ranked if o.k == one.k)]
        return best_of_each_k[:LATTICES_TRAINED]

    def _least(self) -> ExportCandidate:
        smallest = (
            ExportCandidate(precision=precision, scale=scale)
            for scale in SCALES
            for precision in self._precisions
        )
        possible = [one for one in smallest if math.isfinite(self.costs.work(one))]
        for candidate in possible[: len(self._precisions)]:
            self._try_out(candidate)
        if not (left := [one for one in self.statistics if one in self._tried - self._dropped]):
            raise PhasebakeError(f"No candidate is left.{self.failures}")
        return min(left, key=self.costs.ms)

    def _fitting(self) -> list[ExportCandidate]:
        return [one for one in self.statistics if one not in self._dropped and self.fits(one)]

    def _best(self, candidates: Sequence[ExportCandidate]) -> ExportCandidate:
        return choose(self.scorer, {one: self.statistics[one] for one in candidates}, self.costs.ms)

    def _is_proved(self, candidate: ExportCandidate) -> bool:
        if PRECISIONS[candidate.precision].quantized:
            return candidate in self._tried
        return self.costs.is_timed(candidate)

    def _score(self, candidate: ExportCandidate) -> None:
        if candidate not in self.statistics and candidate not in self._dropped:
            with self._left_out_on_failure(candidate):
                trained_as = self._trained_as.get(candidate, candidate)
                self.statistics[candidate] = self.laboratory.score(candidate, trained_as)

    def _try_out(self, candidate: ExportCandidate) -> None:
        if candidate not in self._tried | self._dropped:
            with self._left_out_on_failure(candidate):
                trained_as = self._trained_as.get(candidate, candidate)
                self._record(candidate, self.laboratory.try_out(candidate, trained_as))
            self._score(candidate)

    def _record(self, candidate: ExportCandidate, timed: GraphTime) -> None:
        self._tried.add(candidate)
        self.costs.record(candidate, timed)
        self.arithmetics[candidate.precision] = timed.arithmetic
        if timed.statistics:
            self.statistics[candidate] = np.array(timed.statistics)

    @contextmanager
    def _left_out_on_failure(self, candidate: ExportCandidate) -> Generator[None]:
        try:
            yield
        except PhasebakeError as error:
            self._dropped.add(candidate)
            self.left_out[f"{candidate.name} in {candidate.precision}"] = str(error)
            if candidate != self.costs.baseline:  # which every score is set against
                self.statistics.pop(candidate, None)
