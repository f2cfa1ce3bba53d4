"""Make a stream's HTTP requests in FFmpeg's place.

FFmpeg would check the certificate of the first server, and of none that a playlist names.
"""

import base64
import io
import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPResponse, responses
from typing import Any
from urllib import request as web
from urllib.parse import quote, unquote, urljoin, urlsplit

from phasebake.runtime.errors import InputError

from .address import Address, server_of
from .trust import distrust, verifying_context

_PLAYLIST = b"#EXTM3U"
_LINK = re.compile(r'^[^#\s][^\r\n]*|(?<=URI=")[^"\r\n]*', re.M)
_REDIRECTS, _MOST_REQUESTS = (301, 302, 303, 307, 308), 12
# FFmpeg goes back to the start of MJPEG, which it can only within one read.
_FIRST_READ = 1024
_LARGEST_HELD = 1 << 28
# Some servers state this length, or more, for a body that has no end.
_ENDLESS = 2**31 - 1


class Lost(Exception):
    """Its text is the cause, with nothing of an address but the server."""


class _Refusal(Lost):
    """Of a server that nothing vouches for."""


@dataclass
class Body:
    """A response, as the file that FFmpeg reads. `format` is FFmpeg's name for it, where that is known."""

    name: str
    read: Callable[[int], bytes]
    close: Callable[[], None] = lambda: None
    format: str | None = None
    is_recording: bool = False


