"""`eval`: score a bundle's graphs on labelled data, against K=1 and against controls of equal cost."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import safe_open

from ...runtime.backends.placement import Placement
from ...runtime.backends.registry import BACKENDS, named_backend
from ...runtime.bundle import Bundle
from ...runtime.bundle.manifest import Depth, class_count
from ...runtime.errors import BackendUnavailable, CheckFailed, InputError
from ...runtime.files import StrPath
from ...runtime.geometry.framing import nearest_size
from ...runtime.media.images import load_image
from ...runtime.progress import Progress, no_progress
from ...runtime.scratch import clear_leftovers, temporary_folder
from ...runtime.selection import check_request, select_session
from ...runtime.sizes import Size, SizeLike, format_size, parse_size
from ..data.class_table import MAX_CLASSES
from ..data.datasets import DepthData, SegmentationData
from ..data.homography import find_pairs
from ..metrics import paired_changes
from .measuring import measure
from .methods import BASELINE, REFINED, UNIFORM, CannotMake, Kind, Method, Opener, own_method
from .report import AccuracyReport, Difference, MethodScores, NotScored
from .scoring import DepthScorer, MatchingScorer, Scorer, SegmentationScorer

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
        return SegmentationScorer(data, count or MAX_CLASSES)
    if model.task == "depth":
        depths = DepthData(images, labels, scale=depth_scale, depth_range=depth_range)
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
    """Controls match the cost of K=4, or of the largest of `ks` without it. See docs/evaluation.md."""
    ks, placement = sorted(set(ks or bundle.ks)), placement or Placement()
    if controls and ks == [1] and not bundle.manifest.graphs[0].refine:
        raise InputError("The controls match the cost of a K above 1, and only K=1 is being scored.")
    if work_dir and work_dir.is_file():
        raise InputError(f"--work-dir must be a folder; {work_dir} is a file.")
    if size is None:
        size = nearest_size(load_image(scorer.first_image).shape[:2], bundle.sizes)
    size = parse_size(size)
    backends, skipped = _usable_backends(bundle, ks, size, backend, precision, placement)
    rows: list[MethodScores] = []
    with ExitStack() as stack:
        folder = work_dir or stack.enter_context(temporary_folder("the graphs and scores"))
        folder.mkdir(parents=True, exist_ok=True)
        clear_leftovers(folder)
        for name, arithmetic in backends.items():
            opener = Opener(bundle, size, BACKENDS[name], arithmetic, placement, folder, progress)
            rows += _score_backend(opener, _methods(opener, ks, controls), scorer, folder, skipped, progress)
    return AccuracyReport(
        task=bundle.manifest.model.task,
        layout=scorer.layout,
        count=scorer.count,
        unit=scorer.unit,
        headline=scorer.headline,
        void_share=scorer.void_share,
        classes_present=scorer.classes_present,
        depth_aligned=isinstance(scorer, DepthScorer) and scorer.depth.unit == "relative",
        rows=tuple(rows),
        skipped=tuple(skipped),
    )


def _usable_backends(
    bundle: Bundle,
    ks: list[int],
    size: Size,
    backend: str | None,
    precision: str | None,
    placement: Placement,
) -> tuple[dict[str, str], list[NotScored]]:
    """Each with the precision that it passed in."""
    if backend is not None:
        named_backend(backend)
    for k in ks:
        check_request(bundle, k, size, precision, placement)
    usable, skipped = {}, []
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
            skipped.append(NotScored(what=name, reason=str(error)))
            continue
        usable[session.backend] = session.graph.precision
        session.close()
    if not usable:
        reasons = "".join(f"\n  {skip.what}: {skip.reason}" for skip in skipped)
        raise BackendUnavailable(f"No backend can run this bundle here.{reasons}")
    return usable, skipped


def _methods(opener: Opener, ks: list[int], controls: Sequence[Kind]) -> list[Method]:
    manifest = opener.bundle.manifest
    own = [own_method(opener.graph(k)) for k in ks]
    matched, task = _matched(own), manifest.model.task if manifest.head else None

    def as_costly(kind: Kind, method: Method = matched) -> Method:
        return replace(method, kind=kind, fusion=BASELINE.fusion)

    on_plain_image = matched.scale == 1 and not matched.refine
    refinable = task == "segmentation" and not matched.refine
    possible: dict[Kind, list[Method]] = {
        "random-shifts": [as_costly("random-shifts")] * on_plain_image,
        "integer-shifts": [as_costly("integer-shifts")] * on_plain_image,
        "enlarged": [as_costly("enlarged")],
        "other-average": [as_costly("other-average")] * (task == "depth"),
        "uniform": [UNIFORM] * bool(matched.refine),
        "refined": [REFINED, as_costly("enlarged", REFINED)] * refinable,
    }
    return list(dict.fromkeys([BASELINE, *own, *(method for kind in controls for method in possible[kind])]))


def _matched(own: Sequence[Method]) -> Method:
    """The bundle's graph that the controls are set against."""
    return next((method for method in own if method.k == 4), own[-1])


