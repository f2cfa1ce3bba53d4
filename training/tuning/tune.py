"""`tune`: from labelled images and a latency budget to a validated bundle."""

import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from phasebake.common.progress import Progress, no_progress
from phasebake.data.datasets import DepthData, LabelledImages, SegmentationData
from phasebake.evaluation.accuracy.report import changes_from, scores_of
from phasebake.evaluation.accuracy.scoring import DepthScorer, PixelScorer, SegmentationScorer
from phasebake.exporter import options
from phasebake.exporter.bundling.staging import check_destination, staged
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.reader import load_head
from phasebake.exporter.model.sources import check_head_options
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.base.extras import require
from phasebake.runtime.base.files import StrPath, digest_of, file_sha256
from phasebake.runtime.base.scratch import scratch_path
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Depth, Task
from phasebake.runtime.errors import InputError
from phasebake.runtime.version import VERSION

from ..data import DataOptions, labelled_indices, own_size
from ..heads.fit_head import HeadRecipe
from ..options import check_seed, choose_device, read_one_size
from .candidates import Candidate
from .costs import Costs, work_of
from .delivery import deliver
from .held_out_scores import HeldOutScores
from .laboratory import Laboratory, Stages
from .machine import Machine
from .report import PlainTimes, TunedRow, TuneReport
from .search import Search
from .split import split_in_runs
from .trainer import Trainer
from .trials import Trials
from .work_folder import default_work_folder, work_folder

MOST_LAYERS = 4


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
    ignore_index: int | None = None,
    classes: StrPath | None = None,
    layout: str = "auto",
    bit_depth: int | None = None,
    depth_range: str | tuple[float, float] | None = None,
    depth_scale: float | None = None,
    precision: str | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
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
    """The options are the command's: see docs/tune.md. `detail` hears of the steps inside each stage."""
    if not 0 < max_latency_ms < math.inf:
        raise InputError(f"--max-latency-ms must be a positive number; got {max_latency_ms:g}.")
    if not 0 < hold_out < 1:
        raise InputError(f"--hold-out is a share of the images, such as 0.25; got {hold_out:g}.")
    if head is None and task is None:
        raise InputError("Give --task segmentation or --task depth, or a --head.")
    if head is not None and layers is not None:
        raise InputError("--layers shapes the head that `tune` fits, so it cannot go with --head.")
    options.check_count("--steps", steps, 10**7)
    check_seed(seed)
    check_head_options(head, None)
    require("cpu", "Validating an export", "onnxruntime")
    one_size, where = read_one_size("tune", size), choose_device(device)
    metres = None if depth_range is None else options.read_depth_range(depth_range)
    machine = Machine.of(backend, Placement.of(device, None, False, threads))
    (first_precision, *other_precisions), left_out = machine.precisions(precision)
    destination = Path(out).expanduser().resolve()
    check_destination(destination)
    kept = Path(work_dir).expanduser().resolve() if work_dir else default_work_folder(destination)
    if kept.is_relative_to(destination):
        raise InputError("--work-dir cannot be inside --out, which an export replaces whole.")

    stages, given_head = Stages(progress, detail), None if head is None else Path(head).expanduser()
    stages.begin("Loading the backbone and checking the labels")
    model = load_backbone(backbone)
    options.check_count("--layers", layers, model.depth)
    given = DataOptions(images, labels, ignore_index, classes, layout, depth_scale, bit_depth)
    scorer = _scorer(_read_data(given, model, task, given_head, metres))
    found_task: Task = "depth" if isinstance(scorer, DepthScorer) else "segmentation"
    names, data = options.read_outputs(outputs, found_task), scorer.data
    if "variance" in names:
        raise InputError("The variance output cannot go with refinement or a lattice, which `tune` tries.")
    split, one_size = split_in_runs(labelled_indices(data), hold_out), one_size or own_size(data)
    baseline = Candidate(first_precision)
    baseline.variant(one_size, model.patch)  # refuses too small a size
    key = digest_of(
        *(VERSION, model.source.weights_sha256, model.mean, model.std, scorer.digest, metres),
        given_head and file_sha256(given_head),
    )
    recipe = HeadRecipe(one_size, steps=steps, seed=seed, depth_range=metres)

    with work_folder(kept, keep=work_dir is not None) as folder, ExitStack() as sessions:
        trainer = Trainer(model, data, one_size, recipe, given_head, where, folder, key, stages)
        scores = HeldOutScores(trainer, scorer, split.held_out)
        trials = Trials(scores, machine, split.training, names, sessions)
        finished = sessions.enter_context(scratch_path(folder, folder=True)) / "bundle"
        laboratory = Laboratory(trials, split, stages, finished)
        if not given_head:
            choices = [layers] if layers else sorted({1, min(MOST_LAYERS, model.depth)})
            layers = laboratory.settle_layers(baseline, choices)
        stages.begin(f"Opening the plain model, {baseline.name}")
        trials.start(baseline, laboratory.weights(baseline))
        work = cache(lambda candidate: _work(candidate, one_size, model))

        def new_search() -> Search:
            costs, refinable = Costs(baseline, work, trials.pace), found_task == "segmentation"
            return Search(
                laboratory, scorer, costs, max_latency_ms, other_precisions, refinable, not given_head
            )

        search, chosen = deliver(new_search)
        with staged(destination) as staging:
            shutil.copytree(finished, staging, dirs_exist_ok=True)
        session, pace = trials.baseline, trials.pace
    return TuneReport(
        task=found_task,
        bundle=str(destination),
        size=one_size,
        backend=session.backend,
        where=session.where,
        max_latency_ms=max_latency_ms,
        headline=scorer.headline,
        layers=layers,
        images=len(data),
        held_out=tuple(str(data.pairs[index].image) for index in split.held_out),
        rows=tuple(_row(search, one, chosen) for one in sorted(search.statistics, key=search.costs.ms)),
        left_out=left_out | search.left_out,
        plain=PlainTimes(
            timings_ms=tuple(pace.seen_ms),
            chosen_for_ms=pace.ms,
            spread_changes_choice=search.spread_changes(chosen),
        ),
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
    return given.for_model(model)


def _scorer(data: LabelledImages) -> PixelScorer:
    if isinstance(data, DepthData):
        return DepthScorer(data, Depth(unit="metres"))
    assert isinstance(data, SegmentationData)
    return SegmentationScorer(data, data.classes)


def _work(candidate: Candidate, size: Size, backbone: Backbone) -> float:
    try:
        options.check_scale(candidate.scale, [size])
        return work_of(candidate.variant(size, backbone.patch), backbone.width)
    except InputError:
        return math.inf


def _row(search: Search, candidate: Candidate, chosen: Candidate) -> TunedRow:
    statistics, costs, summary = search.statistics[candidate], search.costs, search.scorer.summary
    plain = None if candidate == costs.baseline else search.statistics[costs.baseline]
    return TunedRow(
        name=candidate.name,
        k=candidate.k,
        scale=candidate.scale,
        refine=candidate.refine,
        lattice=candidate.has_lattice,
        own_head=candidate.trained and not candidate.has_lattice,
        precision=candidate.precision,
        arithmetic=search.arithmetics[candidate.precision],
        scores=scores_of(summary, statistics),
        change=changes_from(summary, statistics, plain),
        latency_ms=costs.ms(candidate),
        timed=costs.is_timed(candidate),
        fits=search.fits(candidate),
        chosen=candidate == chosen,
    )
