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


# Scored on held-out training images, to choose lattice's defaults.
HOLD_OUT = 0.2
CHOICES = [
    Run(
        "camvid",
        "lattice",
        k,
        {"kernel": side, "train_head": head, "class_balance": balance, "learning_rate": rate},
    )
    for k, sides, head, balance, rate in (
        (2, (1, 3, 5, 7, 9, 11), False, 0, 0.001),
        (4, (5, 7), False, 0, 0.001),
        (2, (5, 7), True, 0, 0.001),
        (4, (5,), True, 0, 0.001),
        (4, (5,), True, 0.3, 0.001),
        (4, (5,), True, 0.3, 0.003),
    )
    for side in sides
]
# Scored on the test images. The uniform rows use the bundles of scripts/accuracy.
RUNS = [
    Run("camvid", "uniform", 1),
    Run("camvid", "uniform", 2),
    Run("camvid", "uniform", 4),
    Run("camvid", "lattice", 1),
    Run("camvid", "lattice", 2, seeds=3),
    Run("camvid", "lattice", 4, seeds=3),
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
