"""`fit`: train a head on a frozen backbone."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from phasebake.common.progress import Progress, no_progress
from phasebake.common.temporary import temporary_folder
from phasebake.exporter import option_values
from phasebake.exporter.families.registry import load_backbone
from phasebake.runtime.base.files import StrPath, write_atomic
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import InputError

from ..cache import ActivationCache
from ..data import DataOptions
from ..options import check_out_file, choose_device, read_one_size
from ..recipes import RecipeChanges
from .decoder import train_decoder_head
from .linear import train_linear_head
from .options import HeadKind, HeadOptions, HeldOutScores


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
    kind: HeadKind
    """What was written: linear, where a decoder did no better."""
    held_out: HeldOutScores | None


def fit(
    backbone: StrPath,
    task: str,
    images: StrPath,
    labels: StrPath | None,
    out: StrPath,
    *,
    kind: str | None = None,
    ignore_index: int | None = None,
    classes: StrPath | None = None,
    layout: str = "auto",
    bit_depth: int | None = None,
    depth_range: str | tuple[float, float] | None = None,
    depth_scale: float | None = None,
    size: str | Size | None = None,
    layers: int | None = None,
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
    """Write a head to `out`. The options are the command's: see docs/reference/training.md."""
    changes = RecipeChanges(steps, seed, class_balance, iou_loss, dropout)
    one_size = read_one_size("fit", size)
    option_values.check_refine(refine)
    option_values.check_scale(scale, [one_size] if one_size else [])
    where, destination = choose_device(device), check_out_file(Path(out), "head")
    metres = None if depth_range is None else option_values.read_depth_range(depth_range)
    if task == "depth" and (class_balance or iou_loss or refine):
        raise InputError("--class-balance, --iou-loss and --refine go with --task segmentation.")
    option_values.check_choice("--kind", kind, get_args(HeadKind))
    needs_linear = task == "depth" or refine
    if kind == "decoder" and needs_linear:
        raise InputError("--kind decoder cannot go with --task depth or --refine, which train a linear head.")

    progress("Checking the labels")
    given = DataOptions(images, labels, ignore_index, classes, layout, depth_scale, bit_depth)
    data = given.for_new_head(task, metres)
    progress("Loading the backbone")
    model = load_backbone(backbone)
    option_values.check_count("--layers", layers, model.depth)
    wanted = HeadOptions(one_size, metres, layers, scale, refine)
    with temporary_folder("the images' features") as folder:
        cache = ActivationCache(folder, model, where)
        if kind == "linear" or needs_linear:
            trained = train_linear_head(cache, data, range(len(data)), wanted, changes, progress)
        else:
            trained = train_decoder_head(cache, data, wanted, changes, progress)
    head, count, steps, loss, held_out, _ = trained
    write_atomic(check_out_file(destination, "head"), head.to_bytes())
    span = head.depth and head.depth.range
    channels, written = None if span else head.channels, "decoder" if head.decodes else "linear"
    return Fitted(destination, task, count, channels, span, str(where), steps, loss, written, held_out)
