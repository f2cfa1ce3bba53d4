"""The search's decisions, in a made-up laboratory whose times and errors are known."""

import math
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasebake.evaluation import metrics
from phasebake.evaluation.accuracy.scoring import Scorer
from phasebake.runtime.errors import CheckFailed, InputError, PhasebakeError
from phasebake.training.tuning.candidates import ExportCandidate
from phasebake.training.tuning.choice import choose
from phasebake.training.tuning.costs import Costs, work_of
from phasebake.training.tuning.delivery import deliver
from phasebake.training.tuning.search import Search
from phasebake.training.tuning.timings import GraphTime, Pace

PLAIN = ExportCandidate(precision="fp32")


class Rmse(Scorer):
    headline, summary, statistics = "rmse", staticmethod(metrics.depth_scores), None


SCORER = Rmse()


@cache
def work(candidate):
    return work_of(candidate.variant((360, 480), 14), 384)


def passes(candidate):
    return work(candidate) / work(PLAIN)


def errors(values):
    return np.array([[value, 0, 0, 1] for value in values], float)


@dataclass
class Laboratory:
    ms: object = lambda one: 100 * passes(one)
    error: object = lambda one: 1 / passes(one) - 0.01 * one.has_lattice
    rounding: float = 0.0
    refused: object = lambda one: False
    failure: type = CheckFailed
    load: object = lambda timing, ms: ms
    overrun: object = lambda finished: 1
    """A bundle's time over its graph's, given all that have been finished. None if its build fails."""
    pace: Pace = field(default_factory=Pace)
    exported: list = field(default_factory=list)
    finished: list = field(default_factory=list)
    trained: set = field(default_factory=set)

    def score(self, candidate, trained_as):
        self.trained |= {trained_as} if candidate.has_lattice else set()
        return errors([1 + self.error(candidate)] * 4)

    def try_out(self, candidate, trained_as):
        self.exported.append(candidate)
        if self.refused(candidate):
            raise self.failure("it was refused")
        return self.time(candidate, 1)

    def finish(self, candidate):
        self.finished.append(candidate)
        if not (overrun := self.overrun(self.finished)):
            raise self.failure("it was refused")
        return self.time(candidate, overrun)

    def time(self, candidate, overrun):
        def measure():
            timing = len(self.pace.seen_ms)
            self.last_ms, plain = (
                self.load(timing, ms) for ms in (overrun * self.ms(candidate), self.ms(PLAIN))
            )
            rounded = errors([1 + self.error(candidate) + self.rounding] * 4).tolist()
            return GraphTime(
                ms=self.last_ms,
                baseline_ms=plain,
                ratio=self.last_ms / plain,
                arithmetic=candidate.precision,
                statistics=rounded if candidate.precision == "int8" else None,
            )

        return self.pace.time(measure)

    def search(self, budget, *precisions, trains_lattices=True):
        search, chosen = deliver(
            lambda: Search(self, SCORER, Costs(PLAIN, work, self.pace), budget, precisions, trains_lattices)
        )
        assert chosen == self.finished[-1] and search.costs.ms(chosen) <= budget
        return chosen, search


CLOCKS = {
    "in proportion": lambda one: 100 * passes(one),
    "mostly fixed, as on a GPU": lambda one: 70 + 30 * passes(one),
    "steep": lambda one: 100 * passes(one) ** 1.3,
    "slow phases": lambda one: 100 * passes(one) + 40 * (one.k > 1),
    "slow lattices": lambda one: 100 * passes(one) * (1.2 if one.has_lattice else 1),
}


@pytest.mark.parametrize("budget", [85, 150, 400])
@pytest.mark.parametrize("clock", CLOCKS)
def test_the_choice_was_timed_and_uses_the_budget_with_few_exports(clock, budget):
    laboratory = Laboratory(CLOCKS[clock])
    chosen, search = laboratory.search(budget)
    assert search.costs.is_timed(chosen)
    assert 0.8 * budget <= laboratory.ms(chosen) <= budget
    assert len(laboratory.exported) <= 8 and len(laboratory.trained) <= 2


@pytest.mark.parametrize("k", [1, 2, 4])
@pytest.mark.parametrize("lattices", [True, False])
def test_the_k_that_suits_the_data_wins_and_only_a_linear_head_gets_lattices(k, lattices):
    laboratory = Laboratory(error=lambda one: 1 / passes(one) - 0.3 * (one.k == k) - 0.1 * one.has_lattice)
    chosen, _ = laboratory.search(200, trains_lattices=lattices)
    assert (chosen.k, chosen.has_lattice, bool(laboratory.trained)) == (k, lattices, lattices)


def test_time_that_buys_nothing_is_not_spent():
    assert Laboratory(error=lambda one: 0).search(1000)[0] == PLAIN


@pytest.mark.parametrize(
    ("speed", "rounding", "refused", "winner"),
    [(0.5, 0.01, False, "int8"), (0.5, 2, False, "fp32"), (0.97, 0, False, "fp32"), (0.5, 0, True, "fp32")],
)
def test_int8_must_be_faster_and_is_judged_on_its_own_graph(speed, rounding, refused, winner):
    laboratory = Laboratory(
        ms=lambda one: 100 * passes(one) * (speed if one.precision == "int8" else 1),
        rounding=rounding,
        refused=lambda one: refused and one.precision == "int8",
    )
    chosen, search = laboratory.search(150, "int8")
    assert chosen.precision == winner and chosen in laboratory.exported
    assert laboratory.ms(chosen) > 120
    assert bool(search.left_out) == (refused or speed > 0.9)


