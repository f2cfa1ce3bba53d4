"""`eval`: score a bundle's graphs on labelled data, against K=1 and against controls of equal cost."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from safetensors import safe_open

from phasebake.common.progress import Progress, no_progress
from phasebake.common.temporary import temporary_folder
from phasebake.data.class_table import MAX_CLASSES
from phasebake.data.datasets import DepthData, SegmentationData
from phasebake.data.homography import find_pairs
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.registry import BACKENDS, named_backend
from phasebake.runtime.base.files import StrPath
from phasebake.runtime.base.scratch import clear_leftovers
from phasebake.runtime.base.sizes import SizeLike, parse_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Depth, class_count
from phasebake.runtime.errors import BackendUnavailable, CheckFailed, InputError
from phasebake.runtime.selection import check_request, select_session

from .methods import Kind, Opener
from .report import AccuracyReport, MethodScores, NotScored
from .rows import BackendRows
from .scoring import DepthScorer, MatchingScorer, Scorer, SegmentationScorer
from .subjects import Subject, subjects_of

CONTROLS: tuple[Kind, ...] = (
    "random-shifts",
    "integer-shifts",
    "enlarged",
    "other-average",
    "uniform",
    "refined",
)


def make_scorer(
    bundle: Bundle,
    images: StrPath,
    labels: StrPath | None = None,
    *,
    ignore_index: int | None = None,
    classes: StrPath | None = None,
    layout: str = "auto",
    depth_scale: float | None = None,
    depth_range: tuple[float, float] | None = None,
) -> Scorer:
    """Pair and check the data for the bundle's task."""
    model = bundle.manifest.model
    if model.task != "depth" and (depth_scale is not None or depth_range is not None):
        raise InputError(f"--depth-scale and --depth-range are for depth; this bundle gives {model.task}.")
    if model.task != "segmentation" and (
        ignore_index is not None or classes or layout not in ("auto", "folder")
    ):
        raise InputError(
            f"--classes, --ignore-index and --layout are for segmentation; this bundle gives {model.task}."
        )
    if model.task == "segmentation":
        count = _class_count(bundle)
        data = SegmentationData(
            images,
            labels,
            classes=count,
            names=model.class_names,
            labelling=model.labelling,
            table=classes,
            ignore_index=ignore_index,
            layout=layout,
        )
        data.bit_depth = bundle.bit_depth
        return SegmentationScorer(data, count or MAX_CLASSES)
    if model.task == "depth":
        depths = DepthData(images, labels, scale=depth_scale, depth_range=depth_range)
        depths.bit_depth = bundle.bit_depth
        return DepthScorer(depths, model.depth or Depth(unit="relative"))
    if model.task != "descriptors":
        raise InputError("This bundle's maps have no stated meaning to score. Export the module with a task.")
    if labels is not None:
        raise InputError("This bundle has no head: its descriptors are scored by matching, without --labels.")
    return MatchingScorer(find_pairs(Path(images)))


def evaluate(
    bundle: Bundle,
    scorer: Scorer,
    *,
    ks: Sequence[int] | None = None,
    controls: Sequence[Kind] = (),
    backend: str | None = None,
    size: SizeLike | None = None,
    precision: str | None = None,
    placement: Placement | None = None,
    work_dir: Path | None = None,
    progress: Progress = no_progress,
) -> AccuracyReport:
    """One bundle, at one size."""
    subjects = subjects_of([(bundle, scorer)], ks or (), () if size is None else [parse_size(size)])
    return compare(subjects, controls, backend, precision, placement or Placement(), work_dir, progress)


def compare(
    subjects: Sequence[Subject],
    controls: Sequence[Kind],
    backend: str | None,
    precision: str | None,
    placement: Placement,
    work_dir: Path | None,
    progress: Progress,
) -> AccuracyReport:
    """Each row is set against the plain K=1 of the first subject. See docs/evaluation.md."""
    if controls and all(list(one.ks) == [1] and not one.bundle.manifest.graphs[0].refine for one in subjects):
        raise InputError("The controls match the cost of a K above 1, and only K=1 is being scored.")
    if work_dir and work_dir.is_file():
        raise InputError(f"--work-dir must be a folder; {work_dir} is a file.")
    by_backend: dict[str, list[tuple[Subject, str]]] = {}
    skipped: list[NotScored] = []
    for subject in subjects:
        for name, arithmetic in _usable_backends(subject, backend, precision, placement, skipped).items():
            by_backend.setdefault(name, []).append((subject, arithmetic))
    rows: list[MethodScores] = []
    with ExitStack() as stack:
        folder = work_dir or stack.enter_context(temporary_folder("the graphs and scores"))
        folder.mkdir(parents=True, exist_ok=True)
        clear_leftovers(folder)
        for name, usable in by_backend.items():
            table = BackendRows(folder, skipped, progress)
            for subject, arithmetic in usable:
                opener = Opener(
                    subject.bundle,
                    subject.size,
                    BACKENDS[name],
                    arithmetic,
                    placement,
                    folder,
                    subject.scorer.images,
                    progress,
                )
                table.add(subject, opener, controls, with_baseline=subject is usable[0][0])
            rows += table.rows
    scorer = subjects[0].scorer
    return AccuracyReport(
        task=subjects[0].bundle.manifest.model.task,
        layout=scorer.layout,
        count=scorer.count,
        unit=scorer.unit,
        headline=scorer.headline,
        void_share=scorer.void_share,
        classes_present=scorer.classes_present,
        depth_aligned=any(
            isinstance(one.scorer, DepthScorer) and one.scorer.depth.unit == "relative" for one in subjects
        ),
        rows=tuple(rows),
        skipped=tuple(dict.fromkeys(skipped)),
    )


def _usable_backends(
    subject: Subject,
    backend: str | None,
    precision: str | None,
    placement: Placement,
    skipped: list[NotScored],
) -> dict[str, str]:
    """Each with the precision that it passed in. The others are added to `skipped`."""
    bundle, ks, size = subject.bundle, subject.ks, subject.size
    if backend is not None:
        named_backend(backend)
    for k in ks:
        check_request(bundle, k, size, precision, placement)
    usable = {}
    usual = [name for name, b in BACKENDS.items() if not (b.only_when_named or b.ruled_out_by(placement))]
    for name in [backend] if backend else usual:
        if not backend and (reason := BACKENDS[name].why_absent(placement)):
            skipped.append(NotScored(what=name, reason=reason))
            continue
        try:
            session = select_session(bundle, ks[0], size, name, precision, placement).session
        except (BackendUnavailable, CheckFailed, InputError) as error:
            # A model can be beyond this CPU's BF16. Any other failed check is a fault.
            if backend or (isinstance(error, CheckFailed) and not BACKENDS[name].arithmetics):
                raise
            skipped.append(NotScored(what=subject.prefix + name, reason=str(error)))
            continue
        usable[session.backend] = session.graph.precision
        session.close()
    if not usable:
        reasons = "".join(f"\n  {skip.what}: {skip.reason}" for skip in skipped)
        raise BackendUnavailable(f"No backend can run this bundle here.{reasons}")
    return usable


def _class_count(bundle: Bundle) -> int | None:
    """None for a labels-only graph of a module, which records it nowhere."""
    manifest = bundle.manifest
    if channels := manifest.graphs[0].channels:
        return class_count(channels)
    if manifest.head:
        with safe_open(bundle.file(manifest.head), "numpy") as file:
            return class_count(len(file.get_tensor("bias")))
    return len(manifest.model.class_names) if manifest.model.class_names else None
