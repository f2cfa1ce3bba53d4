"""Results as pictures: uint8 H x W x 3 RGB arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.classes import Chosen, label_palette

from .legend import Entry, draw_legend

# Dark to light, so that the order survives greyscale and colour blindness.
_HEAT_STOPS = ((8, 8, 40), (70, 20, 120), (170, 45, 115), (240, 110, 60), (252, 190, 70), (252, 250, 200))
_HEAT = np.column_stack(
    [np.interp(np.arange(256), np.linspace(0, 255, 6), channel) for channel in np.transpose(_HEAT_STOPS)]
).astype(np.uint8)
_SAMPLED_PIXELS = 8192


def class_areas(labels: np.ndarray) -> np.ndarray:
    """Pixels per class. In parts, because counting widens each label to eight bytes."""
    classes = int(labels.max()) + 1
    return np.sum(
        [np.bincount(part, minlength=classes) for part in np.array_split(labels.ravel(), 16)], axis=0
    )


def overlay(image: np.ndarray, labels: np.ndarray, chosen: Chosen = ()) -> np.ndarray:
    """Each region tinted and outlined in its class's colour."""
    height, width = image.shape[:2]
    for axis, length in enumerate((height, width)):
        if (held := labels.shape[axis]) != length:
            labels = labels.take((2 * np.arange(length) + 1) * held // (2 * length), axis)
    colours = Image.fromarray(label_palette(max(256, int(labels.max()) + 1), chosen).take(labels, axis=0))
    # Over grey, a class keeps the hue that the legend shows, whatever lies under it.
    picture = Image.blend(Image.fromarray(image).convert("L").convert("RGB"), colours, 0.5)
    picture.paste(colours, mask=Image.fromarray(_borders(labels, max(1, min(height, width) // 500))))
    return np.asarray(picture)


def class_legend(
    classes: Sequence[int], names: Sequence[str], rows: int = 24, chosen: Chosen = ()
) -> np.ndarray:
    palette = label_palette(max(256, max(classes) + 1), chosen)
    # The index identifies a class whose script no font has.
    return draw_legend([(palette[i], f"{i}  {names[i] if i < len(names) else ''}") for i in classes], rows)


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The 2nd and 98th percentiles, so that a few outliers do not take all the colours."""
    sample = _sample(values)
    finite = sample[np.isfinite(sample)]
    low, high = np.percentile(finite, (2, 98)) if finite.size else (0, 1)
    return float(low), float(high)


def heat_colours(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """An H x W map, from dark at the first limit to light at the second."""
    return _HEAT.take(_levels(values, *limits), axis=0)


def depth_colours(depth: np.ndarray, limits: tuple[float, float], inverse: bool) -> np.ndarray:
    """Near is light. `depth` is H x W or 1 x H x W; with `inverse`, larger values are nearer."""
    return heat_colours(depth.reshape(depth.shape[-2:]), limits if inverse else (limits[1], limits[0]))


def depth_legend(metres: tuple[float, float] | None) -> np.ndarray:
    """Name the colours of `depth_colours`: by its limits in metres or, with none, as relative."""
    entries: list[Entry] = [(None, "relative"), (_HEAT[255], "near"), (_HEAT[0], "far")]
    if metres:
        entries = [
            (_HEAT[i], f"{m:.3g} m") for i, m in zip((255, 128, 0), np.linspace(*metres, 3), strict=True)
        ]
    return draw_legend(entries)


@dataclass(frozen=True)
class Pca:
    """Three principal components as red, green and blue. Fit once to colour several maps alike."""

    components: np.ndarray
    limits: tuple[tuple[float, float], ...]

    @classmethod
    def fit(cls, dense: np.ndarray, like: "Pca | None" = None) -> "Pca":
        """With `like`, the components are turned to give colours as near to that one's as they can."""
        sample = np.nan_to_num(_sample(dense)).astype(np.float64)
        centred = sample - sample.mean(axis=1, keepdims=True)
        strongest = np.linalg.eigh(centred @ centred.T)[1].T[::-1]
        components = strongest[np.arange(3) % len(strongest)]
        # An eigenvector's sign is arbitrary; fixing it keeps the colours the same from run to run.
        components *= np.sign(components[np.arange(3), np.abs(components).argmax(axis=1)])[:, None]
        if like is not None:
            left, _, right = np.linalg.svd(like.components @ components.T)
            components = left @ right @ components
        limits = tuple(value_range(values[None]) for values in components @ sample)
        return cls(components.astype(np.float32), limits)

    def colours(self, dense: np.ndarray) -> np.ndarray:
        planes = np.tensordot(self.components, dense, axes=1)
        return np.stack([_levels(p, *limits) for p, limits in zip(planes, self.limits, strict=True)], axis=-1)


def resized(picture: np.ndarray, size: Size) -> np.ndarray:
    if picture.shape[:2] == size:
        return picture
    return np.asarray(Image.fromarray(picture).resize((size[1], size[0]), Image.Resampling.BILINEAR))


def _borders(labels: np.ndarray, reach: int) -> np.ndarray:
    borders = np.zeros(labels.shape, bool)
    for values, marks in ((labels, borders), (labels.T, borders.T)):
        differs = values[reach:] != values[:-reach]
        marks[reach:] |= differs
        marks[:-reach] |= differs
    return borders


def _sample(maps: np.ndarray) -> np.ndarray:
    """[..., n] pixels of [..., H, W] maps. Not a grid, which could fall in step with the patches."""
    height, width = maps.shape[-2:]
    count = min(height * width, _SAMPLED_PIXELS)
    chosen = np.sort(np.random.default_rng(0).choice(height * width, count, replace=False))
    return maps[..., chosen // width, chosen % width]


def _levels(values: np.ndarray, first: float, last: float) -> np.ndarray:
    scaled = (values - first) * (255 / (last - first) if last != first else 0)
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)
