"""Cameras on loopback, for tests and benchmarks. Each frame shows its number, as bars along its top."""

import base64
import io
import socket
import socketserver
import ssl
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np
from PIL import Image

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.geometry.scaling import scale
from phasebake.runtime.images.frames import Frame

USER, PASSWORD = "admin", "hunter2-secret"
BITS, BAR_HEIGHT = 16, 16
_AUTHORIZATION = b"Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode())
_SDP = (
    b"v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
)
_LONGEST_PAYLOAD = 1400


def number_in(image: np.ndarray | Frame) -> int:
    """Also through an overlay's tint."""
    frame = scale(image, image.size) if isinstance(image, Frame) else image
    columns = ((np.arange(BITS) + 0.5) * frame.shape[1] / BITS).astype(int)
    upper, lower = (frame[row, columns].mean(axis=-1) for row in (BAR_HEIGHT // 4, 3 * BAR_HEIGHT // 4))
    return sum(1 << bit for bit in np.flatnonzero(upper > lower).tolist())


class Camera:
    """Serves `scheme` behind a password: MJPEG over HTTP, or H.264 over RTSP. It can be restarted.

    For https and rtsps, `tls` has its certificate.
    """

    def __init__(
        self, scheme: str, size: Size = (60, 90), rate: int = 100, tls: ssl.SSLContext | None = None
    ) -> None:
        self.scheme, self.size, self.rate, self.port = scheme, size, rate, 0
        self.sent = self.requests = 0
        self.moved_to: str | None = None
        self._tls, self._is_rtsp = tls, scheme.startswith("rtsp")
        self.paused = False
        self._began = time.monotonic()
        self.start()

    @property
    def url(self) -> str:
        return f"{self.scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.port}/live"

    def time_of(self, number: int) -> float:
        """When that frame was due, by `time.monotonic`."""
        return self._began + number / self.rate

    def start(self) -> None:
        self._stopped = stopped = threading.Event()
        serve: Any = lambda connection, *_: self._serve(connection, stopped)  # noqa: E731
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", self.port), serve, False)
        self._server.allow_reuse_address = self._server.daemon_threads = True
        self._server.server_bind()
        self._server.server_activate()
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def _frames(self, stopped: threading.Event) -> Iterator[tuple[int, np.ndarray]]:
        bit_of_column = np.arange(self.size[1]) * BITS // self.size[1]
        while True:
            number = int((time.monotonic() - self._began) * self.rate) + 1
            if stopped.wait(self.time_of(number) - time.monotonic()):
                return
            if not self.paused:
                frame, bars = np.full((*self.size, 3), 128, np.uint8), 255 * (number >> bit_of_column & 1)
                frame[: BAR_HEIGHT // 2], frame[BAR_HEIGHT // 2 : BAR_HEIGHT] = (
                    bars[:, None],
                    255 - bars[:, None],
                )
                yield number, frame
                self.sent += 1

    def _serve(self, connection: socket.socket, stopped: threading.Event) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), ExitStack() as stack:
            if self._tls:
                connection = stack.enter_context(self._tls.wrap_socket(connection, server_side=True))
            requests = stack.enter_context(connection.makefile("rb"))
            while lines := list(iter(lambda: requests.readline().strip(), b"")):
                self.requests += 1
                fields = dict(line.split(b": ", 1) for line in lines[1:])
                if not self._reply(lines[0].split()[0], fields, connection.sendall):
                    continue
                encode = _rtp_packets if self._is_rtsp else _jpeg_parts
                for content in encode(self._frames(stopped), self.size, self.rate):
                    connection.sendall(content)
                return

    def _reply(self, method: bytes, fields: dict[bytes, bytes], send: Callable[[bytes], None]) -> bool:
        """Whether frames follow."""
        allowed, body = fields.get(b"Authorization") == _AUTHORIZATION, b""
        lines = [b"RTSP/1.0" if self._is_rtsp else b"HTTP/1.0", b"CSeq: " + fields.get(b"CSeq", b"0")]
        if self.moved_to:
            send(b"%b 302 Found\r\n%b\r\nLocation: %b\r\n\r\n" % (*lines, self.moved_to.encode()))
            return False
        lines[0] += b" 200 OK" if allowed else b" 401 Unauthorized"
        if not allowed:
            lines += [b'WWW-Authenticate: Basic realm="camera"', b"Content-Length: 0"]
        elif method == b"GET":
            lines.append(b"Content-Type: multipart/x-mixed-replace; boundary=frame")
        elif method == b"DESCRIBE":
            body = _SDP
            lines += [b"Content-Type: application/sdp", b"Content-Length: %d" % len(body)]
        elif method == b"SETUP":
            lines += [b"Transport: " + fields[b"Transport"], b"Session: 1"]
        send(b"\r\n".join([*lines, b"", body]))
        return allowed and method in (b"GET", b"PLAY")


def _jpeg_parts(frames: Iterator[tuple[int, np.ndarray]], *_: object) -> Iterator[bytes]:
    for _number, frame in frames:
        Image.fromarray(frame).save(jpeg := io.BytesIO(), "JPEG")
        heading = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
        yield heading + jpeg.getvalue() + b"\r\n"


def _rtp_packets(frames: Iterator[tuple[int, np.ndarray]], size: Size, rate: int) -> Iterator[bytes]:
    """Interleaved in the RTSP connection, with each NAL unit in a packet of its own."""
    codec: Any = av.CodecContext.create("libx264", "w")
    (codec.height, codec.width), codec.pix_fmt, codec.time_base = size, "yuv420p", Fraction(1, rate)
    codec.options = {"preset": "ultrafast", "tune": "zerolatency", "slice-max-size": str(_LONGEST_PAYLOAD)}
    codec.thread_count, sequence = 1, 0
    for number, pixels in frames:
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts = number
        units = b"".join(map(bytes, codec.encode(frame))).split(b"\0\0\1")[1:]
        for index, unit in enumerate(units, 1):
            sequence = (sequence + 1) % 2**16
            kind, stamp = 96 + 128 * (index == len(units)), number * 90000 // rate
            packet = struct.pack(">BBHII", 0x80, kind, sequence, stamp, 1) + unit.rstrip(b"\0")
            yield struct.pack(">cBH", b"$", 0, len(packet)) + packet
