"""`fit-fusion`: from labelled images to a fusion file."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from phasebake.common.progress import Progress, no_progress
from phasebake.common.temporary import temporary_folder
from phasebake.exporter import options
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.catalogue import new_fusion, trained_kind
from phasebake.exporter.model.fusions.fusion_file import MAX_KERNEL, Settings
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.base.files import StrPath, write_atomic
from phasebake.runtime.base.scratch import clear_leftovers
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import DEFAULT_K
from phasebake.runtime.errors import InputError

from ..data import DataOptions, own_size
from ..options import check_out_file, check_seed, choose_device, read_one_size
from .cache import StreamCache
from .examples import TrainingSet
from .held_out import HeldOut, score_held_out, split
from .loop import train
from .recipes import Changes, recipe_for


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
    """Write a fusion to `out`. The options are the command's: see docs/fusion.md."""
    name = trained_kind(fusion, k).fusion_name
    options.check_count("--steps", steps, 10**7)
    options.check_count("--kernel", kernel, MAX_KERNEL)
    options.check_count("--tuned-blocks", tuned_blocks, 64)
    check_seed(seed)
    if not 0 <= hold_out < 1:
        raise InputError(f"--hold-out is a share of the images, such as 0.2; got {hold_out:g}.")
    changes = Changes(steps, learning_rate, class_balance, boundary_loss, iou_loss, dropout)
    one_size = read_one_size("fit-fusion", size)
    metres = None if depth_range is None else options.read_depth_range(depth_range)
    if Path(out).expanduser().resolve() == Path(head).expanduser().resolve():
        raise InputError(f"--out would overwrite the head {head}, which the fusion needs. Give another file.")
    where, destination = choose_device(device), check_out_file(Path(out), "fusion")
    kept = None if cache_dir is None else Path(cache_dir).expanduser()
    if kept and kept.is_file():
        raise InputError(f"--cache-dir must be a folder; {kept} is a file.")

    progress("Loading the model")
    model = load_model(backbone, head, depth_range=metres)
    settings = Settings(kernel=kernel, train_head=train_head, tuned_blocks=tuned_blocks)
    fused = new_fusion(model, name, k, settings, seed).to(where)
    assert isinstance(model, HeadedBackbone)
    recipe = recipe_for(fused, changes)
    progress("Checking the labels")
    data = DataOptions(images, labels, ignore_index, classes, layout, depth_scale, bit_depth).for_model(fused)
    variant = Variant(fused.phases, one_size or own_size(data), model.info.patch_size)
    training, held = split(data, variant, hold_out)

    with nullcontext(kept) if kept else temporary_folder("the activations") as folder:
        clear_leftovers(folder)
        cache = StreamCache(folder, model.to(where), fused.cached_layers)
        cache.check_room(len(data), variant)
        examples = TrainingSet(fused, variant, data, cache)
        examples.add(training, progress)
        loss = train(fused, examples, recipe, seed, progress)
        notes = asdict(recipe) | {"seed": seed, "images": len(examples), "size": format_size(variant.size)}
        fused.record = fused.record.model_copy(update={"training": notes})
        write_atomic(check_out_file(destination, "fusion"), fused.files()["fusion"])
        held_out = score_held_out(model, fused, variant, data, held, folder, progress) if held else None
    return FittedFusion(
        destination, name, k, variant.size, len(examples), str(where), recipe.steps, loss, held_out
    )
