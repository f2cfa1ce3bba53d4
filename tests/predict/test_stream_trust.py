"""No request goes to a server that nothing vouches for, and a password goes to its own server alone."""

import time

import pytest

from phasebake.predict.streams.address import read_address
from phasebake.predict.streams.stream import LiveStream
from phasebake.runtime import InputError
from tests.support.cameras import PASSWORD, USER, Camera
from tests.support.clips import brief
from tests.support.sites import Site, assert_no_secret, certify, openssl, playlist, segment

SECURE = pytest.mark.parametrize("scheme", ["https", "rtsps"])
KEY, IV = bytes(range(16)), "00" * 16


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, here = tmp_path_factory.mktemp("certificates"), "IP:127.0.0.1"
    certify(folder / "authority.pem", "DNS:authority.invalid")
    leaf = ["-addext", "basicConstraints=critical,CA:FALSE"]
    signed = ["-CA", folder / "authority.pem", "-CAkey", folder / "authority.key", *leaf]
    kinds = {
        "signed": [here, *signed],
        "own": [here, *leaf],
        "unknown": [here],
        "another host's": ["DNS:camera.invalid,IP:192.0.2.1", *signed],
    }
    contexts = {kind: certify(folder / f"{kind}.pem", *options) for kind, options in kinds.items()}
    trusted = b"".join((folder / name).read_bytes() for name in ("authority.pem", "own.pem"))
    (folder / "trusted.pem").write_bytes(trusted)
    return folder / "trusted.pem", contexts


@pytest.fixture
def tls(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates[0]))
    return certificates[1]


def plays(url):
    deadline = time.monotonic() + 60
    with LiveStream(read_address(url)) as stream:
        return stream.newest(lambda: time.monotonic() > deadline) is not None


def logged_in(url, password=PASSWORD):
    return url.replace("://", f"://{USER}:{password}@")


@SECURE
@pytest.mark.parametrize("kind", ["signed", "own"])
def test_a_camera_that_is_vouched_for_plays(started, tls, scheme, kind):
    assert plays(started(Camera(scheme, tls=tls[kind])).url)


@SECURE
@pytest.mark.parametrize("kind", ["unknown", "another host's"])
def test_any_other_gets_no_request(predict, started, tls, tmp_path, scheme, kind):
    camera = started(Camera(scheme, tls=tls[kind]))
    refused = predict(camera.url, "--duration", 0.1)
    assert (refused.status, camera.requests) == (2, 0)
    assert "is not trusted" in refused.err and "SSL_CERT_FILE" in refused.err
    assert_no_secret(refused, tmp_path / "out")


@pytest.mark.parametrize("scheme", ["http", "https", "rtsp", "rtsps"])
@pytest.mark.parametrize("kind", ["unknown", "another host's"])
def test_a_redirect_is_checked_too(started, tls, scheme, kind):
    first = started(Camera(scheme, tls=tls["signed"] if scheme.endswith("s") else None))
    second = started(Camera(f"{scheme[:4]}s", tls=tls[kind]))
    first.moved_to = second.url
    with pytest.raises(InputError, match="not trusted" if scheme.startswith("http") else None):
        plays(first.url)
    assert first.requests and not second.requests


@SECURE
def test_a_redirect_cannot_drop_the_encryption(started, tls, scheme):
    first, second = started(Camera(scheme, tls=tls["signed"])), started(Camera(scheme[:4]))
    first.moved_to = second.url
    with pytest.raises(InputError):
        plays(first.url)
    assert first.requests and not second.sent


@pytest.mark.parametrize("second", ["signed", "unknown"])
@pytest.mark.parametrize(
    ("first", "part"),
    [("plain", "segments"), ("signed", "segments"), ("signed", "key"), ("signed", "playlist")],
)
def test_each_server_that_a_playlist_names_is_checked(started, tls, capfd, first, second, part):
    site, other = started(Site(tls.get(first), login=True)), started(Site(tls[second]))
    pages = {
        f"/{n}.ts": openssl("enc", "-aes-128-cbc", "-K", KEY.hex(), "-iv", IV, content=segment(n))
        for n in range(2)
    }
    at = {part: other.url}
    key = f'#EXT-X-KEY:METHOD=AES-128,URI="{at.get("key", "")}/key",IV=0x{IV}'
    pages["/a.m3u8"] = playlist(key, *brief(*(at.get("segments", "") + name for name in pages)))
    pages["/all.m3u8"] = f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{at.get('playlist', '')}/a.m3u8\n".encode()
    site.pages = other.pages = pages | {"/key": KEY}
    if second == "signed":
        assert plays(logged_in(f"{site.url}/all.m3u8"))
        assert {login for _, login in other.requests} == {None}
    else:
        with pytest.raises(InputError, match=f"certificate of {other.url} is not trusted"):
            plays(logged_in(f"{site.url}/all.m3u8"))
        assert not other.requests
    assert not capfd.readouterr().err


def test_a_playlist_that_has_moved_plays_in_ranges_of_one_file(started, tls):
    site, lengths = started(Site(tls["signed"])), [len(segment(n)) for n in range(2)]
    ranges = f"#EXT-X-BYTERANGE:{lengths[0]}@9000", "all.ts", f"#EXT-X-BYTERANGE:{lengths[1]}", "all.ts"
    site.pages = {"/%C3%A9%20a": "/b/list", "/b/list": playlist(*ranges)}
    site.pages["/b/all.ts"] = bytes(9000) + segment(0) + segment(1)
    assert plays(f"{site.url}/é a")


def test_a_playlist_cannot_name_a_file_of_this_machine(started, tmp_path):
    (tmp_path / "a.ts").write_bytes(segment())
    site = started(Site())
    site.pages["/a.m3u8"] = playlist(*brief((tmp_path / "a.ts").as_uri()) * 3)
    with pytest.raises(InputError, match="cannot be checked"):
        plays(f"{site.url}/a.m3u8")


def test_a_wrong_password_is_tried_once_and_the_servers_words_are_not_shown(started):
    site = started(Site(login=True))
    with pytest.raises(
        InputError, match=rf"^Cannot read {site.url}: the server answered 401 Unauthorized\.$"
    ):
        plays(logged_in(f"{site.url}/{PASSWORD}", "wrong"))
    assert len(site.requests) == 2


@SECURE
def test_a_wrong_file_of_authorities_is_named(started, tls, monkeypatch, tmp_path, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(InputError, match=r"SSL_CERT_FILE is .*absent\.pem"):
        plays(started(Camera(scheme, tls=tls["signed"])).url)
