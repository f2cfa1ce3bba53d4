"""What scripts/accuracy-fusion measures."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class DataSet(NamedTuple):
    title: str
    task: str
    labels: str
    size: str
    score: str
    options: dict[str, Any]


DATA_SETS = {
    "camvid": DataSet("CamVid", "segmentation", "labels", "360x480", "miou", {"ignore_index": 11}),
    "nyu": DataSet("NYU Depth v2", "depth", "depth", "300x400", "rmse", {}),
}


@dataclass(frozen=True)
class Run:
    data: str
    fusion: str
    k: int
    options: dict[str, Any] = field(default_factory=dict)
    """Of `fit_fusion`."""
    seeds: int = 1

    @property
    def name(self) -> str:
        options = (f"{key.replace('_', '')}{value:g}" for key, value in self.options.items())
        return "-".join([self.data, self.fusion, f"k{self.k}", *options])

    @property
    def flags(self) -> str:
        flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in self.options.items())
        return flags.replace("--train-head False", "--freeze-head").replace(" True", "")


# Positions among CamVid's training images: a whole video, then half of each of the other two.
# Frames that are held out between their neighbours would flatter whatever overfits.
FOLDS = [[*range(13, 33)], [*range(7), *range(54, 74)], [*range(7, 13), *range(33, 54)]]
# Scored on each fold, with a head and a fusion that were trained on the rest.
CHOICES = [
    Run("camvid", "lattice", 2),
    Run("camvid", "lattice", 4),
    *(Run("camvid", "lattice", 4, {"kernel": side}) for side in (1, 3, 7, 9)),
    Run("camvid", "lattice", 4, {"train_head": False}),
    Run("camvid", "lattice", 4, {"dropout": 0}),
    Run("camvid", "lattice", 4, {"iou_loss": 0}),
    Run("camvid", "lattice", 4, {"class_balance": 0}),
]
# Scored on the test images. The uniform rows use the bundles of scripts/accuracy.
RUNS = [
    Run("camvid", "uniform", 1),
    Run("camvid", "uniform", 2),
    Run("camvid", "uniform", 4),
    Run("camvid", "lattice", 1),
    Run("camvid", "lattice", 2, seeds=3),
    Run("camvid", "lattice", 4, seeds=3),
    Run("camvid", "lattice", 4, {"kernel": 1}),
    Run("camvid", "lattice", 2, {"boundary_loss": 1}),
    Run("camvid", "attention", 4),
    Run("camvid", "tuned-attention", 4, {"steps": 74}),
    Run("camvid", "tuned-spatial", 4, {"steps": 74}),
    Run("camvid", "reliability", 4),
    Run("camvid", "local-variance", 4),
    Run("camvid", "embedding-average", 4),
    Run("nyu", "uniform", 1),
    Run("nyu", "uniform", 4),
    Run("nyu", "lattice", 4),
    Run("nyu", "gated-residual", 4),
]
