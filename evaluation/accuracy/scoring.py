"""The one scorer of each task: from a model's maps to each item's statistics, and from those to scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from phasebake.data.class_table import MAX_CLASSES
from phasebake.data.datasets import DepthData, LabelledImages, SegmentationData
from phasebake.data.homography import ImagePair
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Depth
from phasebake.runtime.errors import CheckFailed
from phasebake.runtime.geometry.framing import Framing
from phasebake.runtime.geometry.resampling import Axis, argmax_labels, resample, resample_labels
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.result import Result

from .. import metrics
from .keys import key_of
from .report import LOWER_IS_BETTER


class Scorer(ABC):
    """Statistics are an array with a row for each item."""

    unit = "images"
    headline: str
    count: int
    layout: str
    images: Sequence[Path]
    key: str
    """Changes when a file or a setting does."""
    void_share: float | None = None
    classes_present: tuple[int, ...] | None = None

    @abstractmethod
    def statistics(self, predictor: Predictor, indices: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """Of those items, or else of all."""

    @abstractmethod
    def summary(self, total: np.ndarray) -> dict[str, float]: ...

    def scores(self, statistics: np.ndarray) -> dict[str, float | None]:
        return {name: None if np.isnan(v) else v for name, v in self.summary(statistics.sum(axis=0)).items()}

    def score(self, statistics: np.ndarray) -> float:
        """The headline one."""
        return float(self.summary(statistics.sum(axis=0))[self.headline])

    def merit(self, statistics: np.ndarray) -> float:
        """Larger is better."""
        return (-1 if self.headline in LOWER_IS_BETTER else 1) * self.score(statistics)

    def changes(self, statistics: np.ndarray, against: np.ndarray | None) -> dict[str, metrics.Difference]:
        return {} if against is None else metrics.paired_changes(self.summary, statistics, against)

    def breakdown(self, statistics: np.ndarray) -> dict[str, float]:
        """The headline score of each class or sequence."""
        return {}

    def output(self, held: tuple[str, ...]) -> str:
        """Which of a graph's outputs is scored."""
        return "dense"


