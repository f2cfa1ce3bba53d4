"""The picture that `diagnose` writes."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...runtime.media import drawing
from ..figures import save_figure
from .diagnosis import Diagnosis

_DISAGREEMENT_TITLES = {
    "segmentation": "Share of phases with another label",
    "depth": "Range of the phases' depths / their mean",
}


def plot_diagnosis(diagnosis: Diagnosis, path: Path) -> None:
    height, width = diagnosis.image.shape[:2]
    figure = Figure(figsize=(15, 2 * min(7, max(1.5, 4.8 * height / width)) + 1.6), layout="constrained")
    top, bottom = figure.subplots(2, 3)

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
        figure.colorbar(drawn, ax=panel, location="bottom", shrink=0.7, aspect=35, pad=0.02)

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
        changed = diagnosis.single.argmax(axis=0) != diagnosis.mean.argmax(axis=0)
        mask = drawing.resized(changed.astype(np.uint8) * 255, (height, width))[..., None] > 127
        marked = np.where(mask, np.array([255, 220, 0], np.uint8), diagnosis.image // 2)
        show(bottom[2], f"Labels that K={k} changes: {changed.mean():.1%}", marked)
    else:
        change = np.linalg.norm(diagnosis.mean - diagnosis.single, axis=0)
        show(bottom[2], f"Distance from K=1 to K={k}", change)
    save_figure(figure, path)


def _results(diagnosis: Diagnosis) -> list[np.ndarray]:
    """K=1 and K, in the same colours."""
    model, both = diagnosis.model, (diagnosis.single, diagnosis.mean)
    if model.task == "segmentation":
        image = drawing.resized(diagnosis.image, diagnosis.variance.shape)
        return [
            drawing.overlay(image, dense.argmax(axis=0), model.class_names, legend=dense is diagnosis.single)
            for dense in both
        ]
    if model.task == "depth":
        limits, inverse = drawing.value_range(diagnosis.mean), bool(model.depth and model.depth.inverse)
        return [drawing.depth_colours(dense, limits, inverse) for dense in both]
    components = drawing.Pca.fit(diagnosis.mean)
    return [components.colours(dense) for dense in both]
