"""The picture that `diagnose` writes."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from phasebake.predict.pictures import drawing
from phasebake.runtime.geometry.resampling import argmax_labels

from .diagnosis import Diagnosis

_YELLOW = np.array([255, 220, 0], np.uint8)
_LEGEND_COLUMNS, _LEGEND_ROW_INCHES = 6, 0.22
_DISAGREEMENT_TITLES = {
    "segmentation": "Share of phases with another label",
    "depth": "Range of the phases' depths / their mean",
}


def draw_diagnosis(diagnosis: Diagnosis) -> Figure:
    height, width = diagnosis.image.shape[:2]
    rows = 3 if diagnosis.refined else 2
    figure = Figure(figsize=(15, rows * min(7, max(1.5, 4.8 * height / width)) + 1.6), layout="constrained")
    scenes = _above_legend(figure, diagnosis) if diagnosis.model.task == "segmentation" else figure
    top, bottom, *last = scenes.subplots(rows, 3)

    def show(panel: Axes, title: str, content: np.ndarray) -> None:
        panel.set_title(title)
        panel.set_axis_off()
        panel.set_anchor("N")
        if content.ndim == 3:
            panel.imshow(content)
            return
        # A few extreme pixels would leave the rest black.
        ceiling = float(np.percentile(content, 99.5)) or float(content.max()) or 1.0
        drawn = panel.imshow(content, cmap="inferno", vmin=0, vmax=ceiling)
        # An inset takes no room from its panel, which so stays as large as the others.
        figure.colorbar(drawn, cax=panel.inset_axes((0.15, -0.06, 0.7, 0.03)), orientation="horizontal")

    k, task = diagnosis.k, diagnosis.model.task
    single, mean = _results(diagnosis)
    show(top[0], "Image", diagnosis.image)
    show(top[1], "K=1", single)
    show(top[2], f"K={k}", mean)
    show(bottom[0], f"Phase variance, K={k}", diagnosis.variance)
    show(
        bottom[1],
        _DISAGREEMENT_TITLES.get(task, "Phases' deviation / the mean's length"),
        diagnosis.disagreement,
    )
    if task == "segmentation":
        show(bottom[2], *_changed_labels(diagnosis, diagnosis.mean, f"K={k}"))
    else:
        change = np.linalg.norm(diagnosis.mean - diagnosis.single, axis=0)
        show(bottom[2], f"Distance from K=1 to K={k}", change)
    if refined := diagnosis.refined:
        image = drawing.resized(diagnosis.image, refined.weights.shape)
        strength = np.nan_to_num(0.25 + 0.45 * refined.weights)[..., None]
        marked = (1 - strength) * image + strength * _YELLOW
        show(
            last[0][0],
            f"The {refined.tokens} zoomed tokens, stronger with their weight",
            marked.astype(np.uint8),
        )
        colours = diagnosis.model.class_colours
        show(last[0][1], refined.name, drawing.overlay(image, _labels(refined.dense), colours))
        show(last[0][2], *_changed_labels(diagnosis, refined.dense, "refinement"))
    return figure


def _labels(dense: np.ndarray) -> np.ndarray:
    return argmax_labels(dense, len(dense))


def _above_legend(figure: Figure, diagnosis: Diagnosis) -> SubFigure:
    """Lengthen the figure by a legend of the classes in any panel, and give the rest of it."""
    results = [diagnosis.single, diagnosis.mean, *([diagnosis.refined.dense] if diagnosis.refined else [])]
    classes = np.unique([_labels(dense) for dense in results]).tolist()
    rows = math.ceil(len(classes) / _LEGEND_COLUMNS)
    heights = figure.get_figheight(), _LEGEND_ROW_INCHES * rows + 0.15
    figure.set_figheight(sum(heights))
    scenes, below = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    panel = below.subplots()
    panel.set_axis_off()
    model = diagnosis.model
    panel.imshow(drawing.class_legend(classes, model.class_names or (), rows, model.class_colours))
    return scenes


def _changed_labels(diagnosis: Diagnosis, dense: np.ndarray, by: str) -> tuple[str, np.ndarray]:
    changed = _labels(diagnosis.single) != _labels(dense)
    size = (diagnosis.image.shape[0], diagnosis.image.shape[1])
    mask = drawing.resized(changed.astype(np.uint8) * 255, size)[..., None] > 127
    return f"Labels that {by} changes: {changed.mean():.1%}", np.where(mask, _YELLOW, diagnosis.image // 2)


def _results(diagnosis: Diagnosis) -> list[np.ndarray]:
    """K=1 and K, in the same colours."""
    model, both = diagnosis.model, (diagnosis.single, diagnosis.mean)
    if model.task == "segmentation":
        image = drawing.resized(diagnosis.image, diagnosis.variance.shape)
        return [drawing.overlay(image, _labels(dense), model.class_colours) for dense in both]
    if model.task == "depth":
        limits, inverse = drawing.value_range(diagnosis.mean), bool(model.depth and model.depth.inverse)
        return [drawing.depth_colours(dense, limits, inverse) for dense in both]
    components = drawing.Pca.fit(diagnosis.mean)
    return [components.colours(dense) for dense in both]
