"""The search: time a few graphs, score what should fit, train the leaders, and time the winner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...evaluation.accuracy.scoring import Scorer
from ...runtime.bundle.precisions import PRECISIONS
from ...runtime.errors import CheckFailed, InputError
from .candidates import SCALES, Candidate, filled, refinements, worth_scoring
from .choice import CLEARLY_FASTER, choose, merit
from .costs import Costs
from .laboratory import Laboratory

# Candidates are sized to this share of the budget, so that most still fit when they are timed.
AIM = 0.97
PROBES = 2
LATTICES_TRAINED = 2
MOST_FINALISTS = 6


@dataclass
class Search:
    """`costs.work` is infinite for a candidate that cannot be exported at this size."""

    laboratory: Laboratory
    scorer: Scorer
    costs: Costs
    budget_ms: float
    refinable: bool
    fits_heads: bool
    statistics: dict[Candidate, np.ndarray] = field(default_factory=dict)
    arithmetics: dict[str, str] = field(default_factory=dict)
    """What the backend runs each precision's bundle in."""
    left_out: dict[str, str] = field(default_factory=dict)
    _trained_as: dict[Candidate, Candidate] = field(default_factory=dict)
    _tried: set[Candidate] = field(default_factory=set)
    _dropped: set[Candidate] = field(default_factory=set)

    def run(self, other_precisions: Sequence[str]) -> Candidate:
        self._try_out(self.costs.baseline)
        precisions = [self.costs.baseline.precision, *filter(self._is_faster, other_precisions)]
        for precision in precisions:
            self._probe(precision)
        for precision in precisions:
            for candidate in worth_scoring(precision, self._should_fit, self.refinable):
                self._score(candidate)
        for leader in self._leaders():
            self._score(replace(leader, trained=True))
        for _ in range(MOST_FINALISTS):
            if not (fitting := self._fitting()) or self._is_proved(best := self._best(fitting)):
                break
            self._try_out(best)
            if not self.fits(best) and (smaller := filled(best, self._is_smaller_than(best))):
                self._trained_as[smaller] = self._trained_as.get(best, best)
                self._score(smaller)
        return self._best(
            [one for one in self._fitting() if self._is_proved(one)] or [self._least(precisions)]
        )

    def fits(self, candidate: Candidate) -> bool:
        return self.costs.ms(candidate) <= self.budget_ms

    def _should_fit(self, candidate: Candidate) -> bool:
        if candidate in self._dropped or math.isinf(self.costs.work(candidate)):
            return False
        return self.costs.ms(candidate) <= (1 if self.costs.is_timed(candidate) else AIM) * self.budget_ms

    def _is_smaller_than(self, other: Candidate) -> Callable[[Candidate], bool]:
        most = AIM * self.costs.work(other) * self.budget_ms / self.costs.ms(other)
        return lambda one: self.costs.work(one) <= most

    def _is_faster(self, precision: str) -> bool:
        self._try_out(plain := Candidate(precision))
        if plain not in self._dropped and (ratio := self.costs.ratio(plain)) >= CLEARLY_FASTER:
            self.left_out[precision] = f"K=1 takes {ratio:.2f}x the time of {self.costs.baseline.precision}."
            self._dropped.add(plain)
        return plain not in self._dropped

    def _probe(self, precision: str) -> None:
        """Time graphs near the budget, with a second pass and without, to correct the estimates."""
        for refined in (False, True) if self.refinable else (False,):
            for _ in range(PROBES):
                if refined:
                    probe = next(iter(refinements(precision, self._should_fit)), None)
                else:
                    probe = filled(Candidate(precision), self._should_fit)
                if probe and not self.costs.knows_near(probe):
                    self._try_out(probe)

    def _leaders(self) -> list[Candidate]:
        """Training takes a pass over the training images, so only the best of each kind get it."""
        ranked = sorted(self._fitting(), key=lambda one: -merit(self.scorer, self.statistics[one]))
        plain = [one for one in ranked if not one.refine]
        best_of_each_k = [one for one in plain if one == next(o for o in plain if o.k == one.k)]
        return best_of_each_k[:LATTICES_TRAINED] + [one for one in ranked if one.refine][: self.fits_heads]

    def _least(self, precisions: Sequence[str]) -> Candidate:
        """For when nothing else has been seen to fit."""
        smallest = (Candidate(precision, scale=scale) for scale in SCALES for precision in precisions)
        possible = [one for one in smallest if not math.isinf(self.costs.work(one))][: len(precisions)]
        for candidate in possible:
            self._try_out(candidate)
        least = min(filter(self.costs.is_timed, [*possible, *self._tried]), key=self.costs.ms)
        if not self.fits(least):
            raise InputError(
                f"Nothing fits in {self.budget_ms:g} ms. The least that can be had here is "
                f"{math.ceil(10 * self.costs.ms(least)) / 10} ms, with {least.name} in "
                f"{self.arithmetics[least.precision]}. "
                "Allow more time, or give a smaller --size or backbone."
            )
        return least

    def _fitting(self) -> list[Candidate]:
        return [one for one in self.statistics if one not in self._dropped and self.fits(one)]

    def _best(self, candidates: Sequence[Candidate]) -> Candidate:
        return choose(self.scorer, {one: self.statistics[one] for one in candidates}, self.costs.ms)

    def _is_proved(self, candidate: Candidate) -> bool:
        if PRECISIONS[candidate.precision].quantized:
            return candidate in self._tried
        return self.costs.is_timed(candidate)

    def _score(self, candidate: Candidate) -> None:
        if candidate not in self.statistics:
            self.statistics[candidate] = self.laboratory.score(
                candidate, self._trained_as.get(candidate, candidate)
            )

    def _try_out(self, candidate: Candidate) -> None:
        if candidate in self._tried | self._dropped:
            return
        try:
            trial = self.laboratory.try_out(candidate, self._trained_as.get(candidate, candidate))
        except (CheckFailed, InputError) as error:
            if candidate == self.costs.baseline:
                raise
            self._dropped.add(candidate)
            self.statistics.pop(candidate, None)
            self.left_out[f"{candidate.name} in {candidate.precision}"] = str(error)
            return
        self._tried.add(candidate)
        self.costs.record(candidate, trial.ratio, trial.baseline_ms)
        self.arithmetics[candidate.precision] = trial.arithmetic
        if trial.statistics:
            self.statistics[candidate] = np.array(trial.statistics)
        self._score(candidate)
