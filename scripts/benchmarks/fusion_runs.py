"""What scripts/benchmark accuracy-fusion measures."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class DataSet(NamedTuple):
    title: str
    labels: str
    size: str
    score: str
    options: dict[str, Any]


DATA_SETS = {
    "camvid": DataSet("CamVid", "labels", "360x480", "miou", {"ignore_index": 11}),
    "nyu": DataSet("NYU Depth v2", "depth", "300x400", "rmse", {}),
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
    def label(self) -> str:
        flags = (f"--{key.replace('_', '-')} {value}" for key, value in self.options.items())
        return " ".join([self.fusion, *flags])


# The others are compared with uniform K=4, which runs from the bundles of scripts/benchmark accuracy.
RUNS = [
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
    Run("nyu", "uniform", 4),
    Run("nyu", "lattice", 4),
    Run("nyu", "gated-residual", 4),
]
