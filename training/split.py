"""Which images are trained on, and which are held out."""

from collections.abc import Sequence
from typing import NamedTuple

RUNS, SHORTEST_RUN = 4, 3


class HeldOutSplit(NamedTuple):
    training: list[int]
    held_out: list[int]


def split_in_runs(labelled: Sequence[int], held: int) -> HeldOutSplit:
    """Neighbouring files are often frames of one video, and would flatter a model that had seen the next."""
    runs = min(max(1, held // SHORTEST_RUN), RUNS)
    # Each run lies in the middle of its part of the training images.
    held_out = [
        labelled[position + (2 * (position * runs // held) + 1) * (len(labelled) - held) // (2 * runs)]
        for position in range(held)
    ]
    return HeldOutSplit(sorted(set(labelled) - set(held_out)), held_out)
