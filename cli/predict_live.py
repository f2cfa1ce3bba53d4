"""`predict` on a camera or a live stream."""

import math
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from phasebake.predict.live import run_live
from phasebake.predict.recipe import Recipe
from phasebake.predict.streams.address import read_address
from phasebake.predict.video.files import import_av
from phasebake.runtime.errors import InputError

from .output import steps
from .predict_report import print_report
from .signals import STOP_SIGNALS, handling

REPORTED = ("size", "frames", "dropped_frames", "reconnections", "longest_delay_ms")


def predict_live(
    loaded: Callable[[], AbstractContextManager[Recipe]],
    given: str,
    out: Path,
    duration: float | None,
    json: bool,
) -> None:
    address = read_address(given)
    if duration is not None and not 0 < duration < math.inf:
        raise InputError(f"--duration is a number of seconds above 0; got {duration:g}.")
    import_av()
    # A signal is the usual end of a stream, so it finishes the files and does not abandon them.
    received: list[int] = []
    with loaded() as recipe, steps() as progress, handling([signal.SIGINT, *STOP_SIGNALS], received.append):
        job, facts = run_live(recipe, address, out, duration, lambda: bool(received), progress)
    if json:
        written = {"input": str(address), "name": job.name} | {name: facts[name] for name in REPORTED}
        print_report(out, {"written": [written]})
    else:
        print(
            f"{facts['frames']} frames written to {job.path('.*')}. Dropped: {facts['dropped_frames']}. "
            f"Reconnections: {facts['reconnections']}. Longest delay: {facts['longest_delay_ms']} ms."
        )