class PixelScorer(Scorer):
    def __init__(self, data: LabelledImages, *settings: object) -> None:
        self.data, self.count, self.layout = data, len(data), data.layout
        self.images, self.void_share = [pair.image for pair in data.pairs], data.void_share
        files = (path for pair in data.pairs for path in pair)
        self.key = key_of_files(files, data.settings, data.bit_depth, data.grey, *settings)

    def statistics(self, predictor: Predictor, indices: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        name, batch = self.output(predictor.outputs), predictor.selection.session.graph.batch
        wanted = range(self.count) if indices is None else indices
        for first in range(0, len(wanted), batch):
            examples = {index: self.data[index] for index in wanted[first : first + batch]}
            results = predictor.batch([example.image for example in examples.values()], [name])
            for (index, example), result in zip(examples.items(), results, strict=True):
                yield self.measure(finite(result.outputs[name], self.images[index]), example.target)

    def measure_model(self, map_of: Callable[[np.ndarray], np.ndarray], size: Size, index: int) -> np.ndarray:
        """One image's row for a model that is not exported yet, framed as its graph of `size` would be."""
        image, truth = self.data[index]
        framing, name = Framing(truth.shape, size, 1), self.output(("dense", "labels"))
        found = map_of(framing.apply(image))
        maps = {"labels" if found.ndim == 2 else "dense": found}
        if name not in maps:
            maps["labels"] = argmax_labels(found, len(found))
        return self.measure(framing.restore(maps, [name])[name], truth)

    @abstractmethod
    def measure(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray: ...


class SegmentationScorer(PixelScorer):
    headline = "miou"

    def __init__(self, data: SegmentationData, classes: int) -> None:
        super().__init__(data, classes)
        self.classes, self.names, self.void_classes = classes, data.class_names, data.void_classes
        self.classes_present = tuple(data.present_classes)

    def output(self, held: tuple[str, ...]) -> str:
        return "labels" if "labels" in held else "dense"

    def measure(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        logits = None if predicted.ndim == 2 else predicted
        labels = predicted if logits is None else argmax_labels(logits, len(logits))
        if labels.shape != truth.shape:
            labels = resample_labels(labels, logits, *_axes(labels.shape, truth.shape))
        statistics = metrics.segmentation_statistics(labels, truth, self.classes)
        statistics[..., self.void_classes] = 0  # predicting one is an error, but it has no IoU of its own
        return statistics

    def summary(self, total: np.ndarray) -> dict[str, float]:
        return metrics.segmentation_scores(total)

    def breakdown(self, statistics: np.ndarray) -> dict[str, float]:
        ious = metrics.class_ious(statistics.sum(axis=0))
        # The index keeps classes of one name apart.
        return {
            f"{index} {self.names[index]}" if self.names else str(index): float(ious[index])
            for index in np.flatnonzero(~np.isnan(ious))
        }


class DepthScorer(PixelScorer):
    headline = "rmse"

    def __init__(self, data: DepthData, depth: Depth) -> None:
        super().__init__(data, depth)
        self.depth = depth

    def measure(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        depth = resample(predicted[0], *_axes(predicted.shape[1:], truth.shape))
        if self.depth.unit == "relative":
            depth = metrics.to_metres(depth, truth, self.depth.inverse)
        return metrics.depth_statistics(depth, truth)

    def summary(self, total: np.ndarray) -> dict[str, float]:
        return metrics.depth_scores(total)


class MatchingScorer(Scorer):
    unit = "image pairs"
    headline = "match_5px"
    layout = "sequences"

    def __init__(self, pairs: list[ImagePair]) -> None:
        self.pairs, self.count = pairs, len(pairs)
        files = [path for pair in pairs for path in (pair.first, pair.second)]
        self.images = list(dict.fromkeys(files))
        self.key = key_of_files(files, [pair.homography for pair in pairs])

    def statistics(self, predictor: Predictor, indices: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        @lru_cache(maxsize=2)  # a sequence's first image is in each of its pairs
        def describe(path: Path) -> Result:
            result = predictor(path, ["dense"])
            finite(result.dense, path)
            return result

        for pair in self.pairs if indices is None else (self.pairs[index] for index in indices):
            yield metrics.matching_statistics(describe(pair.first), describe(pair.second), pair.homography)

    def summary(self, total: np.ndarray) -> dict[str, float]:
        return metrics.matching_scores(total)

    def breakdown(self, statistics: np.ndarray) -> dict[str, float]:
        sequences = np.array([pair.sequence for pair in self.pairs])
        scores = {str(name): self.score(statistics[sequences == name]) for name in dict.fromkeys(sequences)}
        return {name: score for name, score in scores.items() if not np.isnan(score)}


def scorer_of(data: LabelledImages, classes: int | None, depth: Depth | None) -> PixelScorer:
    """`classes` and `depth` are the model's, where it tells them."""
    if isinstance(data, DepthData):
        return DepthScorer(data, depth or Depth(unit="relative"))
    assert isinstance(data, SegmentationData)
    return SegmentationScorer(data, classes or MAX_CLASSES)


def _axes(held: Size, wanted: Size) -> tuple[Axis, Axis]:
    """From a map at an output stride to every pixel."""
    rows, columns = (Axis.at((np.arange(n) + 0.5) * m / n, m) for m, n in zip(held, wanted, strict=True))
    return rows, columns


def finite(values: np.ndarray, image: Path) -> np.ndarray:
    if not np.isfinite(values).all():
        raise CheckFailed(f"The graph gives NaN or infinity on {image}. Export with it among --images.")
    return values


def key_of_files(files: Iterable[Path], *settings: object) -> str:
    return key_of(settings, [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
