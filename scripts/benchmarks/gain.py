"""Draw docs/gain.jpg: the outlines that one photo gives as it is moved, without and with phasebake.

Both sides are DINOv2-S in FP32 with the same head, which `fit` trains at its defaults on this photo at other
positions. So the picture shows steadiness, and not accuracy on new images. The shapes that the head learns
are model-labelled. The photo is scikit-image's `coffee`, by Rachel Michetti, CC0. The model sees it at
240x360, and the shares are of all of it; the panels are darkened, and cropped at the sides.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image, ImageDraw
from skimage import data

from phasebake.cli.output import steps
from phasebake.common.progress import Progress
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.training import fit

ROOT = Path(__file__).resolve().parents[2]
HEIGHT, WIDTH = 240, 360
REACH = 12
# (dx, dy). No two are half a patch apart on an axis, where K=4 would see the same grids again.
SHOWN_MOVES = ((0, 0), (2, 6), (4, 12), (6, 4), (8, 10), (10, 2), (12, 8))
FITTED_MOVES = tuple((dx, dy) for dx in (1, 5, 9) for dy in (3, 7, 11))
TITLES = {1: "DINOv2 alone", 4: "DINOv2 with phasebake"}
PHOTO_BRIGHTNESS = 0.65
LINE_COLOURS = ("#00e5ff", "#ffee00", "#ff4fd8", "#5dff5d", "#ffffff", "#ff9d2e", "#8fa8ff")

TABLE, SAUCER, CUP, COFFEE, SPOON = range(5)
# In the 400x600 original, from back to front: an ellipse's box, or a polygon's corners.
SHAPES = (
    (SAUCER, (76, 68, 478, 388)),
    (SPOON, (398, 70, 412, 65, 424, 75, 408, 140, 383, 215, 392, 250, 355, 248, 376, 205, 402, 140)),
    (SPOON, (325, 240, 405, 326)),
    (CUP, (176, 130, 190, 200, 218, 232, 198, 268, 200, 298, 225, 307,
           255, 282, 300, 287, 335, 250, 380, 195, 402, 130)),
    (CUP, (172, 18, 409, 208)),
    (COFFEE, (204, 95, 368, 193)),
)  # fmt: skip


def photo_and_labels() -> tuple[np.ndarray, np.ndarray]:
    photo = Image.fromarray(data.coffee())
    labels = Image.new("L", photo.size, TABLE)
    pen = ImageDraw.Draw(labels)
    for label, points in SHAPES:
        (pen.ellipse if len(points) == 4 else pen.polygon)(points, fill=label)
    return (
        np.asarray(photo.resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS)),
        np.asarray(labels.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST)),
    )


def moved(picture: np.ndarray, dx: int, dy: int) -> np.ndarray:
    """In a frame that is REACH larger, with its edges reflected."""
    padding = [(dy, REACH - dy), (dx, REACH - dx), (0, 0)]
    return np.pad(picture, padding[: picture.ndim], mode="reflect")


def fit_head(work: Path, progress: Progress) -> Path:
    for folder, picture in zip(("images", "labels"), photo_and_labels(), strict=True):
        (work / folder).mkdir(parents=True, exist_ok=True)
        for dx, dy in FITTED_MOVES:
            Image.fromarray(moved(picture, dx, dy)).save(work / folder / f"{dx}-{dy}.png")
    folders = (work / "images", work / "labels")
    return fit(
        "dinov2",
        "segmentation",
        *folders,
        work / "head.safetensors",
        kind="linear",
        layers=1,
        progress=progress,
    ).path


@torch.no_grad()
def predict(head: Path, k: int, progress: Progress) -> np.ndarray:
    """[moves, classes, HEIGHT, WIDTH] logits, each moved back onto the photo."""
    model, photo, maps = load_model("dinov2", head), photo_and_labels()[0], []
    patch = model.info.patch_size
    variant = Variant(phase_set(k, patch), (HEIGHT + REACH, WIDTH + REACH), patch)
    for dx, dy in SHOWN_MOVES:
        progress(f"K={k}, moved by {dx}, {dy}")
        logits = model.reference(torch.tensor(moved(photo, dx, dy)[None]), variant)["dense"][0]
        maps.append(logits[:, dy : dy + HEIGHT, dx : dx + WIDTH].numpy())
    return np.stack(maps)


def changed_share(logits: np.ndarray) -> float:
    """Of the pixels, those whose label differs between two positions: the mean over all pairs."""
    return float(np.mean([np.mean(a != b) for a, b in combinations(logits.argmax(axis=1), 2)]))


def draw_panel(axes: Axes, logits: np.ndarray, title: str) -> None:
    axes.imshow(data.coffee() / 255 * PHOTO_BRIGHTNESS, extent=(-0.5, WIDTH - 0.5, HEIGHT - 0.5, -0.5))
    for one, colour in zip(logits, LINE_COLOURS, strict=True):
        for label in (SAUCER, CUP, COFFEE, SPOON):
            lead = one[label] - np.delete(one, label, axis=0).max(axis=0)
            axes.contour(lead, [0], colors=colour, linewidths=0.9)
    axes.set(xlim=(35, 300), ylim=(HEIGHT - 0.5, -0.5), xticks=[], yticks=[], frame_on=False)
    axes.set_title(title, fontsize=21, fontweight="bold")
    axes.set_xlabel(f"a move changes the class of {changed_share(logits):.1%} of the pixels", fontsize=15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=ROOT / "out/gain", help="delete it to measure again")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/gain.jpg")
    arguments = parser.parse_args()
    stored = {k: arguments.work / f"k{k}.npy" for k in TITLES}
    if not all(path.exists() for path in stored.values()):
        with steps() as progress:
            head = fit_head(arguments.work, progress)
            for k, path in stored.items():
                np.save(path, predict(head, k, progress))

    figure = Figure(figsize=(11, 6.25), layout=ConstrainedLayoutEngine(h_pad=0.09, w_pad=0.06))
    figure.suptitle(
        f"The same photo, segmented at {len(SHOWN_MOVES)} positions a few pixels apart. "
        "Each colour is one result.",
        fontsize=15,
    )
    for axes, (k, title) in zip(figure.subplots(1, 2), TITLES.items(), strict=True):
        logits = np.load(stored[k])
        draw_panel(axes, logits, title)
        right = np.mean(logits.argmax(axis=1) == photo_and_labels()[1])
        print(
            f"K={k}: a move changes {changed_share(logits):.2%} of the labels; {right:.2%} match the shapes"
        )
    figure.savefig(arguments.out, dpi=110, pil_kwargs={"quality": 64, "subsampling": 0, "optimize": True})
