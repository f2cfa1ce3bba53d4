"""`tune`: from labelled images and a latency budget to a validated bundle."""

import logging
import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from phasebake.common.lists import spread
from phasebake.common.progress import Progress, no_progress
from phasebake.data.datasets import DepthData, LabelledImages
from phasebake.exporter import option_values
from phasebake.exporter.bundling.staging import check_destination, staged
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.reader import load_head
from phasebake.exporter.model.sources import check_head_file
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.base.extras import require
from phasebake.runtime.base.files import StrPath
from phasebake.runtime.base.pixels import UINT8_NHWC
from phasebake.runtime.base.scratch import scratch_path
from phasebake.runtime.base.sizes import Size, SizeLike
from phasebake.runtime.errors import InputError

from ..cache import ActivationCache
from ..data import DataOptions, held_out_scorer, labelled_indices
from ..heads.options import HeadOptions
from ..options import choose_device, read_one_size
from ..recipes import RecipeChanges
from ..split import HeldOutSplit, split_in_runs
from .candidates import LEAST_SAMPLED_SCALE, ExportCandidate
from .costs import Costs, work_of
from .delivery import deliver
from .laboratory import Laboratory, Stages
from .machine import Machine
from .report import FrameTimes, PlainTimes, TunedRow, TuneReport
from .search import Search
from .work_folder import work_folder
from .workbench import Workbench
from .workload import Workload, read_camera, search_size

logger = logging.getLogger("phasebake")

LEAST_IMAGES = 4
# More would slow the search and hardly change its choice. The last fit of the head takes them all.
MOST_HELD_OUT, MOST_TRAINING = 64, 192


def tune(
    backbone: StrPath,
    task: str | None,
    images: StrPath,
    labels: StrPath | None,
    out: StrPath,
    *,
    max_latency_ms: float,
    head: StrPath | None = None,
    size: str | Size | None = None,
    frame: SizeLike | None = None,
    input: str = UINT8_NHWC,
    yuv: str | None = None,
    ignore_index: int | None = None,
    classes: StrPath | None = None,
    layout: str = "auto",
    bit_depth: int | None = None,
    depth_range: str | tuple[float, float] | None = None,
    depth_scale: float | None = None,
    precision: str | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
    store_images: bool = False,
    hold_out: float = 0.25,
    layers: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    backend: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    work_dir: StrPath | None = None,
    progress: Progress = no_progress,
    detail: Progress = no_progress,
) -> TuneReport:
    """See docs/reference/training.md. `detail` hears of the steps inside each stage."""
    if not 0 < max_latency_ms < math.inf:
        raise InputError(f"--max-latency-ms must be a positive number; got {max_latency_ms:g}.")
    if not 0 < hold_out < 1:
        raise InputError(f"--hold-out is a share of the images, such as 0.25; got {hold_out:g}.")
    if head is None and task is None:
        raise InputError("Give --task segmentation or --task depth, or a --head.")
    if head is not None and layers is not None:
        raise InputError("--layers shapes the head that `tune` fits, so it cannot go with --head.")
    changes, camera = RecipeChanges(steps, seed), read_camera(frame, input, yuv)
    check_head_file(head)
    require("cpu", "Validating an export", "onnxruntime")
    given_size, where = read_one_size("tune", size), choose_device(device)
    metres = None if depth_range is None else option_values.read_depth_range(depth_range)
    machine = Machine.of(backend, Placement.of(device, None, False, threads))
    (first_precision, *other_precisions), left_out = machine.precisions(precision)
    destination = Path(out).expanduser().resolve()
    check_destination(destination)
    kept = Path(work_dir).expanduser().resolve() if work_dir else Path(f"{destination}.work")
    if kept.is_relative_to(destination):
        raise InputError("--work-dir cannot be inside --out, which an export replaces whole.")

    stages, given_head = Stages(progress, detail), None if head is None else Path(head).expanduser()
    stages.begin("Loading the backbone and checking the labels")
    model = load_backbone(backbone)
    option_values.check_count("--layers", layers, model.depth)
    given = DataOptions(images, labels, ignore_index, classes, layout, depth_scale, bit_depth)
    data = _read_data(given, model, task, given_head, metres)
    data.grey = camera is not None and camera.form.name == "grey"
    found_task = "depth" if isinstance(data, DepthData) else "segmentation"
    workload, scorer = Workload(found_task, outputs, camera, data, store_images), held_out_scorer(data)
    if "variance" in workload.outputs:
        raise InputError("The variance output cannot go with a lattice, which `tune` may try.")
    split, size = split_for_search(labelled_indices(data), hold_out), search_size(data, given_size, camera)
    plain = ExportCandidate(precision=first_precision)
    plain.variant(size, model.patch)  # refuses too small a size
    work = cache(lambda candidate: _work(candidate, size, model))

    with work_folder(kept, keep=work_dir is not None) as folder, ExitStack() as stack:
        activations = ActivationCache(folder, model, where, "--work-dir")
        heads = HeadOptions(size, metres, layers)
        bench = Workbench(model, given_head, heads, changes, size, scorer, split, activations, stages)
        finished = stack.enter_context(scratch_path(folder, folder=True))
        laboratory = Laboratory(bench, machine, workload, plain, stages, finished)
        if not given_head:
            stages.begin("Fitting a head")
        searched = bench.model(bench.head()).head
        is_linear = not searched.decodes
        if camera:
            laboratory.settle_path(min(plain, replace(plain, scale=LEAST_SAMPLED_SCALE), key=work))
        laboratory.open_baseline(stack)
        session, pace = laboratory.baseline, laboratory.pace

        def new_search() -> Search:
            return Search(
                laboratory, scorer, Costs(plain, work, pace), max_latency_ms, other_precisions, is_linear
            )

        search, chosen = deliver(new_search)
        with staged(destination) as staging:
            shutil.copytree(finished / laboratory.faster_path, staging, dirs_exist_ok=True)
    return TuneReport(
        format_version=3 if camera else 2,
        task=found_task,
        bundle=str(destination),
        size=size,
        backend=session.backend,
        where=session.where,
        max_latency_ms=max_latency_ms,
        headline=scorer.headline,
        layers=None if given_head else len(searched.taps.layers),
        head="linear" if is_linear else "decoder",
        images=len(data),
        held_out=tuple(str(data.pairs[index].image) for index in split.held_out),
        rows=tuple(_row(search, one, chosen) for one in sorted(search.statistics, key=search.costs.ms)),
        left_out=left_out | search.left_out | laboratory.left_out,
        plain=PlainTimes(
            timings_ms=tuple(pace.seen_ms),
            chosen_for_ms=pace.ms,
            spread_changes_choice=search.spread_changes(chosen),
        ),
        frame=_frame_times(laboratory),
    )


