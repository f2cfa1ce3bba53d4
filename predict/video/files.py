"""Read and write video with PyAV, which is imported only when a video is opened."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from phasebake.runtime.base.extras import install_command, require
from phasebake.runtime.errors import BackendUnavailable, InputError, PhasebakeError
from phasebake.runtime.images.loading import check_pixels

from .growing import GrowingFile
from .promise import Promise
from .upright import Decoded, Upright

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv"}
)
OLDEST_AV = 17
USUAL_RATE = Fraction(25)
# FFmpeg's code for BT.601, the matrix by which it converts RGB unless told otherwise.
_BT601 = 6
# Each frame is a part of its own, which plays without the file's end. Closing makes an MP4 an ordinary one.
_IN_PARTS = {
    "mp4": {"movflags": "hybrid_fragmented+frag_every_frame+empty_moov", "flush_packets": "1"},
    "matroska": {"cluster_size_limit": "0", "flush_packets": "1"},
}


def import_av() -> Any:
    require("video", "Video", "av")
    av = import_module("av")
    if int(av.__version__.partition(".")[0]) < OLDEST_AV:
        raise BackendUnavailable(
            f"PyAV {av.__version__} reads HD video in the wrong colours. Run: {install_command('video')}"
        )
    return av


@dataclass(frozen=True)
class FrameTiming:
    rate: Fraction
    time_base: Fraction
    pixel_aspect: Fraction


@dataclass(frozen=True)
class Video:
    """`frames` gives each frame's time stamp and its upright pixels."""

    timing: FrameTiming
    promise: Promise
    frames: Iterator[tuple[int, np.ndarray | Decoded]]


@contextmanager
def read_video(path: Path, bit_depth: int | None = None) -> Generator[Video]:
    with _errors(InputError, f"read {path}"):
        # A playlist under a video's name must not make FFmpeg open the addresses in it.
        container = import_av().open(
            str(path.absolute()), container_options={"protocol_whitelist": "file"}, metadata_errors="replace"
        )
    with container:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise InputError(f"Cannot read {path}: it holds no video that FFmpeg can decode.")
        check_pixels((stream.height, stream.width), str(path))
        rate = Fraction(stream.guessed_rate or stream.average_rate or USUAL_RATE)
        promise = Promise(container, stream, rate)
        decoded = _decode(container, stream, promise, path)
        if (first := next(decoded, None)) is None:
            raise InputError(f"Cannot read {path}: it has no frames.")
        upright = Upright(import_av(), first, str(path), bit_depth)
        timing = FrameTiming(
            rate, Fraction(stream.time_base), upright.pixel_aspect(stream.sample_aspect_ratio)
        )
        stamped = _stamped(chain([first], decoded), first, timing)
        yield Video(timing, promise, ((stamp, upright(frame)) for stamp, frame in stamped))


class VideoWriter:
    """RGB frames become H.264. Frames of one uint8 or uint16 plane are kept exactly, in FFV1.

    At any moment the file plays its first `frames` frames, which are all but the newest.
    """

    def __init__(self, path: Path, timing: FrameTiming, first: np.ndarray) -> None:
        self._av, self._timing = import_av(), timing
        lossless = first.ndim == 2
        self._format = "rgb24" if not lossless else "gray" if first.dtype == np.uint8 else "gray16le"
        self._reformatter = self._av.video.reformatter.VideoReformatter()
        self._file, self._muxed, self.frames = GrowingFile(path), 0, 0
        form = "matroska" if lossless else "mp4"
        with _errors():
            self._container = self._av.open(self._file, "w", form, container_options=_IN_PARTS[form])
            self._stream = self._container.add_stream("ffv1" if lossless else "libx264", rate=timing.rate)
        codec = self._stream.codec_context
        codec.height, codec.width = first.shape[:2]
        codec.time_base = self._stream.time_base = timing.time_base
        codec.sample_aspect_ratio = timing.pixel_aspect
        if lossless:
            codec.pix_fmt = self._format
        else:
            # 4:2:0 plays everywhere, but cannot hold an odd height or width.
            codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
            codec.colorspace = _BT601
            # Without zerolatency, the encoder holds back a dozen frames or more.
            codec.options = {"crf": "20", "preset": "veryfast", "tune": "zerolatency"}

    def write(self, stamp: int, pixels: np.ndarray) -> None:
        with _errors():
            frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format=self._format)
            frame = self._reformatter.reformat(frame, format=self._stream.codec_context.pix_fmt)
            frame.pts, frame.time_base = stamp, self._timing.time_base
            self._mux(frame)
        if self._muxed > 1:  # a part ends as the next begins, and a file with none may not open
            self._file.commit()
            self.frames = self._muxed - 1

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        # The error that ended the run says more than one that follows from it.
        later_errors = (OSError, PhasebakeError) if failure else ()
        # On this thread, Ctrl-C could be raised inside PyAV's call of `write`, which would drop those bytes.
        with suppress(*later_errors), ThreadPoolExecutor(1) as pool:
            pool.submit(self._finish).result()

    def _finish(self) -> None:
        with closing(self._file):
            with _errors(), self._container:
                self._mux(None)
            if self._muxed and not self._file.has_failed:
                self._file.commit()
                self.frames = self._muxed

    def _mux(self, frame: Any) -> None:
        packets = self._stream.encode(frame)
        self._container.mux(packets)
        self._muxed += len(packets)


def _decode(container: Any, stream: Any, promise: Promise, path: Path) -> Iterator[Any]:
    with _errors(InputError, f"read {path}"):
        for packet in container.demux():
            promise.see_packet(packet)
            for frame in packet.decode() if packet.stream is stream else ():
                promise.see_frame(frame)
                yield frame


def _stamped(frames: Iterator[Any], first: Any, timing: FrameTiming) -> Iterator[tuple[int, Any]]:
    period = max(1, round(1 / (timing.rate * timing.time_base)))
    start, stamp = first.pts or 0, -period
    for frame in frames:
        # Stamps must rise, which those of joined or raw streams do not.
        own = None if frame.pts is None else frame.pts - start
        stamp = own if own is not None and own > stamp else stamp + period
        yield stamp, frame


@contextmanager
def _errors(kind: type[PhasebakeError] = PhasebakeError, action: str = "write a video") -> Generator[None]:
    try:
        yield
    except import_av().FFmpegError as error:
        raise kind(f"Cannot {action}: {error.strerror}.") from error
