"""`fit`: train a linear head on a frozen backbone, at K=1."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from phasebake.common.progress import Progress, no_progress
from phasebake.common.temporary import temporary_folder
from phasebake.data.datasets import DepthData, LabelledImages, SegmentationData
from phasebake.exporter import options
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.depth import BinsToDepth, DepthHead
from phasebake.exporter.model.heads.head_file import TrainedOn
from phasebake.exporter.model.heads.segmentation import SegmentationHead
from phasebake.exporter.vit.layers import Taps
from phasebake.runtime.base.files import StrPath, write_atomic
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import InputError

from ..data import DataOptions
from ..options import check_out_file, check_seed, choose_device, read_one_size
from ..segmentation import SegmentationLoss, check_recipe, class_weights
from .features import FeatureStore
from .loop import IMAGES_A_STEP, Examples, Loss, train

MIN_STEPS = 600
EPOCHS = 10
# For segmentation. Chosen on held-out video: see docs/accuracy.md.
CLASS_BALANCE, IOU_LOSS, DROPOUT = 0.3, 1.0, 0.3
DEPTH_BINS = 64
DEPTH_UPSAMPLE = 4
# The share of an image's overall scale error that the depth loss forgives.
SCALE_FORGIVEN = 0.5


@dataclass(frozen=True)
class Fitted:
    path: Path
    task: str
    images: int
    classes: int | None
    depth_range: tuple[float, float] | None
    device: str
    steps: int
    loss: float
    """The mean over the last tenth of the steps."""


@dataclass(frozen=True)
class HeadRecipe:
    """`fit`'s options of the same names."""

    size: Size | None = None
    layers: int = 1
    steps: int | None = None
    class_balance: float | None = None
    iou_loss: float | None = None
    dropout: float | None = None
    refine: float | None = None
    scale: float = 1.0
    seed: int = 0
    depth_range: tuple[float, float] | None = None


class TrainedHead(NamedTuple):
    head: DepthHead | SegmentationHead
    images: int
    steps: int
    loss: float


def fit(
    backbone: StrPath,
    task: str,
    images: StrPath,
    labels: StrPath | None,
    out: StrPath,
    *,
    ignore_index: int | None = None,
    classes: StrPath | None = None,
    layout: str = "auto",
    bit_depth: int | None = None,
    depth_range: str | tuple[float, float] | None = None,
    depth_scale: float | None = None,
    size: str | Size | None = None,
    layers: int = 1,
    steps: int | None = None,
    class_balance: float | None = None,
    iou_loss: float | None = None,
    dropout: float | None = None,
    refine: float | None = None,
    scale: float = 1.0,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = no_progress,
) -> Fitted:
    """Write a head to `out`. The options are the command's: see docs/heads.md."""
    options.check_count("--steps", steps, 10**7)
    check_seed(seed)
    check_recipe(class_balance, iou_loss, dropout)
    one_size = read_one_size("fit", size)
    options.check_refine(refine)
    options.check_scale(scale, [one_size] if one_size else [])
    where, destination = choose_device(device), check_out_file(Path(out), "head")
    metres = None if depth_range is None else options.read_depth_range(depth_range)
    if task == "depth" and (class_balance or iou_loss or refine):
        raise InputError("--class-balance, --iou-loss and --refine go with --task segmentation.")

    progress("Checking the labels")
    given = DataOptions(images, labels, ignore_index, classes, layout, depth_scale, bit_depth)
    data = given.for_new_head(task, metres)
    progress("Loading the backbone")
    model = load_backbone(backbone).to(where)
    options.check_count("--layers", layers, model.depth)
    recipe = HeadRecipe(
        one_size, layers, steps, class_balance, iou_loss, dropout, refine, scale, seed, metres
    )
    head, count, steps, loss = train_head(model, data, range(len(data)), recipe, where, progress)
    write_atomic(check_out_file(destination, "head"), head.to_bytes())
    span = head.depth and head.depth.range
    return Fitted(destination, task, count, None if span else head.channels, span, str(where), steps, loss)


