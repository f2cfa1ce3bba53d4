"""`fit`: train a linear head on a frozen backbone, at K=1."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...evaluation.data.datasets import DepthData, SegmentationData
from ...exporter import options
from ...exporter.families.registry import load_backbone
from ...exporter.model.headed import HeadedBackbone
from ...exporter.model.heads.depth import BinsToDepth, DepthHead
from ...exporter.model.heads.head_file import TrainedOn
from ...exporter.model.heads.segmentation import SegmentationHead
from ...exporter.vit.layers import Taps
from ...runtime.errors import InputError
from ...runtime.files import StrPath, write_atomic
from ...runtime.progress import Progress, no_progress
from ...runtime.scratch import temporary_folder
from ...runtime.sizes import Size
from ..options import check_out_file, check_seed, choose_device, read_one_size
from ..segmentation import SegmentationLoss, check_recipe, class_weights
from .features import FeatureStore
from .loop import IMAGES_A_STEP, Examples, Loss, train

logger = logging.getLogger("phasebake")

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

    progress("Checking the labels")
    names = labelling = metres = None
    if task == "segmentation":
        if depth_range is not None or depth_scale is not None:
            raise InputError("--depth-range and --depth-scale go with --task depth.")
        data, names = _segmentation_data(images, labels, classes, ignore_index, layout)
        labelling = data.labelling
        channels, dropout = data.classes, DROPOUT if dropout is None else dropout
    elif task == "depth":
        if ignore_index is not None or classes is not None or layout not in ("auto", "folder"):
            raise InputError("--ignore-index, --classes and --layout go with --task segmentation.")
        if class_balance or iou_loss or refine:
            raise InputError("--class-balance, --iou-loss and --refine go with --task segmentation.")
        given = None if depth_range is None else options.read_depth_range(depth_range)
        data = DepthData(images, labels, scale=depth_scale, depth_range=given)
        # The bins' weighted mean cannot reach its ends, so the range leaves room beyond the labels.
        metres = given or (0.001, float(f"{1.1 * data.extent[1]:.3g}"))
        channels = DEPTH_BINS
    else:
        raise InputError(f"--task must be segmentation or depth; got {task!r}.")

    progress("Loading the backbone")
    model = load_backbone(backbone).to(where)
    options.check_count("--layers", layers, model.depth)
    taps, random = Taps(tuple(range(model.depth - layers, model.depth))), np.random.default_rng(seed)
    source = TrainedOn(
        location=model.source.location,
        weights_sha256=model.source.weights_sha256,
        mean=model.mean,
        std=model.std,
    )

    def each_image(doing: str) -> Iterator[int]:
        for index in range(len(data)):
            if index % math.ceil(len(data) / 20) == 0:
                progress(f"{doing} on {where}: image {index + 1} of {len(data)}")
            yield index

    def trained_head(store: FeatureStore, steps: int) -> tuple[DepthHead | SegmentationHead, float]:
        if metres:
            loss = _depth_loss(BinsToDepth(metres, DEPTH_BINS).to(where))
        else:
            loss = segmentation_loss(store, channels, class_balance, iou_loss)
        weight, bias, norm, final_loss = train(store, channels, loss, steps, dropout or 0.0, random, progress)
        if metres:
            head = DepthHead(weight, bias, norm, taps, metres, upsample=DEPTH_UPSAMPLE, trained_on=source)
            return head, final_loss
        return SegmentationHead(weight, bias, norm, taps, names, source, labelling), final_loss

    with temporary_folder("the images' features") as folder:
        store = FeatureStore(folder, model, taps, where, one_size, scale)
        for index in each_image("Computing features"):
            store.add(data, index, random)
        steps = steps or max(MIN_STEPS, math.ceil(EPOCHS * len(store) / IMAGES_A_STEP))
        head, final_loss = trained_head(store, steps)
        if refine:  # the first head chooses the zoomed tokens that the second trains on
            chooser = HeadedBackbone(model, head).to(where)
            for index in each_image("Computing zoomed features"):
                store.add_zoomed(data, index, chooser, refine)
            head, final_loss = trained_head(store, steps)
    write_atomic(check_out_file(destination, "head"), head.to_bytes())
    return Fitted(
        destination, task, len(store), None if metres else channels, metres, str(where), steps, final_loss
    )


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


def _segmentation_data(
    images: StrPath, labels: StrPath | None, classes: StrPath | None, ignore_index: int | None, layout: str
) -> tuple[SegmentationData, tuple[str, ...] | None]:
    data = SegmentationData(
        images, labels, table=classes, ignore_index=ignore_index, split="train", layout=layout
    )
    if len(data.present_classes) < 2:
        raise InputError(f"The labels hold only the class {data.present_classes[0]}, and a head needs two.")
    names = data.class_names
    if absent := sorted(set(range(data.classes)) - set(data.present_classes) - {data.void_class}):
        listed = ", ".join(f"{index} ({names[index]})" if names else str(index) for index in absent[:8])
        logger.warning(
            "No pixel is labelled as %d of the %d classes, so the head will not learn them: %s%s",
            *(len(absent), data.classes, listed, ", ..." if len(absent) > 8 else ""),
        )
    return data, names
