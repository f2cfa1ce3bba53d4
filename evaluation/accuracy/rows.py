"""The rows of one backend's table. Scores are kept for a later run; times, which go stale, are not."""

import json
import platform
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, replace

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.selection import Selection

from .. import metrics
from .advice import Scored
from .keys import key_of
from .methods import Kind, Method, time_sessions
from .opener import PLAIN, REFINED, UNIFORM, CannotMake, Opener
from .report import FLICKER, MethodScores, NotScored
from .scoring import Scorer

CHECKPOINT_SECONDS = 10.0


@dataclass(frozen=True)
class MethodRow:
    opener: Opener
    kind: Kind
    method: Method

    def name(self, size: Size | None = None) -> str:
        method, averaged = self.method, {"depth": "depths", "logits": "bin logits"}[self.opener.other_average]
        return self.opener.subject.prefix + {
            "random-shifts": f"{method.k} random shifts",
            "integer-shifts": f"{method.k} integer shifts",
            "enlarged": f"K=1 enlarged to {format_size(size)}" if size else "K=1 enlarged",
            "other-average": f"{method.graph_name} averaging {averaged}",
        }.get(self.kind, method.graph_name + f" {method.fusion}" * (method.fusion != PLAIN.fusion))

    @property
    def title(self) -> str:
        return f"{self.name()} on {self.opener.backend.name}"

    def controls(self, kinds: Sequence[Kind]) -> list["MethodRow"]:
        """Other uses of this row's time."""
        if self.method.k == 1 and not self.method.refine:
            return []
        manifest, own = self.opener.bundle.manifest, replace(self.method, fusion=PLAIN.fusion)
        task = manifest.model.task if manifest.head else None
        on_plain_image = own.scale == 1 and not own.refine
        refinable = task == "segmentation" and not own.refine
        possible: dict[Kind, list[tuple[Kind, Method]]] = {
            "random-shifts": [("random-shifts", own)] if on_plain_image else [],
            "integer-shifts": [("integer-shifts", own)] if on_plain_image else [],
            "enlarged": [("enlarged", own)],
            "other-average": [("other-average", own)] if task == "depth" else [],
            "uniform": [("uniform", UNIFORM)] if own.refine else [],
            "refined": [("refined", REFINED), ("enlarged", REFINED)] if refinable else [],
        }
        return [MethodRow(self.opener, *control) for kind in kinds for control in possible[kind]]

    def score(self) -> tuple[Size, str, list[np.ndarray]]:
        """The size that ran, what ran it, and each scorer's statistics."""
        headline, *others = self.opener.subject.scorers
        size, where, statistics = self._score(headline, None)
        return size, where, [statistics, *(self._score(scorer, size)[2] for scorer in others)]

    def _score(self, scorer: Scorer, size: Size | None) -> tuple[Size, str, np.ndarray]:
        """A damaged file is measured again."""
        opener, where, rows = self.opener, "", []
        key = key_of(platform.node(), opener.key, scorer.key, self.kind, self.method, size)
        path = opener.folder / f"scores-{key}.safetensors"
        with suppress(OSError, SafetensorError, ValueError, KeyError), safe_open(path, "numpy") as file:
            (height, width), where = json.loads((file.metadata() or {})["ran"])
            size, rows = (height, width), list(file.get_tensor("statistics"))
        if self.kind == "enlarged" and not size:
            self._say("finding the size")
            size = opener.size_as_slow_as(self.method, self._output)
        size, doing = size or opener.subject.size, "flicker, " * (scorer.headline == FLICKER)
        if len(rows) == scorer.count:
            return size, where, np.stack(rows)
        with closing(opener.open(self.kind, self.method, size)) as session:
            self._say(f"{doing}{len(rows)} of {scorer.count} {scorer.unit}")
            predictor, saved = Predictor(opener.bundle, Selection(session)), time.monotonic()
            ran = {"ran": json.dumps([size, session.where])}
            for row in scorer.statistics(predictor, range(len(rows), scorer.count)):
                rows.append(row)
                if len(rows) == scorer.count or time.monotonic() - saved > CHECKPOINT_SECONDS:
                    write_atomic(path, save({"statistics": np.stack(rows)}, ran))
                    self._say(f"{doing}{len(rows)} of {scorer.count} {scorer.unit}")
                    saved = time.monotonic()
            return size, session.where, np.stack(rows)

    def latency(self, size: Size, baseline: "MethodRow | None") -> tuple[float | None, float | None]:
        """Its milliseconds, and their ratio to the baseline's, with which it is timed in turn."""
        if self.opener.emulated:  # its time says nothing of any hardware
            return None, None
        if baseline and baseline.opener.usual_graph.frame != self.opener.usual_graph.frame:
            baseline = None  # the two times cover different work
        self._say("timing")
        with ExitStack() as stack:
            sessions = [stack.enter_context(closing(self.opener.open(self.kind, self.method, size)))]
            if baseline and baseline is not self:
                plain = baseline.opener.open("phases", PLAIN, baseline.opener.subject.size)
                sessions.append(stack.enter_context(closing(plain)))
            timings = time_sessions(sessions, self._output)
        return timings[0].median, timings[0].ratio_to(timings[-1]) if baseline else None

    @property
    def _output(self) -> str:
        return self.opener.subject.scorer.output(self.opener.usual_graph.output_names)

    def _say(self, step: str) -> None:
        self.opener.progress(f"{self.title}: {step}")


