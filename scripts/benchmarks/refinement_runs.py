"""What scripts/benchmark accuracy-refinement exports and scores on CamVid's test images."""

from pathlib import Path
from typing import NamedTuple

from phasebake.runtime.bundle.manifest import method_name

SMALL, BASE, REGISTERS = (f"facebook/dinov2-{name}" for name in ("small", "base", "with-registers-small"))
TITLES = {SMALL: "DINOv2-S", BASE: "DINOv2-B", REGISTERS: "DINOv2-S with registers"}


class Run(NamedTuple):
    backbone: str = SMALL
    k: int = 1
    scale: float = 1.0
    refine: float | None = None
    own_head: bool = False
    """The head is fitted with the run's --refine and --scale."""
    lattice: bool = False

    @property
    def label(self) -> str:
        extra = ", own head" * self.own_head + ", lattice" * self.lattice
        return method_name(self.k, self.scale, self.refine) + extra

    @property
    def name(self) -> str:
        return "-".join([Path(self.backbone).name, *self.label.replace(",", "").replace("=", "").split()])

    @property
    def flags(self) -> list[object]:
        return [*["--refine", self.refine] * bool(self.refine), *["--scale", self.scale] * (self.scale != 1)]


def _usual(backbone: str) -> list[Run]:
    return [Run(backbone), Run(backbone, 4), Run(backbone, refine=0.5), Run(backbone, refine=1)]


RUNS = [
    *_usual(SMALL),
    Run(k=2),
    Run(refine=2),
    Run(refine=1, own_head=True),
    Run(scale=0.7, refine=1.3),
    *(Run(scale=scale) for scale in (1.2, 1.4)),
    Run(k=2, lattice=True),
    *_usual(REGISTERS),
    *_usual(BASE),
]
