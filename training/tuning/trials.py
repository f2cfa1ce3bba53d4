"""Export a candidate, and time it on the backend that would run it here."""

import platform
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from phasebake.evaluation.accuracy.methods import time_sessions
from phasebake.exporter.pipeline import CALIBRATION_PHOTOS, Exported, export
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.files import digest_of, write_atomic
from phasebake.runtime.base.scratch import scratch_path
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import MANIFEST_NAME
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.machine.cpu import cpu_name
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.selection import Selection

from .candidates import Candidate
from .held_out_scores import HeldOutScores
from .machine import Machine
from .timings import Pace, Trial
from .trainer import Weights

TIMING_ROUNDS = 9


@dataclass
class Trials:
    """Call `start` first: the backend that takes the baseline runs every other graph."""

    scores: HeldOutScores
    machine: Machine
    photos: Sequence[int]
    """The images that an export may measure its ranges on."""
    outputs: Sequence[str]
    stack: ExitStack
    pace: Pace = field(default_factory=Pace)
    baseline: Session = field(init=False)
    _baseline_key: str = field(init=False)

    def start(self, candidate: Candidate, weights: Weights) -> None:
        trainer, self._baseline_key = self.scores.trainer, self._key(candidate, weights)
        if not (self._baseline_folder / MANIFEST_NAME).is_file():
            self.export(candidate, weights, self._baseline_folder, for_timing=True)
        selection = self.machine.open(
            Bundle(self._baseline_folder), self.machine.backend, trainer.folder / "compiled"
        )
        self.baseline = self.stack.enter_context(closing(selection.session))
        selection.announce([trainer.size])

    def run(self, candidate: Candidate, weights: Weights) -> Trial:
        """The plain model is always timed anew, and a stored timing holds only if that has not moved."""
        folder, key = self.scores.trainer.folder, self._key(candidate, weights)
        where = (platform.node(), cpu_name(), self.baseline.identity, self._baseline_key)
        path, stored = folder / f"trial-{digest_of(where, key)[:32]}.json", None
        with suppress(OSError, ValueError):
            stored = Trial.model_validate_json(path.read_bytes())
        if key == self._baseline_key:
            trial = self._measure(Bundle(self._baseline_folder), self.baseline, stored)
        elif stored and self.pace.holds_for(stored.baseline_ms):
            return stored
        else:
            with scratch_path(folder, folder=True) as scratch:
                bundle = Bundle(self.export(candidate, weights, scratch / "bundle", for_timing=True))
                with closing(self.machine.open(bundle, self.baseline.backend, scratch).session) as session:
                    trial = self._measure(bundle, session, stored)
        write_atomic(path, trial.model_dump_json())
        return trial

    def export(self, candidate: Candidate, weights: Weights, out: Path, for_timing: bool = False) -> Exported:
        trainer = self.scores.trainer
        one_will_do = for_timing and not PRECISIONS[candidate.precision].quantized
        count = 1 if one_will_do else min(len(self.photos), CALIBRATION_PHOTOS)
        spread = (self.photos[position * len(self.photos) // count] for position in range(count))
        return export(
            trainer.model(weights.head),
            fusion=weights.lattice,
            k=candidate.k,
            scale=candidate.scale,
            refine=candidate.refine,
            precision=candidate.precision,
            size=trainer.size,
            outputs=self.outputs,
            images=[trainer.data.pairs[index].image for index in spread],
            bit_depth=trainer.data.bit_depth,
            out=out,
            engines=False,
            progress=trainer.progress,
        )

    def time_bundle(self, bundle: Bundle) -> Trial:
        """Its engine or compiled model is kept where `predict` will look for it."""
        with closing(self.machine.open(bundle, self.baseline.backend, None).session) as session:
            return self._time(session)

    def _time(self, session: Session) -> Trial:
        sessions = [session] if session is self.baseline else [session, self.baseline]

        def measure() -> Trial:
            self.scores.trainer.progress("timing")
            timings = time_sessions(sessions, *self.outputs, rounds=TIMING_ROUNDS)
            own, plain, arithmetic = timings[0], timings[-1], session.graph.precision
            return Trial(
                ms=own.median, baseline_ms=plain.median, ratio=own.ratio_to(plain), arithmetic=arithmetic
            )

        return self.pace.time(measure)

    def _measure(self, bundle: Bundle, session: Session, stored: Trial | None) -> Trial:
        trial = self._time(session)
        if not PRECISIONS[trial.arithmetic].quantized:
            return trial
        if stored:
            return trial.model_copy(update={"statistics": stored.statistics})
        rows = self.scores.scorer.statistics_of(Predictor(bundle, Selection(session)), self.scores.indices)
        return trial.model_copy(update={"statistics": [row.tolist() for row in rows]})

    @property
    def _baseline_folder(self) -> Path:
        return self.scores.trainer.folder / f"baseline-{self._baseline_key}"

    def _key(self, candidate: Candidate, weights: Weights) -> str:
        trainer, files = self.scores.trainer, [path and path.name for path in weights]
        return digest_of(trainer.key, trainer.size, candidate, files, self.outputs, self.scores.indices)[:32]