def table_of(openers: Sequence[Opener], controls: Sequence[Kind], skipped: list[NotScored]) -> list[Scored]:
    """Each subject's own graphs and their controls, against the plain K=1 of the first."""
    plain = MethodRow(openers[0], "phases", PLAIN)
    scored: dict[MethodRow, list[np.ndarray]] = {}
    table = []
    for opener in openers:
        own = [MethodRow(opener, "phases", opener.own_method(k)) for k in opener.subject.ks]
        # The controls match the cost of K=4, or else of the largest K.
        matched, scorers = next((row for row in own if row.method.k == 4), own[-1]), opener.subject.scorers
        for row in dict.fromkeys([plain] * (opener is plain.opener) + own + matched.controls(controls)):
            try:
                size, where, statistics = row.score()
                ms, ratio = row.latency(size, plain if row is plain or plain in scored else None)
            except CannotMake as error:
                skipped.append(NotScored(what=row.title, reason=str(error)))
                continue
            against = None if row.kind == "phases" else scored.get(matched)
            measured = list(zip(scorers, statistics, strict=True))
            flickers = (metrics.intervals(s.summary, rows) for s, rows in measured if s.headline == FLICKER)
            scores = MethodScores(
                name=row.name(size),
                bundle=str(opener.bundle.root),
                method=row.kind,
                **asdict(row.method),
                backend=opener.backend.name,
                where=where,
                precision=opener.precision,
                size=size,
                **opener.usual_graph.model_dump(include={"frame", "pixels", "yuv"}),
                scores={name: x for scorer, rows in measured for name, x in scorer.scores(rows).items()},
                flicker_interval=next(flickers, {}).get(FLICKER),
                change=_changes(measured, scored.get(plain)),
                change_from_phases=_changes(measured, against),
                against=None if against is None else matched.name(),
                breakdown=scorers[0].breakdown(statistics[0]),
                latency_ms=ms,
                relative_latency=ratio,
            )
            table.append(Scored(scores, statistics[0]))
            scored[row] = statistics
    return table


def _changes(
    measured: Sequence[tuple[Scorer, np.ndarray]], against: Sequence[np.ndarray] | None
) -> dict[str, metrics.Difference]:
    pairs = zip(measured, against or (), strict=False)
    return {name: x for (scorer, rows), other in pairs for name, x in scorer.changes(rows, other).items()}
