"""What accuracy-segmentation and accuracy-refinement fit, export and score on the test images."""

from pathlib import Path
from typing import NamedTuple

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import method_name
from phasebake.runtime.bundle.precisions import PRECISIONS

SMALL, BASE, REGISTERS = (f"facebook/dinov2-{name}" for name in ("small", "base", "with-registers-small"))
TITLES = {SMALL: "DINOv2-S", BASE: "DINOv2-B", REGISTERS: "DINOv2-S with registers"}


class DataSet(NamedTuple):
    title: str
    size: Size
    void: int | None = None


DATA_SETS = {"camvid": DataSet("CamVid", (360, 480), 11), "people": DataSet("People", (480, 320))}
DECODER, LINEAR, LAST_BLOCK = "decoder", "linear", "last block"
# `fit`'s options for each.
HEADS = {
    DECODER: [],
    LINEAR: ["--kind", "linear"],
    LAST_BLOCK: ["--kind", "linear", "--layers", 1],
}
# The steps that each trains for, where its default takes too long on a CPU.
PAPER_FUSIONS = {
    "local-variance": None,
    "attention": None,
    "reliability": None,
    "tuned-attention": 30,
    "tuned-spatial": 30,
}
FEW_IMAGES = (4, 8, 16)


class Run(NamedTuple):
    data: str
    head: str
    k: int = 1
    scale: float = 1.0
    refine: float | None = None
    fusion: str | None = None
    precision: str = "fp32"
    backbone: str = SMALL
    images: int | None = None
    """The head trains on only this many."""

    @property
    def method(self) -> str:
        parts = [
            method_name(self.k, self.scale, self.refine),
            self.fusion,
            self.precision.upper() * PRECISIONS[self.precision].quantized,
        ]
        return ", ".join(filter(None, parts))

    @property
    def group(self) -> str:
        """The runs of a group are timed in turn."""
        return f"{self.data}-{Path(self.backbone).name}"

    @property
    def head_name(self) -> str:
        return "-".join([self.group, *self.head.split(), *[f"of{self.images}"] * bool(self.images)])

    @property
    def name(self) -> str:
        return "-".join([self.head_name, *self.method.replace(",", "").replace("=", "").lower().split()])

    @property
    def baseline(self) -> "Run":
        """The paper's method: a linear head on the last block, at K=4."""
        return Run(self.data, LAST_BLOCK, 4, backbone=self.backbone)


def every_method(data: str) -> list[Run]:
    return [
        *(Run(data, DECODER, k) for k in (1, 2, 4)),
        *(Run(data, DECODER, scale=scale) for scale in (0.7, 1.35)),
        Run(data, DECODER, refine=1),
        Run(data, DECODER, precision="int8"),
        *(Run(data, head, k) for head in (LINEAR, LAST_BLOCK) for k in (1, 4)),
        Run(data, LINEAR, scale=1.35),
        Run(data, LINEAR, 2, fusion="lattice"),
        Run(data, LINEAR, refine=1),
        *(Run(data, LAST_BLOCK, 4, fusion=name) for name in PAPER_FUSIONS),
    ]


ON_BASE = [Run("people", head, k, backbone=BASE) for head, k in ((LAST_BLOCK, 4), (DECODER, 1), (DECODER, 2))]
ON_FEW_IMAGES = [
    Run(data, head, images=count)
    for data in DATA_SETS
    for count in FEW_IMAGES
    for head in (DECODER, LINEAR, LAST_BLOCK)
]
REFINED_ON_OTHERS = [
    Run("camvid", LAST_BLOCK, k, refine=refine, backbone=backbone)
    for backbone in (REGISTERS, BASE)
    for k, refine in ((1, None), (4, None), (1, 0.5), (1, 1))
]
