"""`eval`: score a bundle's graphs on a folder of images, against K=1 and against controls of equal cost."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import get_args

from phasebake.common.progress import Progress, no_progress
from phasebake.common.temporary import temporary_folder
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.registry import BACKENDS, named_backend
from phasebake.runtime.base.scratch import clear_leftovers
from phasebake.runtime.errors import BackendUnavailable, CheckFailed, InputError
from phasebake.runtime.selection import check_request, select_session

from .advice import advise
from .methods import Kind
from .opener import Opener
from .report import FLICKER, AccuracyReport, NotScored
from .rows import table_of
from .scoring import DepthScorer
from .subjects import Subject

CONTROLS: tuple[Kind, ...] = tuple(kind for kind in get_args(Kind) if kind != "phases")


def evaluate(
    subjects: Sequence[Subject],
    *,
    controls: Sequence[Kind] = (),
    backend: str | None = None,
    precision: str | None = None,
    placement: Placement | None = None,
    work_dir: Path | None = None,
    progress: Progress = no_progress,
) -> AccuracyReport:
    """Each row is set against the plain K=1 of the first subject. See docs/reference/measuring.md."""
    if controls and all(list(one.ks) == [1] and not one.bundle.manifest.graphs[0].refine for one in subjects):
        raise InputError("The controls match the cost of a K above 1, and only K=1 is being scored.")
    if work_dir and work_dir.is_file():
        raise InputError(f"--work-dir must be a folder; {work_dir} is a file.")
    by_backend: dict[str, list[Opener]] = {}
    skipped: list[NotScored] = []
    placement, scorer = placement or Placement(), subjects[0].scorer
    with nullcontext(work_dir) if work_dir else temporary_folder("the graphs and scores") as folder:
        for subject in subjects:
            for name, arithmetic in _usable_backends(subject, backend, precision, placement, skipped).items():
                opener = Opener(subject, BACKENDS[name], arithmetic, placement, folder, progress)
                by_backend.setdefault(name, []).append(opener)
        folder.mkdir(parents=True, exist_ok=True)
        clear_leftovers(folder)
        tables = [table_of(openers, controls, skipped) for openers in by_backend.values()]
    # The first of the fullest is on the backend that `predict` would take.
    advice = advise(max(tables, key=len), scorer, len(tables) > 1)
    if advice is None and scorer.headline == FLICKER:
        raise InputError(
            "Flicker leaves out a patch at each edge, and at the graph's size that is all of these images."
        )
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
        rows=tuple(one.row for table in tables for one in table),
        skipped=tuple(dict.fromkeys(skipped)),
        advice=advice,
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
