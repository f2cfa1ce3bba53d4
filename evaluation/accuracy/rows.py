"""The rows of one backend's table: each subject's own graphs, and their controls."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from phasebake.common.progress import Progress
from phasebake.runtime.base.sizes import Size, format_size

from .measuring import measure
from .methods import BASELINE, REFINED, UNIFORM, CannotMake, Kind, Method, Opener, own_method
from .report import MethodScores, NotScored, changes_from, scores_of
from .subjects import Subject


@dataclass
class BackendRows:
    folder: Path
    skipped: list[NotScored]
    progress: Progress
    rows: list[MethodScores] = field(default_factory=list)
    _baseline: Opener | None = None
    _of_baseline: np.ndarray | None = None

    def add(self, subject: Subject, opener: Opener, controls: Sequence[Kind], with_baseline: bool) -> None:
        own = [own_method(opener.graph(k)) for k in subject.ks]
        # The controls match the cost of K=4, or else of the largest K.
        matched, of_matched = next((method for method in own if method.k == 4), own[-1]), None
        methods = [BASELINE] * with_baseline + own + _controls(opener, matched, controls)
        summary, prefix = subject.scorer.summary, subject.prefix
        for method in dict.fromkeys(methods):
            what = f"{prefix}{_name(method, opener)} on {opener.backend.name}"
            is_baseline = with_baseline and method == BASELINE
            try:
                conditions, latency, statistics = measure(
                    method,
                    opener,
                    subject.scorer,
                    self.folder,
                    opener if is_baseline else self._baseline,
                    lambda step, what=what: self.progress(f"{what}: {step}"),
                )
            except CannotMake as error:
                self.skipped.append(NotScored(what=what, reason=str(error)))
                continue
            against = None if method.kind == "phases" else of_matched
            self.rows.append(
                MethodScores(
                    name=prefix + _name(method, opener, conditions.size),
                    bundle=str(subject.bundle.root),
                    method=method.kind,
                    k=method.k,
                    fusion=method.fusion,
                    scale=method.scale,
                    refine=method.refine,
                    against=None if against is None else prefix + _name(matched, opener),
                    backend=opener.backend.name,
                    precision=opener.precision,
                    scores=scores_of(summary, statistics),
                    change=changes_from(summary, statistics, self._of_baseline),
                    change_from_phases=changes_from(summary, statistics, against),
                    breakdown=subject.scorer.breakdown(statistics),
                    **conditions.model_dump(),
                    **latency.model_dump(),
                )
            )
            if is_baseline:
                self._baseline, self._of_baseline = opener, statistics
            of_matched = statistics if method == matched else of_matched


def _controls(opener: Opener, matched: Method, kinds: Sequence[Kind]) -> list[Method]:
    if matched.k == 1 and not matched.refine:
        return []
    manifest = opener.bundle.manifest
    task = manifest.model.task if manifest.head else None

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
    return [method for kind in kinds for method in possible[kind]]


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
