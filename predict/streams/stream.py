"""Keep up with a camera or a live stream: decode every frame on a thread, and hold only the newest."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from phasebake.runtime.errors import InputError
from phasebake.runtime.images.loading import check_pixels

from ..video.files import import_av
from .address import Address
from .connecting import IsRecording, connected
from .fetching import Lost

logger = logging.getLogger("phasebake")

FIRST_FRAME_SECONDS = 30.0
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.25, 5.0
_POLL_SECONDS = 0.1


class Arrival(NamedTuple):
    frame: Any
    time: float
    """Of `time.monotonic`."""


class LiveStream:
    """A failure before the first frame is an error. After it, the stream is reopened until it has an end."""

    def __init__(self, address: Address, silence_seconds: float = 10.0) -> None:
        self.address, self._av, self._silence_seconds = address, import_av(), silence_seconds
        self.dropped = self.reconnections = 0
        self.stream_facts: tuple[Any, Any] = (None, None)
        """Its frame rate and pixel aspect ratio, where it states them."""
        self._closed = threading.Event()
        self._newest: SimpleQueue[Arrival] = SimpleQueue()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._keep_reading, daemon=True)

    def __enter__(self) -> "LiveStream":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join(1)  # a silent server holds it for longer, and it owns nothing of the result

    def newest(self, is_over: Callable[[], bool]) -> Arrival | None:
        """The newest frame that has not been taken, once there is one. None if it ends first."""
        while not is_over():
            if not self._thread.is_alive() and self._newest.empty():
                if self._failure:
                    raise self._failure
                break
            with suppress(Empty):
                return self._newest.get(timeout=_POLL_SECONDS)
        return None

    def _keep_reading(self) -> None:
        try:
            self._read_and_reconnect()
        except Exception as error:  # it belongs to the thread that waits for frames
            self._failure = error

    def _read_and_reconnect(self) -> None:
        has_begun, wait, told = False, FIRST_RETRY_SECONDS, None
        while not self._closed.is_set():
            cause, is_flowing = "it ended", False
            try:
                for frame in self._frames():
                    if has_begun and not is_flowing:
                        self.reconnections += 1
                        logger.info("%s is back.", self.address)
                    has_begun = is_flowing = True
                    with suppress(Empty):
                        self._newest.get_nowait()
                        self.dropped += 1
                    self._newest.put(Arrival(frame, time.monotonic()))
            except Lost as error:
                cause = str(error)
            except IsRecording:
                if not has_begun:
                    raise InputError(
                        f"{self.address} is a recording, not a live stream. Download it first."
                    ) from None
                logger.info("%s has ended: it now gives a recording.", self.address)
                return
            if not has_begun:
                raise InputError(f"Cannot read {self.address}: {cause}.")
            if (is_flowing or cause != told) and not self._closed.is_set():
                logger.warning("Lost %s: %s. Trying again.", self.address, told := cause)
            wait = FIRST_RETRY_SECONDS if is_flowing else min(2 * wait, LONGEST_RETRY_SECONDS)
            self._closed.wait(wait)

    def _frames(self) -> Iterator[Any]:
        """Of one connection."""
        began, has_begun = time.monotonic(), False

        def is_over() -> bool:
            return self._closed.is_set() or (not has_begun and time.monotonic() - began > FIRST_FRAME_SECONDS)

        with connected(self._av, self.address, self._silence_seconds, is_over) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                return
            self.stream_facts = stream.guessed_rate, stream.sample_aspect_ratio
            for packet in container.demux(stream):
                if is_over():
                    return
                frames = []
                with suppress(self._av.InvalidDataError):  # a stream is joined between two key frames
                    frames = packet.decode()
                for frame in frames:
                    check_pixels((frame.height, frame.width), str(self.address))
                    has_begun = True
                    if stream.codec_context.name == "rawvideo":
                        frame.make_writable()  # a copy: it lies in a camera's memory, which closing unmaps
                    yield frame
