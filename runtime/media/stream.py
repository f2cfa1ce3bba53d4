"""Keep up with a camera or a live stream: decode every frame on a thread, and hold only the newest."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..errors import InputError
from .address import Address
from .images import check_pixels
from .video import import_av

logger = logging.getLogger("phasebake")

SILENCE_SECONDS = 10.0
FIRST_FRAME_SECONDS = 30.0
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.25, 5.0
_POLL_SECONDS = 0.1
_NETWORK_OPTIONS = {
    # Without "file", a playlist cannot name this machine's files.
    "protocol_whitelist": "http,https,tcp,tls,rtp,crypto",
    "rtsp_transport": "tcp",  # UDP loses packets, and so smears frames, whenever the model is busy
    "allowed_media_types": "video",
    "analyzeduration": "1000000",
}


class Arrival(NamedTuple):
    frame: Any
    time: float
    """Of `time.monotonic`."""


class LiveStream:
    """A failure before the first frame is an error. After it, the stream is reopened until closed."""

    def __init__(self, address: Address) -> None:
        self.address, self._av = address, import_av()
        self.dropped = self.reconnections = 0
        self.stream_facts: tuple[Any, Any] = (None, None)
        """Its frame rate and pixel aspect ratio, where it states them."""
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._newest: Arrival | None = None
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._keep_reading, daemon=True)

    def __enter__(self) -> "LiveStream":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join(1)  # a silent server holds it for longer, and it owns nothing of the result

    def newest(self, is_over: Callable[[], bool]) -> Arrival | None:
        """The newest frame that has not been taken, once there is one. None if it is over first."""
        with self._changed:
            while not is_over():
                if self._failure:
                    raise self._failure
                if arrival := self._newest:
                    self._newest = None
                    return arrival
                self._changed.wait(_POLL_SECONDS)
        return None

    def _keep_reading(self) -> None:
        try:
            self._read_and_reconnect()
        except Exception as error:  # it belongs to the thread that waits for frames
            self._failure = error

    def _read_and_reconnect(self) -> None:
        has_begun, wait = False, FIRST_RETRY_SECONDS
        while not self._closed.is_set():
            cause, is_flowing = "it ended", False
            try:
                for frame in self._frames():
                    if has_begun and not is_flowing:
                        self.reconnections += 1
                        logger.info("%s is back.", self.address)
                    has_begun = is_flowing = True
                    self._offer(Arrival(frame, time.monotonic()))
            except self._av.ExitError:
                cause = f"it was silent for {SILENCE_SECONDS:g} seconds"
            except self._av.FFmpegError as error:
                cause = error.strerror  # the whole error would quote the address
            if not has_begun:
                raise InputError(f"Cannot read {self.address}: {cause}.")
            if is_flowing and not self._closed.is_set():
                logger.warning("Lost %s: %s. Trying again.", self.address, cause)
            wait = FIRST_RETRY_SECONDS if is_flowing else min(2 * wait, LONGEST_RETRY_SECONDS)
            self._closed.wait(wait)

    def _frames(self) -> Iterator[Any]:
        """Of one connection."""
        is_camera, began, has_begun = self.address.scheme is None, time.monotonic(), False
        with self._av.open(
            self.address.whole,
            format="v4l2" if is_camera else None,
            container_options={} if is_camera else _NETWORK_OPTIONS,
            timeout=SILENCE_SECONDS,
            metadata_errors="replace",
        ) as container:
            if (container.duration or 0) > 0:
                raise InputError(f"{self.address} is a recording, not a live stream. Download it first.")
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                return
            self.stream_facts = stream.guessed_rate, stream.sample_aspect_ratio
            for packet in container.demux(stream):
                is_overdue = not has_begun and time.monotonic() - began > FIRST_FRAME_SECONDS
                if self._closed.is_set() or is_overdue:
                    return
                frames = []
                with suppress(self._av.InvalidDataError):  # a stream is joined between two key frames
                    frames = packet.decode()
                for frame in frames:
                    check_pixels((frame.height, frame.width), str(self.address))
                    has_begun = True
                    yield frame

    def _offer(self, arrival: Arrival) -> None:
        with self._changed:
            self.dropped += self._newest is not None
            self._newest = arrival
            self._changed.notify()