def _frame_times(laboratory: Laboratory) -> FrameTimes | None:
    if not (camera := laboratory.workload.camera):
        return None
    return FrameTimes(
        size=camera.size,
        pixels=camera.form.name,
        yuv=camera.form.yuv,
        outputs=laboratory.workload.outputs,
        path=laboratory.faster_path,
        path_ms=laboratory.path_ms,
        searched_on=laboratory.path,
    )


def _read_data(
    given: DataOptions,
    backbone: Backbone,
    task: str | None,
    head: Path | None,
    depth_range: tuple[float, float] | None,
) -> LabelledImages:
    if head is None:
        return given.for_new_head(task or "", depth_range)
    model = HeadedBackbone(backbone, load_head(head, backbone, depth_range))
    if task not in (None, model.info.task):
        raise InputError(f"{head} is a head for {model.info.task}, not {task}.")
    if model.info.task == "segmentation" and not model.head.decodes:
        logger.warning(
            "%s is linear. Without --head, `tune` fits a decoder, which usually scores higher.", head
        )
    return given.for_model(model, depth_range)


def split_for_search(labelled: Sequence[int], share: float) -> HeldOutSplit:
    if (count := len(labelled)) < LEAST_IMAGES:
        raise InputError(
            f"`tune` needs {LEAST_IMAGES} labelled images to hold some out, and only {count} here "
            "have a pixel that is not void."
        )
    rest, held_out = split_in_runs(labelled, min(max(2, round(count * share)), MOST_HELD_OUT, count - 2))
    return HeldOutSplit(spread(rest, MOST_TRAINING), held_out)


def _work(candidate: ExportCandidate, size: Size, backbone: Backbone) -> float:
    try:
        option_values.check_scale(candidate.scale, [size])
        return work_of(candidate.variant(size, backbone.patch), backbone.width)
    except InputError:
        return math.inf


def _row(search: Search, candidate: ExportCandidate, chosen: ExportCandidate) -> TunedRow:
    statistics, costs, scorer = search.statistics[candidate], search.costs, search.scorer
    plain = None if candidate == costs.baseline else search.statistics[costs.baseline]
    return TunedRow(
        name=candidate.name,
        k=candidate.k,
        scale=candidate.scale,
        lattice=candidate.has_lattice,
        precision=candidate.precision,
        arithmetic=search.arithmetics[candidate.precision],
        scores=scorer.scores(statistics),
        change=scorer.changes(statistics, plain),
        latency_ms=costs.ms(candidate),
        timed=costs.is_timed(candidate),
        fits=search.fits(candidate),
        chosen=candidate == chosen,
    )
