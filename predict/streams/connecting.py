"""Open one connection to a camera or a stream, and to no server that fails its certificate check."""

import errno
import socket
import ssl
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from phasebake.common.temporary import temporary_folder

from .address import Address
from .fetching import Fetcher, Lost
from .trust import authorities_of, distrust, verifying_context

_RTSPS_PORT = 322
_BRIEF_PROBE = {"analyzeduration": "1000000"}
_RTSP_OPTIONS = _BRIEF_PROBE | {
    "protocol_whitelist": "tcp,tls,rtp",
    "rtsp_transport": "tcp",  # UDP loses packets, and so smears frames, whenever the model is busy
    "allowed_media_types": "video",
    "tls_verify": "1",
}
# FFmpeg itself opens nothing, so it has no connection to keep alive.
_HTTP_OPTIONS = _BRIEF_PROBE | {"protocol_whitelist": "none", "http_persistent": "0", "http_multiple": "0"}


class IsRecording(Exception):
    """The address gives a clip that has an end."""


@contextmanager
def connected(av: Any, address: Address, timeout: float, is_over: Callable[[], bool]) -> Generator[Any]:
    """A container. A failure to open or read it is `Lost`."""
    opened = partial(av.open, timeout=timeout, metadata_errors="replace")
    fetcher, cause = Fetcher(av, address, timeout, is_over), None
    try:
        with ExitStack() as stack:
            if address.scheme is None:
                container = opened(address.whole, format="v4l2")
            elif address.scheme.startswith("rtsp"):
                with _authorities(address, timeout) as options:
                    container = opened(address.whole, container_options=_RTSP_OPTIONS | options)
            else:
                body = stack.enter_context(closing(fetcher.open(address.whole)))
                if body.is_recording:
                    raise IsRecording
                container = opened(
                    body, format=body.format, container_options=_HTTP_OPTIONS, io_open=fetcher.open
                )
            with container:
                if (container.duration or 0) > 0:
                    raise IsRecording
                yield container
    except ssl.SSLCertVerificationError as error:
        cause = distrust(str(address), error)
    except (av.ExitError, TimeoutError):
        cause = f"it was silent for {timeout:g} seconds"
    except (av.FFmpegError, OSError) as error:
        cause = error.strerror or "it failed"  # the whole error would quote the address
        if error.errno == errno.EINVAL and str(address).startswith("rtsp"):
            cause += ", as when an RTSP server redirects. Give the address that it leads to"
    if cause := fetcher.cause or cause:
        raise Lost(cause)


@contextmanager
def _authorities(address: Address, timeout: float) -> Generator[dict[str, str]]:
    """FFmpeg's option for them. It reads no variable, and cannot say why it distrusts a server."""
    if address.scheme == "rtsp":
        yield {}
        return
    context, server = verifying_context(), urlsplit(str(address))
    # A handshake alone, with no request. FFmpeg then checks its own connection.
    with socket.create_connection((server.hostname, server.port or _RTSPS_PORT), timeout) as plain:
        context.wrap_socket(plain, server_hostname=server.hostname).close()
    with temporary_folder("a list of certificates") as folder:
        (path := folder / "authorities.pem").write_bytes(authorities_of(context))
        yield {"ca_file": str(path)}