def test_an_impossible_budget_is_told_the_least_which_then_fits():
    laboratory = Laboratory(CLOCKS["mostly fixed, as on a GPU"])
    least = laboratory.ms(replace(PLAIN, scale=0.25))
    with pytest.raises(InputError, match=rf"least that can be had here is {math.ceil(10 * least) / 10} ms"):
        laboratory.search(50)
    assert laboratory.search(math.ceil(10 * least) / 10)[0].scale == 0.25


@pytest.fixture(scope="module")
def when_quiet():
    """The choice for 150 ms, and the count of timings that it takes."""
    laboratory = Laboratory()
    return laboratory.search(150)[0], len(laboratory.pace.seen_ms)


@pytest.mark.parametrize("slowed", [lambda ms: 3 * ms, lambda ms: ms + 200], ids=["times", "plus"])
@pytest.mark.parametrize(
    "spell", [range(1), range(2), range(1, 4), range(2, 7), range(3, 5), range(1, 99, 2)], ids=str
)
def test_a_passing_load_is_told_of_and_leaves_the_choice_as_it_was(spell, slowed, when_quiet, caplog):
    laboratory = Laboratory(load=lambda timing, ms: slowed(ms) if timing in spell else ms)
    chosen, search = laboratory.search(150)
    assert (chosen, search.costs.ms(chosen)) == (when_quiet[0], laboratory.ms(chosen))
    assert search.spread_changes(chosen) and len(laboratory.pace.seen_ms) > when_quiet[1]
    assert "from 100 to 300 ms. That changes what fits, so it was timed again" in caplog.text


@pytest.mark.parametrize("first", [1, 2, 3])
def test_a_load_that_stays_gets_the_best_that_fits_under_it(first):
    laboratory = Laboratory(load=lambda timing, ms: 3 * ms if timing >= first else ms)
    chosen, search = laboratory.search(150)
    assert 120 < 3 * laboratory.ms(chosen) == search.costs.ms(chosen)


@pytest.mark.parametrize(("budget", "swing"), [(150, 1.1), (1000, 3)])
def test_noise_or_a_spread_that_leaves_the_choice_alone_is_no_warning(budget, swing, caplog):
    laboratory = Laboratory(error=lambda one: 0, load=lambda timing, ms: swing * ms if timing == 1 else ms)
    assert laboratory.search(budget)[0] == PLAIN
    assert max(laboratory.pace.seen_ms) == swing * 100 and "WARNING" not in caplog.text


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.lists(st.sampled_from([1, 1.1, 1.5, 3]), min_size=2, max_size=12))
def test_under_any_load_the_reported_latency_is_the_bundles_last_timing(factors):
    laboratory = Laboratory(load=lambda timing, ms: factors[timing % len(factors)] * ms)
    chosen, search = laboratory.search(150)
    assert search.costs.ms(chosen) == laboratory.last_ms


@pytest.mark.parametrize(
    ("overrun", "least_ms"),
    [(lambda done: 4 if len(done) == 1 else 1, 130), (lambda _: 1.06, 130), (lambda _: 4, 100)],
    ids=["the first", "all a little", "all by far"],
)
def test_a_bundle_over_the_budget_gives_way_to_one_that_fits(overrun, least_ms):
    laboratory = Laboratory(overrun=overrun)
    chosen, search = laboratory.search(150)
    assert not search.fits(laboratory.finished[0])
    assert least_ms < search.costs.ms(chosen) == laboratory.last_ms


@pytest.mark.parametrize(("overrun", "message"), [(100, "Nothing fits in 150 ms"), (None, "it was refused")])
def test_with_no_bundle_within_the_budget_the_search_fails(overrun, message):
    with pytest.raises(PhasebakeError, match=message):
        Laboratory(overrun=lambda _: overrun).search(150)


@pytest.mark.parametrize(
    "failing",
    [
        {"refused": lambda one: one.k == 1 and one.scale == 1.15},
        {"refused": lambda one: one.has_lattice},
        {"overrun": lambda done: len(done) > 1},
    ],
    ids=["a probe", "a finalist", "the bundle"],
)
def test_a_failed_build_is_left_out_and_the_search_goes_on(failing):
    laboratory = Laboratory(failure=PhasebakeError, **failing)
    chosen, search = laboratory.search(150)
    assert set(search.left_out.values()) == {"it was refused"}
    assert f"{chosen.name} in fp32" not in search.left_out and laboratory.ms(chosen) > 120


@pytest.mark.parametrize(
    ("fast_errors", "fast_ms", "winner"),
    [([1.3, 0.7, 1.2, 0.9], 50, 1), ([1.03, 1.02, 1.03, 1.02], 50, 4), ([1.3, 0.7, 1.2, 0.9], 97, 4)],
)
def test_level_within_the_noise_takes_the_clearly_faster(fast_errors, fast_ms, winner):
    scored = {replace(PLAIN, k=4): errors([1] * 4), PLAIN: errors(fast_errors)}
    assert choose(SCORER, scored, lambda one: fast_ms if one == PLAIN else 100).k == winner
