"""Hold a video against its header. FFmpeg reads a file that was cut short to its end without an error."""

from fractions import Fraction
from typing import Any

# Containers round their lengths, and some leave out the last frame's own time.
_FRAMES_FORGIVEN = 2.5
# The most that Matroska adds to a packet, with its share of a cluster's header.
_MATROSKA_BYTES_A_PACKET = 32


class Promise:
    """Give it each packet and each frame. Lengths are compared as times, since frames need not be even."""

    def __init__(self, container: Any, stream: Any, rate: Fraction) -> None:
        self.frames = 0
        self._stream, self._rate, self._format = stream, rate, container.format.name
        self._seconds, self._of_video = _stated_length(container, stream)
        self._start: float | None = None
        self._video_end = self._any_end = 0.0
        self._position: int | None = None
        self._unexplained_bytes = 0

    def see_packet(self, packet: Any) -> None:
        if packet.pts is not None:
            self._any_end = max(
                self._any_end, float((packet.pts + (packet.duration or 0)) * packet.time_base)
            )
        if packet.pos is not None and packet.size:
            self._unexplained_bytes += 0 if self._position is None else packet.pos - self._position
            self._position = packet.pos + packet.size + _MATROSKA_BYTES_A_PACKET

    def see_frame(self, frame: Any) -> None:
        self.frames += 1
        if frame.pts is not None:
            time = float(frame.pts * self._stream.time_base)
            self._start = time if self._start is None else self._start
            own = float((frame.duration or 0) * self._stream.time_base)
            self._video_end = max(self._video_end, time + max(own, float(1 / self._rate)))

    @property
    def expected_frames(self) -> int:
        """0 where the header does not say."""
        return self._stream.frames or round(max(0.0, self._seconds - (self._start or 0)) * self._rate)

    @property
    def is_broken(self) -> bool:
        """Ask once the last frame has been read."""
        if self.frames >= self.expected_frames:
            return False
        end = self._video_end if self._of_video else max(self._video_end, self._any_end)
        if (self._seconds - end) * self._rate > _FRAMES_FORGIVEN:
            return True
        # Matroska's reader steps over damage in the middle, which then looks like a pause but for its bytes.
        return "matroska" in self._format and self._unexplained_bytes > 0


def _stated_length(container: Any, stream: Any) -> tuple[float, bool]:
    """Seconds, and whether they are the video's own, and not those of the longest stream."""
    if container.format.name == "avi":  # FFmpeg shortens its duration to suit the file's size
        return float(stream.frames * stream.time_base), True
    if stream.frames and stream.duration:
        return float(stream.duration * stream.time_base), True
    if container.format.name in ("mpeg", "mpegts"):  # they have no header, and FFmpeg guesses
        return 0.0, True
    return (container.duration or 0) / 1e6, False
