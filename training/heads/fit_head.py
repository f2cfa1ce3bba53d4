"""`fit`: train a linear head on a frozen backbone, at K=1."""

import logging
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...evaluation.data.datasets import DepthData, SegmentationData
from ...evaluation.data.labels import read_class_names
from ...exporter import options
from ...exporter.families.registry import load_backbone
from ...exporter.model.heads.depth import BinsToDepth, DepthHead
from ...exporter.model.heads.head_file import TrainedOn
from ...exporter.model.heads.linear import BATCH_NORM_EPS
from ...exporter.model.heads.segmentation import SegmentationHead
from ...exporter.vit.layers import Taps
from ...runtime.errors import InputError
from ...runtime.files import StrPath, write_atomic
from ...runtime.progress import Progress, no_progress
from ...runtime.sizes import Size
from ..options import check_out_file, check_seed, choose_device, read_one_size
from .features import FeatureStore

logger = logging.getLogger("phasebake")

IMAGES_A_STEP = 8
PIXELS_AN_IMAGE = 2048
MIN_STEPS = 600
EPOCHS = 10
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 1e-2
DEPTH_BINS = 64
DEPTH_UPSAMPLE = 4
# The share of an image's overall scale error that the depth loss forgives.
SCALE_FORGIVEN = 0.5

Loss = Callable[[Tensor, Tensor], Tensor]
"""One image's [C, n] logits and [n] targets to a number."""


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
    seed: int = 0,
    device: str | None = None,
    progress: Progress = no_progress,
) -> Fitted:
    """Write a head to `out`. The options are the command's: see docs/heads.md."""
    options.check_count("--steps", steps, 10**7)
    check_seed(seed)
    one_size = read_one_size("fit", size)
    where, destination = choose_device(device), check_out_file(Path(out))

    progress("Checking the labels")
    names = metres = None
    if task == "segmentation":
        if depth_range is not None or depth_scale is not None:
            raise InputError("--depth-range and --depth-scale go with --task depth.")
        data, names = _segmentation_data(images, labels, classes, ignore_index, layout)
        channels, loss = data.classes, _cross_entropy
    elif task == "depth":
        if ignore_index is not None or classes is not None or layout not in ("auto", "folder"):
            raise InputError("--ignore-index, --classes and --layout go with --task segmentation.")
        given = None if depth_range is None else options.read_depth_range(depth_range)
        data = DepthData(images, labels, scale=depth_scale, depth_range=given)
        # The bins' weighted mean cannot reach its ends, so the range leaves room beyond the labels.
        metres = given or (0.001, float(f"{1.1 * data.extent[1]:.3g}"))
        channels, loss = DEPTH_BINS, _depth_loss(BinsToDepth(metres, DEPTH_BINS).to(where))
    else:
        raise InputError(f"--task must be segmentation or depth; got {task!r}.")

    progress("Loading the backbone")
    model = load_backbone(backbone).to(where)
    options.check_count("--layers", layers, model.depth)
    taps, random = Taps(tuple(range(model.depth - layers, model.depth))), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory(prefix="phasebake-features-") as folder:
        store = FeatureStore(Path(folder), model, taps, where)
        for index in range(len(data)):
            if index % math.ceil(len(data) / 20) == 0:
                progress(f"Computing features on {where}: image {index + 1} of {len(data)}")
            store.add(data, index, one_size, random)
        steps = steps or max(MIN_STEPS, math.ceil(EPOCHS * len(store) / IMAGES_A_STEP))
        weight, bias, final_loss = _train(store, channels, loss, steps, random, progress)

    mean, variance = store.moments
    batch_norm = torch.stack([mean, variance, torch.ones_like(mean), torch.zeros_like(mean)])
    source = TrainedOn(location=model.source.location, weights_sha256=model.source.weights_sha256)
    if metres:
        head = DepthHead(weight, bias, batch_norm, taps, metres, upsample=DEPTH_UPSAMPLE, trained_on=source)
    else:
        head = SegmentationHead(weight, bias, batch_norm, taps, names, source)
    write_atomic(destination, head.to_bytes())
    return Fitted(
        destination, task, len(store), None if metres else channels, metres, str(where), steps, final_loss
    )


def _train(
    store: FeatureStore,
    channels: int,
    loss: Loss,
    steps: int,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Tensor, Tensor, float]:
    mean, variance = (moment.to(store.device) for moment in store.moments)
    gain = (variance + BATCH_NORM_EPS).rsqrt()
    weight = torch.zeros(channels, len(mean), device=store.device, requires_grad=True)
    # Above zero, so that every depth bin starts on the live side of its ReLU. Softmax does not notice.
    bias = torch.full((channels,), 0.1, device=store.device, requires_grad=True)
    optimiser = torch.optim.AdamW([weight, bias], LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    queue: list[int] = []
    tenth = math.ceil(steps / 10)
    losses = []
    for step in range(steps):
        optimiser.zero_grad()
        total = torch.zeros((), device=store.device)
        for _ in range(IMAGES_A_STEP):
            queue = queue or random.permutation(len(store)).tolist()
            tokens, points, targets = store[queue.pop()]
            chosen = torch.tensor(random.integers(len(points), size=PIXELS_AN_IMAGE), device=store.device)
            logits = F.linear((tokens - mean) * gain, weight, bias)
            share = loss(_sample(logits, points[chosen]), targets[chosen]) / IMAGES_A_STEP
            share.backward()
            total += share.detach()
        optimiser.step()
        schedule.step()
        losses.append(total.item())
        if (step + 1) % tenth == 0:
            progress(f"Training: step {step + 1} of {steps}, loss {np.mean(losses[-tenth:]):.4f}")
    return weight.detach().cpu(), bias.detach().cpu(), float(np.mean(losses[-tenth:]))


def _sample(logits: Tensor, points: Tensor) -> Tensor:
    """[C, n]: what the bilinear upsampling of [rows, columns, C] logits holds at the points."""
    maps = logits.permute(2, 0, 1)[None]
    return F.grid_sample(maps, points[None, None], padding_mode="border", align_corners=False)[0, :, 0]


def _cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    return F.cross_entropy(logits[None], classes.long()[None])


def _depth_loss(to_depth: BinsToDepth) -> Loss:
    """Eigen, Puhrsch and Fergus's scale-invariant error of log depth."""

    def loss(logits: Tensor, metres: Tensor) -> Tensor:
        error = to_depth(logits[None, :, None]).flatten().log() - metres.log()
        return (error.square().mean() - SCALE_FORGIVEN * error.mean().square() + 1e-8).sqrt()

    return loss


def _segmentation_data(
    images: StrPath, labels: StrPath | None, classes: StrPath | None, ignore_index: int | None, layout: str
) -> tuple[SegmentationData, tuple[str, ...] | None]:
    names = None if classes is None else read_class_names(Path(classes))
    count = None if names is None else len(names)
    data = SegmentationData(
        images, labels, classes=count, ignore_index=ignore_index, split="train", layout=layout
    )
    if len(data.present_classes) < 2:
        raise InputError(
            f"The labels hold only the class {data.present_classes[0]}, and a head needs two. "
            "Unless --ignore-index names another value, 255 is void: write a binary mask as 0 and 1."
        )
    names = names or data.class_names
    if absent := sorted(set(range(data.classes)) - set(data.present_classes) - {ignore_index}):
        listed = ", ".join(f"{index} ({names[index]})" if names else str(index) for index in absent[:8])
        logger.warning(
            "No pixel is labelled as %d of the %d classes, so the head will not learn them: %s%s",
            *(len(absent), data.classes, listed, ", ..." if len(absent) > 8 else ""),
        )
    return data, names
