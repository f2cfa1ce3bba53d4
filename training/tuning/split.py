"""Which images the search trains on, and which it holds out."""

from collections.abc import Sequence
from typing import NamedTuple

from phasebake.runtime.errors import InputError

LEAST_IMAGES = 4
RUNS, SHORTEST_RUN = 4, 3
# More would slow the search and hardly change its choice. The last fit of the head takes them all.
MOST_HELD_OUT, MOST_TRAINING = 64, 192


class Split(NamedTuple):
    training: list[int]
    held_out: list[int]


def split_in_runs(labelled: Sequence[int], share: float) -> Split:
    """Neighbouring files are often frames of one video, and would flatter a head that had seen the next."""
    if (count := len(labelled)) < LEAST_IMAGES:
        raise InputError(
            f"`tune` needs {LEAST_IMAGES} labelled images to hold some out, and only {count} here "
            "have a pixel that is not void."
        )
    held = min(max(2, round(count * share)), MOST_HELD_OUT, count - 2)
    runs = min(max(1, held // SHORTEST_RUN), RUNS)
    # Each run lies in the middle of its part of the training images.
    held_out = [
        labelled[position + (2 * (position * runs // held) + 1) * (count - held) // (2 * runs)]
        for position in range(held)
    ]
    rest = sorted(set(labelled) - set(held_out))
    taken = min(len(rest), MOST_TRAINING)
    return Split([rest[position * len(rest) // taken] for position in range(taken)], held_out)
