"""The settings that `tune` chooses among, and those of them that are worth scoring for a budget."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from phasebake.evaluation.accuracy.methods import Method
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.runtime.base.sizes import Size

LATTICE = "lattice"
# Past K=4 the time doubles for hardly any gain.
KS = (1, 2, 4)
SCALES = tuple(step / 20 for step in range(5, 41))
# Below this the first pass skips pixels, which more phases or a second pass do not make up for.
LEAST_SAMPLED_SCALE = 0.5
SHARES = tuple(step / 20 for step in range(4, 41))
REFINED_SCALES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.4, 1.7, 2.0)
REFINED_SCALES_SCORED = 3
USUAL_SHARES = (0.5, 1.0)


@dataclass(frozen=True, kw_only=True)
class ExportCandidate(Method):
    precision: str
    own_head: bool = False

    @property
    def has_lattice(self) -> bool:
        return self.fusion == LATTICE

    @property
    def trained(self) -> bool:
        return self.has_lattice or self.own_head

    @property
    def name(self) -> str:
        return self.graph_name + (", lattice" if self.has_lattice else ", own head" if self.own_head else "")

    def with_training(self) -> "ExportCandidate":
        """For its own settings: a head if it refines, and else a lattice."""
        return replace(self, own_head=True) if self.refine else replace(self, fusion=LATTICE)

    def variant(self, size: Size, patch: int) -> Variant:
        return Variant(phase_set(self.k, patch), size, patch, scale=self.scale, refine=self.refine)


Fits = Callable[[ExportCandidate], bool]


def filled(like: ExportCandidate, fits: Fits) -> ExportCandidate | None:
    """With the largest share that fits or, if it does not refine, the largest scale."""
    if like.refine:
        return _last((replace(like, refine=share) for share in SHARES), fits)
    scales = (scale for scale in SCALES if like.k == 1 or scale >= LEAST_SAMPLED_SCALE)
    return _last((replace(like, scale=scale) for scale in scales), fits)


def refinements(precision: str, fits: Fits) -> list[ExportCandidate]:
    """The splits of the time between the two passes that come nearest to the usual share."""
    found = (
        filled(ExportCandidate(precision=precision, scale=scale, refine=1), fits) for scale in REFINED_SCALES
    )
    ranked = sorted(filter(None, found), key=lambda one: abs(math.log((one.refine or 1) / USUAL_SHARES[0])))
    return ranked[:REFINED_SCALES_SCORED]


def worth_scoring(precision: str, fits: Fits, refinable: bool) -> Iterator[ExportCandidate]:
    """Each method at all the time there is, and at its usual settings, in case those are as good."""
    usual = [ExportCandidate(k, precision=precision) for k in KS]
    yield from filter(None, (filled(one, fits) for one in usual))
    if refinable:
        yield from refinements(precision, fits)
        usual += [ExportCandidate(precision=precision, refine=share) for share in USUAL_SHARES]
    yield from filter(fits, usual)


def _last(candidates: Iterable[ExportCandidate], fits: Fits) -> ExportCandidate | None:
    return next(filter(fits, reversed(list(candidates))), None)
