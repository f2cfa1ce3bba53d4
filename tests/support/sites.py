"""Web servers on loopback, with their playlists and certificates."""

import hashlib
import io
import os
import re
import ssl
import subprocess
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import parse_http_list, parse_keqv_list

import av
import numpy as np

from tests.support.cameras import PASSWORD, USER


class Site:
    """`pages` has each path's bytes, or the address that it redirects to. It may ask for a digest login."""

    def __init__(self, tls=None, login=False):
        self.pages, self.requests, self.login = {}, [], login
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.site = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.path, self.headers["Authorization"]))
        page = site.pages.get(self.path)
        if site.login and not self._has_logged_in():
            self._answer(401, {"WWW-Authenticate": 'Digest realm="camera", nonce="n", qop="auth"'})
        elif page is None:
            self._answer(404, {})
        elif isinstance(page, str):
            self._answer(302, {"Location": page})
        elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            self._answer(206, {}, page[int(span[1]) : int(span[2]) + 1])
        else:
            self._answer(200, {}, page)

    def _has_logged_in(self):
        def md5(*parts):
            return hashlib.md5(":".join(map(str, parts)).encode()).hexdigest()

        given = parse_keqv_list(parse_http_list((self.headers["Authorization"] or "")[len("Digest ") :]))
        middle = "n", given.get("nc"), given.get("cnonce"), "auth"
        return given.get("response") == md5(md5(USER, "camera", PASSWORD), *middle, md5("GET", self.path))

    def _answer(self, status, headers, content=b""):
        self.send_response(status, self.path)  # as some servers do, it quotes the request
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@cache
def segment(index=0):
    """The nth second of a video, as MPEG-TS."""
    with av.open(content := io.BytesIO(), "w", "mpegts") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast"}, width=64, height=48)
        for stamp in range(25 * index, 25 * index + 25):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), stamp, np.uint8), "rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return content.getvalue()


def playlist(*lines):
    """Of tags, and segments of one second."""
    entries = (line if line.startswith("#") else f"#EXTINF:1,\n{line}" for line in lines)
    return "\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:1", *entries, ""]).encode()


def openssl(*arguments, content=None):
    return subprocess.run(["openssl", *arguments], input=content, check=True, capture_output=True).stdout


def certify(path, names, *options):
    """Write a certificate to `path`, and give a server's context with it."""
    key = path.with_suffix(".key")
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    subject = ["-subj", f"/CN={path.stem}", "-addext", f"subjectAltName={names}"]
    openssl("req", "-x509", *new_key, *subject, "-out", path, *options)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key)
    return context


def assert_no_secret(finished, folder):
    files = [os.fsencode(path) + path.read_bytes() for path in folder.glob("*")]
    for text in (finished.out.encode(), finished.err.encode(), *files):
        assert PASSWORD.encode() not in text and USER.encode() not in text