def _score_backend(
    opener: Opener,
    methods: list[Method],
    scorer: Scorer,
    folder: Path,
    skipped: list[NotScored],
    progress: Progress,
) -> list[MethodScores]:
    rows: list[MethodScores] = []
    baseline: np.ndarray | None = None
    matched, of_matched = _matched([method for method in methods if method.kind == "phases"]), None

    def changes(statistics: np.ndarray, against: np.ndarray | None) -> dict[str, Difference]:
        found = {} if against is None else paired_changes(scorer.summary, statistics, against)
        return {name: Difference(**c._asdict()) for name, c in found.items() if not math.isnan(c.value)}

    for method in methods:
        what = f"{_name(method, opener)} on {opener.backend.name}"
        try:
            conditions, latency, statistics = measure(
                method, opener, scorer, folder, baseline is not None, lambda s, w=what: progress(f"{w}: {s}")
            )
        except CannotMake as error:
            skipped.append(NotScored(what=what, reason=str(error)))
            continue
        is_control = method.kind != "phases"
        rows.append(
            MethodScores(
                name=_name(method, opener, conditions.size),
                method=method.kind,
                k=method.k,
                fusion=method.fusion,
                scale=method.scale,
                refine=method.refine,
                against=_name(matched, opener) if is_control and of_matched is not None else None,
                backend=opener.backend.name,
                precision=opener.precision,
                scores={
                    name: None if math.isnan(value) else value
                    for name, value in scorer.summary(statistics.sum(axis=0)).items()
                },
                change=changes(statistics, baseline),
                change_from_phases=changes(statistics, of_matched if is_control else None),
                breakdown=scorer.breakdown(statistics),
                **conditions.model_dump(),
                **latency.model_dump(),
            )
        )
        baseline = statistics if method == BASELINE else baseline
        of_matched = statistics if method == matched else of_matched
    return rows


def _name(method: Method, opener: Opener, size: Size | None = None) -> str:
    averaged = {"depth": "depths", "logits": "bin logits"}[opener.other_average]
    return {
        "phases": method.graph_name + ("" if method.fusion == "uniform" else f" {method.fusion}"),
        "random-shifts": f"{method.k} random shifts",
        "integer-shifts": f"{method.k} integer shifts",
        "enlarged": f"K=1 enlarged to {format_size(size)}" if size else "K=1 enlarged",
        "other-average": f"{method.graph_name} averaging {averaged}",
        "uniform": method.graph_name,
        "refined": method.graph_name,
    }[method.kind]


def _class_count(bundle: Bundle) -> int | None:
    """None for a labels-only graph of a module, which records it nowhere."""
    manifest = bundle.manifest
    if channels := manifest.graphs[0].channels:
        return class_count(channels)
    if manifest.head:
        with safe_open(bundle.file(manifest.head), "numpy") as file:
            return class_count(len(file.get_tensor("bias")))
    return len(manifest.model.class_names) if manifest.model.class_names else None
