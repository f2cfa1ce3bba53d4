"""The slow steps of a search, each named in the progress that it shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from phasebake.common.progress import Progress
from phasebake.runtime.bundle import Bundle

from .candidates import Candidate
from .choice import merit
from .split import Split
from .timings import Trial
from .trainer import Weights
from .trials import Trials


class Stages:
    """A progress callback that puts the present stage before each of its steps."""

    def __init__(self, on_stage: Progress, on_step: Progress) -> None:
        self._on_stage, self._on_step, self._stage = on_stage, on_step, ""

    def begin(self, stage: str) -> None:
        self._stage = stage
        self._on_stage(stage)

    def __call__(self, step: str) -> None:
        self._on_step(f"{self._stage}: {step[:1].lower()}{step[1:]}")


@dataclass
class Laboratory:
    """`trained_as` is the candidate whose weights another runs with."""

    trials: Trials
    split: Split
    stages: Stages
    finished: Path
    """Where a finished bundle waits, until it is known to keep to the budget."""

    def settle_layers(self, plain: Candidate, choices: Sequence[int]) -> int:
        """How many blocks every head reads. More take no time to speak of, so the better score decides."""
        scores, merits = self.trials.scores, {}
        for layers in choices:
            blocks = "block" if layers == 1 else f"{layers} blocks"
            self.stages.begin(f"Fitting a head on the last {blocks}, with {len(self.split.training)} images")
            scores.trainer.recipe = replace(scores.trainer.recipe, layers=layers)
            merits[layers] = merit(scores.scorer, scores.statistics(plain, self.weights(plain)))
        scores.trainer.recipe = replace(scores.trainer.recipe, layers=max(merits, key=merits.__getitem__))
        return scores.trainer.recipe.layers

    def weights(self, candidate: Candidate) -> Weights:
        return self.trials.scores.trainer.weights(candidate, self.split.training, self.split.training)

    def score(self, candidate: Candidate, trained_as: Candidate) -> np.ndarray:
        self.stages.begin(f"{'Training and scoring' if candidate.trained else 'Scoring'} {candidate.name}")
        return self.trials.scores.statistics(candidate, self.weights(trained_as))

    def try_out(self, candidate: Candidate, trained_as: Candidate) -> Trial:
        self.stages.begin(f"Exporting and timing {candidate.name} in {candidate.precision}")
        return self.trials.run(candidate, self.weights(trained_as))

    def finish(self, candidate: Candidate) -> Trial:
        trainer = self.trials.scores.trainer
        if candidate.trained or not trainer.given_head:
            self.stages.begin(f"Training {candidate.name} again, with the held-out images too")
        for_lattice = sorted(self.split.training + self.split.held_out)
        weights = trainer.weights(candidate, range(len(trainer.data)), for_lattice)
        self.stages.begin(f"Exporting, validating and timing {candidate.name} in {candidate.precision}")
        return self.trials.time_bundle(Bundle(self.trials.export(candidate, weights, self.finished)))
