"""The ways to spend a model's time that `eval` and `tune` compare, and their timing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle.manifest import method_name

from ..bench.timing import Entrant, Timing, time_in_turn

Kind = Literal["phases", "random-shifts", "integer-shifts", "enlarged", "other-average", "uniform", "refined"]
TIMING_ROUNDS = 5


@dataclass(frozen=True)
class Method:
    """By default, the plain model: one pass over the image as it is."""

    k: int = 1
    scale: float = 1.0
    refine: float | None = None
    fusion: str = "uniform"

    @property
    def graph_name(self) -> str:
        return method_name(self.k, self.scale, self.refine)

    @property
    def passes(self) -> float:
        """Roughly its time over the plain model's."""
        return self.scale**2 * (self.k + (self.refine or 0))


def noise_entrant(session: Session, outputs: Sequence[str]) -> Entrant:
    """A graph's time does not depend on what it is shown."""
    held = session.graph.output_names  # another bundle's graph may lack the output that is scored
    noise = np.random.default_rng(0).integers(0, 256, session.graph.images_shape, np.uint8)
    return Entrant(session, noise, [name for name in outputs if name in held] or held[:1])


def time_sessions(sessions: Sequence[Session], *outputs: str, rounds: int = TIMING_ROUNDS) -> list[Timing]:
    return time_in_turn([noise_entrant(session, outputs) for session in sessions], rounds)
