"""The settings that `tune` chooses among, and those of them that are worth scoring for a budget."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from phasebake.evaluation.accuracy.methods import Method
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.runtime.base.sizes import Size

LATTICE = "lattice"
# Past K=4 the time doubles for hardly any gain.
KS = (1, 2, 4)
SCALES = tuple(step / 20 for step in range(5, 41))
# Below this a pass skips pixels, which more phases do not make up for.
LEAST_SAMPLED_SCALE = 0.5


@dataclass(frozen=True, kw_only=True)
class ExportCandidate(Method):
    precision: str

    @property
    def has_lattice(self) -> bool:
        return self.fusion == LATTICE

    @property
    def name(self) -> str:
        return self.graph_name + ", lattice" * self.has_lattice

    def with_lattice(self) -> "ExportCandidate":
        return replace(self, fusion=LATTICE)

    def variant(self, size: Size, patch: int) -> Variant:
        return Variant(phase_set(self.k, patch), size, patch, scale=self.scale)


Fits = Callable[[ExportCandidate], bool]


def filled(like: ExportCandidate, fits: Fits) -> ExportCandidate | None:
    """With the largest scale that fits."""
    scales = (scale for scale in reversed(SCALES) if like.k == 1 or scale >= LEAST_SAMPLED_SCALE)
    return next(filter(fits, (replace(like, scale=scale) for scale in scales)), None)


def worth_scoring(precision: str, fits: Fits) -> Iterator[ExportCandidate]:
    """Each K at all the time there is, and on the image as it is, in case that is as good."""
    usual = [ExportCandidate(k, precision=precision) for k in KS]
    yield from filter(None, (filled(one, fits) for one in usual))
    yield from filter(fits, usual)