class Fetcher:
    """Serves one connection to a stream.

    PyAV prints what its callbacks raise, so a failure gives an empty file, and leaves its `cause` here.
    """

    def __init__(self, av: Any, address: Address, timeout: float, is_over: Callable[[], bool]) -> None:
        self.cause: str | None = None
        self._av, self._timeout, self._is_over = av, timeout, is_over
        self._schemes = {"https", address.scheme}
        self._logins: dict[str, tuple[str, str]] = {}
        self._cookies, self._has_refused = web.HTTPCookieProcessor(), False

    def open(self, url: str, _flags: int = 0, options: Mapping[str, str] | None = None) -> Body:
        try:
            if not self._has_refused:
                return self._open(url, options or {})
        except Exception as error:
            self._note(error)
        return Body("", lambda _: b"")

    def _open(self, url: str, options: Mapping[str, str]) -> Body:
        name = self._without_login(url.removeprefix("crypto+"))
        response = self._request(name, int(options.get("offset", 0)), int(options.get("end_offset", 0)))
        if url.startswith("crypto+"):
            return Body(name, io.BytesIO(self._decrypted(_whole(response), options)).read)
        is_finite = response.length is not None and (
            response.length < _ENDLESS or response.headers["Accept-Ranges"] == "bytes"
        )
        start = io.BytesIO(response.read(_FIRST_READ))
        if start.getvalue().startswith(_PLAYLIST):
            # FFmpeg knows of no redirect, and would look for relative links beside the first address.
            text = (start.getvalue() + _whole(response)).decode(errors="replace")
            text = _LINK.sub(lambda link: urljoin(response.url, link[0]), text)
            return Body(name, io.BytesIO(text.encode()).read, format="hls")
        self.cause = None  # FFmpeg has stepped over any segment that failed
        kind = response.headers.get_content_maintype()
        return Body(
            name,
            lambda count: start.read(count) or self._read(response, count),
            response.close,
            "mpjpeg" if kind == "multipart" else None,
            is_recording=is_finite and kind not in ("multipart", "image"),
        )

    def _read(self, response: HTTPResponse, count: int) -> bytes:
        try:
            return b"" if self._is_over() else response.read1(count)
        except Exception as error:
            self._note(error)
            response.close()
            return b""

    def _request(self, url: str, start: int, end: int) -> HTTPResponse:
        """`end` is 0 for all the rest."""
        span = {"Range": f"bytes={start}-{end - 1 if end else ''}"} if start or end else {}
        login: dict[str, str] = {}
        for _ in range(_MOST_REQUESTS):
            request = web.Request(url, headers={"User-Agent": "phasebake", "Accept": "*/*", **span, **login})
            response = self._send(request)
            if response.status == 206 or (response.status == 200 and not start):
                return response
            response.close()
            if response.status in _REDIRECTS:
                url, login = self._without_login(urljoin(url, response.headers["Location"])), {}
            elif response.status != 401 or login or not (login := self._answer(request, response)):
                # The server's own words may quote the address.
                raise Lost(f"the server answered {response.status} {responses.get(response.status, '')}")
        raise Lost("it redirects without end")

    def _send(self, request: web.Request) -> HTTPResponse:
        if request.type not in self._schemes:
            raise _Refusal(f"it leads to {server_of(request.full_url)}, whose identity cannot be checked")
        opener = web.OpenerDirector()
        sender = web.HTTPSHandler(context=self._context) if request.type == "https" else web.HTTPHandler()
        for handler in (web.ProxyHandler(), self._cookies, sender):
            opener.add_handler(handler)
        try:
            return opener.open(request, timeout=self._timeout)
        except OSError as error:
            reason = getattr(error, "reason", None)
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise _Refusal(distrust(server_of(request.full_url), reason)) from None
            raise (reason if isinstance(reason, OSError) else error) from None

    @cached_property
    def _context(self) -> ssl.SSLContext:
        return verifying_context()

    def _without_login(self, url: str) -> str:
        """The login is kept for that server alone."""
        parts = urlsplit(url)
        if parts.username is not None:
            self._logins[server_of(url)] = unquote(parts.username), unquote(parts.password or "")
        path, query = (
            quote(part, safe="%/:=&?~+!$,;'@()*[]|{}", errors="surrogateescape") for part in parts[2:4]
        )
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, query=query).geturl()

    def _answer(self, request: web.Request, response: HTTPResponse) -> dict[str, str]:
        """urllib's handlers would try a wrong password six times, and cameras lock an account for that."""
        if not (login := self._logins.get(server_of(request.full_url))):
            return {}
        offers = [offer.partition(" ") for offer in response.headers.get_all("WWW-Authenticate", [])]
        for fields in (fields for kind, _, fields in offers if kind.lower() == "digest"):
            with suppress(ValueError, LookupError, OSError):  # another offer may have a known algorithm
                challenge, passwords = web.parse_keqv_list(web.parse_http_list(fields)), web.HTTPPasswordMgr()
                passwords.add_password(challenge["realm"], request.full_url, *login)
                digest = web.HTTPDigestAuthHandler(passwords)
                return {"Authorization": f"Digest {digest.get_authorization(request, challenge)}"}
        if any(kind.lower() == "basic" for kind, *_ in offers):
            return {"Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"}
        return {}

    def _decrypted(self, segment: bytes, options: Mapping[str, str]) -> bytes:
        cipher = {"key": options["key"], "iv": options["iv"], "protocol_whitelist": "crypto,data"}
        inline = f"crypto+data:video/mp2t;base64,{base64.b64encode(segment).decode()}"
        with self._av.open(inline, format="data", container_options=cipher) as container:
            return b"".join(map(bytes, container.demux()))

    def _note(self, error: Exception) -> None:
        self._has_refused |= isinstance(error, _Refusal | InputError)
        if isinstance(error, Lost | InputError):
            self.cause = str(error).rstrip(". ")
        elif isinstance(error, TimeoutError):
            self.cause = f"it was silent for {self._timeout:g} seconds"
        else:  # the error's whole text may quote the address
            self.cause = getattr(error, "strerror", None) or "its answer is not valid HTTP"


def _whole(response: HTTPResponse) -> bytes:
    with response:
        content = response.read(_LARGEST_HELD)
        if len(content) == _LARGEST_HELD:
            raise Lost(f"a playlist or a segment is over {_LARGEST_HELD >> 20} MiB")
        return content
