"""Search until a finished bundle keeps to the budget by its own timing, at a pace that has held."""

import logging
import math
from collections.abc import Callable

from phasebake.runtime.errors import InputError, PhasebakeError

from .candidates import ExportCandidate
from .search import Search

logger = logging.getLogger("phasebake")

MOST_SEARCHES = 4
MOST_BUNDLES = 6


def deliver(new_search: Callable[[], Search]) -> tuple[Search, ExportCandidate]:
    """The candidate is the last that the laboratory finished. Searches share their scores and weights."""
    searches = 0
    while True:
        search, searches = new_search(), searches + 1
        if chosen := _finish_one(search, is_last=searches == MOST_SEARCHES):
            break
        logger.info("%s Timing again.", _spread(search))
    if search.spread_changes(chosen):
        slowest_ms = search.costs.ratio(chosen) * max(search.costs.pace.seen_ms)
        logger.warning(
            "%s That changes what fits, so it was timed again. The choice is for a plain model of %.4g ms, "
            "and at the slowest the bundle would take %.4g ms.",
            *(_spread(search), search.costs.pace.ms, slowest_ms),
        )
    return search, chosen


def _finish_one(search: Search, is_last: bool) -> ExportCandidate | None:
    """None if the pace has moved under it."""

    def is_outdated() -> bool:
        return not is_last and not search.costs.at_one_pace and search.spread_changes_what_fits

    pace = search.costs.pace
    search.start()
    for _ in range(MOST_BUNDLES):
        search.probe()
        if is_outdated():
            return None
        chosen = search.choose()
        if is_outdated():
            return None
        if search.costs.timed_ms(chosen) > search.budget_ms:
            raise _nothing_fits(search, chosen)
        is_kept = search.finish(chosen)
        # A bundle that fits even in a slow spell needs no other search.
        if is_outdated() and not (is_kept and pace.seen_ms[-1] > pace.ms):
            return None
        if is_kept:
            return chosen
    raise PhasebakeError(
        f"{MOST_BUNDLES} bundles in a row failed, or took over {search.budget_ms:g} ms. {_causes(search)}"
    )


def _nothing_fits(search: Search, least: ExportCandidate) -> InputError:
    return InputError(
        f"Nothing fits in {search.budget_ms:g} ms. The least that can be had here is "
        f"{math.ceil(10 * search.costs.timed_ms(least)) / 10} ms, with {least.name} in "
        f"{search.arithmetics[least.precision]}. "
        f"Allow more time, or give a smaller --size or backbone. {_causes(search)}".rstrip()
    )


def _causes(search: Search) -> str:
    return _spread(search) * search.costs.pace.has_moved + search.failures


def _spread(search: Search) -> str:
    seen = search.costs.pace.seen_ms
    return f"This machine is unsteady: the plain model took from {min(seen):.4g} to {max(seen):.4g} ms."
