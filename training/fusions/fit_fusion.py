"""`fit-fusion`: from labelled images to a fusion file."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from phasebake.common.progress import Progress, no_progress
from phasebake.common.temporary import temporary_folder
from phasebake.data.datasets import LabelledImages
from phasebake.exporter import option_values
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.catalogue import apply_fusion, new_fusion, trained_kind, without_decoder
from phasebake.exporter.model.fusions.fusion_file import MAX_KERNEL, FusionSettings
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.base.files import StrPath, write_atomic
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle import DEFAULT_K
from phasebake.runtime.errors import InputError

from ..cache import ActivationCache
from ..data import DataOptions, held_out_scorer, labelled_indices, own_size
from ..held_out import held_out_statistics
from ..options import check_out_file, choose_device, read_one_size
from ..recipes import RecipeChanges
from ..split import HeldOutSplit, split_in_runs
from .learner import recipe_for, train_fusion


@dataclass(frozen=True)
class HeldOut:
    images: int
    metric: str
    uniform: float
    fused: float


@dataclass(frozen=True)
class FittedFusion:
    path: Path
    name: str
    k: int
    size: Size
    images: int
    device: str
    steps: int
    loss: float
    held_out: HeldOut | None


def fit_fusion(
    backbone: StrPath,
    head: StrPath,
    fusion: str,
    images: StrPath,
    labels: StrPath | None,
    out: StrPath,
    *,
    k: int = DEFAULT_K,
    ignore_index: int | None = None,
    classes: StrPath | None = None,
    layout: str = "auto",
    bit_depth: int | None = None,
    depth_range: str | tuple[float, float] | None = None,
    depth_scale: float | None = None,
    size: str | Size | None = None,
    kernel: int | None = None,
    train_head: bool | None = None,
    tuned_blocks: int | None = None,
    boundary_loss: float = 0.0,
    hold_out: float = 0.0,
    steps: int | None = None,
    learning_rate: float | None = None,
    class_balance: float | None = None,
    iou_loss: float | None = None,
    dropout: float | None = None,
    seed: int = 0,
    device: str | None = None,
    cache_dir: StrPath | None = None,
    progress: Progress = no_progress,
) -> FittedFusion:
    """Write a fusion to `out`. The options are the command's: see docs/reference/training.md."""
    name = trained_kind(fusion, k).fusion_name
    option_values.check_count("--kernel", kernel, MAX_KERNEL)
    option_values.check_count("--tuned-blocks", tuned_blocks, 64)
    if not 0 <= hold_out < 1:
        raise InputError(f"--hold-out is a share of the images, such as 0.2; got {hold_out:g}.")
    changes = RecipeChanges(steps, seed, class_balance, iou_loss, dropout, boundary_loss, learning_rate)
    one_size = read_one_size("fit-fusion", size)
    metres = None if depth_range is None else option_values.read_depth_range(depth_range)
    if Path(out).expanduser().resolve() == Path(head).expanduser().resolve():
        raise InputError(f"--out would overwrite the head {head}, which the fusion needs. Give another file.")
    where, destination = choose_device(device), check_out_file(Path(out), "fusion")
    kept = None if cache_dir is None else Path(cache_dir).expanduser()
    if kept and kept.is_file():
        raise InputError(f"--cache-dir must be a folder; {kept} is a file.")

    progress("Loading the model")
    model = without_decoder(load_model(backbone, head, depth_range=metres))
    assert isinstance(model, HeadedBackbone)
    with nullcontext(kept) if kept else temporary_folder("the activations") as folder:
        cache, held_out = ActivationCache(folder, model.backbone, where, "--cache-dir"), None
        settings = FusionSettings(kernel=kernel, train_head=train_head, tuned_blocks=tuned_blocks)
        fused = new_fusion(cache.model_with(model.head), name, k, settings, seed)
        recipe = recipe_for(fused, changes)
        progress("Checking the labels")
        given = DataOptions(images, labels, ignore_index, classes, layout, depth_scale, bit_depth)
        data = given.for_model(fused, metres)
        variant = Variant(fused.phases, one_size or own_size(data), model.info.patch_size)
        training, held = _split(data, hold_out)
        cache.check_room([variant] * len(data), fused.cached_layers)
        count, loss = train_fusion(fused, cache, data, training, variant, recipe, progress)
        write_atomic(check_out_file(destination, "fusion"), fused.files()["fusion"])
        if held:
            scorer, both = held_out_scorer(data), (model, apply_fusion(model, destination, [variant]))
            rows = (held_out_statistics(one, variant, scorer, held, cache, progress) for one in both)
            held_out = HeldOut(len(held), scorer.headline, *map(scorer.score, rows))
    return FittedFusion(destination, name, k, variant.size, count, str(where), recipe.steps, loss, held_out)


def _split(data: LabelledImages, share: float) -> HeldOutSplit:
    if not share:
        return HeldOutSplit(list(range(len(data))), [])
    labelled = labelled_indices(data)
    if (held := max(1, round(len(labelled) * share))) >= len(labelled):
        raise InputError(
            f"--hold-out {share:g} leaves none to train on: {len(labelled)} of the {len(data)} images "
            "have labelled pixels to score."
        )
    return split_in_runs(labelled, held)
