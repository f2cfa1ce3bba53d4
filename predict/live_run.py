"""Predict on a camera's or a stream's newest frame, again and again, into one result."""

import math
import time
from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction
from pathlib import Path

from phasebake.common.progress import Progress
from phasebake.runtime.errors import InputError, PhasebakeError

from .pipeline import Picture, PredictionPipeline
from .report import PredictionReport, Throughput
from .results.drafts import Draft, kept_if_cut_short
from .results.naming import results_folder
from .results.records import Job
from .results.writers import FrameWriter
from .streams.address import read_address
from .streams.stream import Arrival, LiveStream
from .video.files import USUAL_RATE, FrameTiming, import_av
from .video.upright import Upright

_MILLISECOND = Fraction(1, 1000)
_REPORTED = ("size", "frames", "dropped_frames", "reconnections", "longest_delay_ms")


class LiveRun:
    """`duration` is in seconds from the first frame."""

    def __init__(self, address: str, out: Path, duration: float | None) -> None:
        self.report = PredictionReport(results_folder(out))
        self._address, self._duration, self._is_stopped = read_address(address), duration, False
        if duration is not None and not 0 < duration < math.inf:
            raise InputError(f"--duration is a number of seconds above 0; got {duration:g}.")
        import_av()

    def stop(self) -> None:
        """The run then ends with whole files. A signal's handler may call this."""
        self._is_stopped = True

    def run(self, pipeline: PredictionPipeline, progress: Progress) -> None:
        progress(f"Connecting to {self._address}")
        with LiveStream(self._address) as stream:
            if (first := stream.newest(lambda: self._is_stopped)) is None:
                raise PhasebakeError(f"Stopped before {self._address} gave a frame. Nothing was written.")
            started = datetime.now().astimezone()
            name = f"stream-{started:%Y%m%d-%H%M%S}"
            source = {"path": str(self._address), "started": started.isoformat()}
            draft = Draft(Job(Path(name), self.report.out, name), source, pipeline.settings(is_video=True))
            with kept_if_cut_short(draft):
                try:
                    self._follow(stream, first, draft, pipeline, progress)
                except InputError as error:  # whose status would say that nothing could be read
                    raise (PhasebakeError(str(error)) if draft.facts.get("frames") else error) from None
                draft.save_record()
        facts = {name: draft.facts[name] for name in _REPORTED}
        self.report.written.append({"input": str(self._address), "name": draft.job.name, **facts})

    def summary(self) -> str:
        (facts,) = self.report.written
        return (
            f"{facts['frames']} frames written to {self.report.out / facts['name']}.*. "
            f"Dropped: {facts['dropped_frames']}. Reconnections: {facts['reconnections']}. "
            f"Longest delay: {facts['longest_delay_ms']} ms."
        )

    def _follow(
        self,
        stream: LiveStream,
        first: Arrival,
        draft: Draft,
        pipeline: PredictionPipeline,
        progress: Progress,
    ) -> None:
        upright = Upright(import_av(), first.frame, str(self._address), pipeline.predictor.bit_depth)
        rate, aspect = stream.stream_facts
        timing = FrameTiming(Fraction(rate or USUAL_RATE), _MILLISECOND, upright.pixel_aspect(aspect))
        end = first.time + (self._duration or math.inf)

        def batches() -> Iterator[list[tuple[int, Picture]]]:
            # Not read ahead, as a file's are: a frame would then grow old while the one before it runs.
            arrival: Arrival | None = first
            stamp = -1
            while arrival:
                stamp = max(stamp + 1, round((arrival.time - first.time) / _MILLISECOND))
                yield [(stamp, pipeline.prepare(upright(arrival.frame)))]
                arrival = stream.newest(lambda: self._is_stopped or time.monotonic() >= end)

        def report(count: int, rate: float) -> None:
            progress(f"{self._address}: frame {count}, {rate:.1f} a second, {stream.dropped} dropped")

        def count_losses(delay_ms: int = 0) -> None:
            draft.facts |= {
                "dropped_frames": stream.dropped,
                "reconnections": stream.reconnections,
                "longest_delay_ms": max(delay_ms, draft.facts.get("longest_delay_ms", 0)),
            }

        def written(stamp: int) -> None:
            pace.count_frame()
            count_losses(round(1e3 * (time.monotonic() - first.time)) - stamp)

        pace = Throughput(report)
        with FrameWriter(draft, timing, written) as writer:
            pipeline.run(batches(), writer.write, is_video=True)
        count_losses()
