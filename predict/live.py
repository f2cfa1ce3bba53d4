"""Predict on a camera's or a stream's newest frame, again and again, into one result."""

import math
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

from phasebake.runtime.errors import InputError, PhasebakeError

from .frames import run_frames
from .recipe import Prepared, Recipe
from .results.in_place import result_in_place
from .results.records import Job
from .streams.address import Address
from .streams.stream import Arrival, LiveStream
from .video.files import USUAL_RATE, FrameTiming, Upright

_MILLISECOND = Fraction(1, 1000)


def run_live(
    recipe: Recipe,
    address: Address,
    out: Path,
    duration: float | None,
    is_stopped: Callable[[], bool],
    progress: Callable[[str], None],
) -> tuple[Job, dict[str, Any]]:
    """Returns the result's name and facts. `duration` is in seconds from the first frame."""
    progress(f"Connecting to {address}")
    with LiveStream(address) as stream:
        if (first := stream.newest(is_stopped)) is None:
            raise PhasebakeError(f"Stopped before {address} gave a frame. Nothing was written.")
        started = datetime.now().astimezone()
        upright = Upright(first.frame, str(address), recipe.predictor.bit_depth)
        end, longest_delay = first.time + (duration or math.inf), 0.0

        def groups() -> Iterator[list[tuple[int, Prepared]]]:
            # Not read ahead, as a file's are: a frame would then grow old while the one before it runs.
            arrival: Arrival | None = first
            stamp = -1
            while arrival:
                stamp = max(stamp + 1, round((arrival.time - first.time) / _MILLISECOND))
                yield [(stamp, recipe.prepare(upright(arrival.frame)))]
                arrival = stream.newest(lambda: is_stopped() or time.monotonic() >= end)

        def report(count: int, rate: float) -> None:
            progress(f"{address}: frame {count}, {rate:.1f} a second, {stream.dropped} dropped")

        def written(stamp: int) -> None:
            nonlocal longest_delay
            longest_delay = max(longest_delay, 1e3 * (time.monotonic() - first.time) - stamp)
            count_losses()

        def count_losses() -> None:
            result.facts |= {
                "dropped_frames": stream.dropped,
                "reconnections": stream.reconnections,
                "longest_delay_ms": round(longest_delay),
            }

        rate, aspect = stream.stream_facts
        timing = FrameTiming(Fraction(rate or USUAL_RATE), _MILLISECOND, upright.pixel_aspect(aspect))
        name = f"stream-{started:%Y%m%d-%H%M%S}"
        source = {"path": str(address), "started": started.isoformat()}
        with result_in_place(Job(Path(name), out, name), source, recipe.settings(is_video=True)) as result:
            try:
                run_frames(recipe, groups(), timing, result, report, written)
            except InputError as error:  # whose status would say that nothing could be read
                raise (PhasebakeError(str(error)) if result.facts["frames"] else error) from None
            count_losses()
            result.save_record(is_finished=True)
    return result.job, result.facts