def train_head(
    model: Backbone,
    data: LabelledImages,
    indices: Sequence[int],
    recipe: HeadRecipe,
    where: torch.device,
    progress: Progress,
) -> TrainedHead:
    """On those of the images. `model` is on the device already."""
    taps = Taps(tuple(range(model.depth - recipe.layers, model.depth)))
    random = np.random.default_rng(recipe.seed)
    source = TrainedOn(
        location=model.source.location,
        weights_sha256=model.source.weights_sha256,
        mean=model.mean,
        std=model.std,
        bit_depth=data.bit_depth,
    )

    def each_image(doing: str) -> Iterator[int]:
        for count, index in enumerate(indices):
            if count % math.ceil(len(indices) / 20) == 0:
                progress(f"{doing} on {where}: image {count + 1} of {len(indices)}")
            yield index

    def trained(store: FeatureStore, steps: int) -> TrainedHead:
        if isinstance(data, DepthData):
            # The bins' weighted mean cannot reach its ends, so the range leaves room beyond the labels.
            metres = recipe.depth_range or (0.001, float(f"{1.1 * data.extent[1]:.3g}"))
            loss = _depth_loss(BinsToDepth(metres, DEPTH_BINS).to(where))
            weight, bias, norm, last = train(
                store, DEPTH_BINS, loss, steps, recipe.dropout or 0.0, random, progress
            )
            head = DepthHead(weight, bias, norm, taps, metres, upsample=DEPTH_UPSAMPLE, trained_on=source)
        else:
            assert isinstance(data, SegmentationData)
            loss = segmentation_loss(store, data.classes, recipe.class_balance, recipe.iou_loss)
            dropout = DROPOUT if recipe.dropout is None else recipe.dropout
            weight, bias, norm, last = train(store, data.classes, loss, steps, dropout, random, progress)
            head = SegmentationHead(weight, bias, norm, taps, data.class_names, source, data.labelling)
        return TrainedHead(head, len(store), steps, last)

    with temporary_folder("the images' features") as folder:
        store = FeatureStore(folder, model, taps, where, recipe.size, recipe.scale)
        for index in each_image("Computing features"):
            store.add(data, index, random)
        if not len(store):
            raise InputError("The images that are left to train on have no labelled pixel.")
        steps = recipe.steps or max(MIN_STEPS, math.ceil(EPOCHS * len(store) / IMAGES_A_STEP))
        first = trained(store, steps)
        if not recipe.refine:
            return first
        # The first head chooses the zoomed tokens that the second trains on.
        chooser = HeadedBackbone(model, first.head).to(where)
        for index in each_image("Computing zoomed features"):
            store.add_zoomed(data, index, chooser, recipe.refine)
        return trained(store, steps)


def segmentation_loss(
    examples: Examples, classes: int, balance: float | None = None, iou_weight: float | None = None
) -> Loss:
    targets = (examples[index].targets.cpu().numpy() for index in range(len(examples)))
    pixels = sum((np.bincount(one, minlength=classes) for one in targets), np.zeros(classes))
    weights = class_weights(pixels, CLASS_BALANCE if balance is None else balance)
    return SegmentationLoss(
        torch.tensor(weights, dtype=torch.float32, device=examples.device),
        IOU_LOSS if iou_weight is None else iou_weight,
    )


def _depth_loss(to_depth: BinsToDepth) -> Loss:
    """Eigen, Puhrsch and Fergus's scale-invariant error of log depth."""

    def loss(logits: Tensor, metres: Tensor) -> Tensor:
        error = to_depth(logits.T[None, :, None]).flatten().log() - metres.log()
        return (error.square().mean() - SCALE_FORGIVEN * error.mean().square() + 1e-8).sqrt()

    return loss
