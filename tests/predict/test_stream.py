"""Live streams, from cameras that these tests start on loopback."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasebake.predict import live_run
from phasebake.predict.pipeline import PredictionPipeline
from phasebake.predict.streams.address import is_address, read_address
from phasebake.predict.streams.stream import Arrival, LiveStream
from phasebake.runtime import InputError
from tests.support.cameras import PASSWORD, USER, Camera
from tests.support.clips import brief, read_clip, write_clip
from tests.support.model_runs import count_alive
from tests.support.models import tiny
from tests.support.sites import Site, assert_no_secret, playlist, segment

SCHEMES = pytest.mark.parametrize("scheme", ["http", "rtsp"])


@pytest.fixture
def camera(scheme, started):
    return started(Camera(scheme))


def send(number):
    return partial(os.kill, os.getpid(), number)


def wait_for_frames(camera, count):
    target = camera.sent + count
    while camera.sent < target:
        time.sleep(0.005)


@pytest.mark.slow
@SCHEMES
def test_a_slow_model_keeps_to_the_newest_frame_through_a_restart(predict, camera, at_frames, tmp_path):
    def restart():
        camera.stop()
        threading.Timer(0.6, camera.start).start()

    fall_behind = partial(wait_for_frames, camera, 10)
    numbers = at_frames({6: restart, 20: send(signal.SIGINT)} | dict.fromkeys(range(1, 6), fall_behind))
    finished = predict(f"{camera.url}/{PASSWORD}/a?token={PASSWORD}", "--json")
    assert finished.status == 0, finished.err
    (written,) = finished.json["written"]
    assert (written["frames"], written["reconnections"]) == (20, 1)
    assert numbers == sorted(set(numbers)) and numbers[5] - numbers[0] >= 30
    assert 25 <= written["dropped_frames"] <= camera.sent - 20
    assert "Lost" in finished.err and "is back" in finished.err

    out, name = tmp_path / "out", written["name"]
    overlays, times, _ = read_clip(out / f"{name}.overlay.mp4")
    assert len(overlays) == len(read_clip(out / f"{name}.labels.mkv", "gray")[0]) == 20
    assert np.diff(times).max() > 0.5  # the outage keeps its length
    record = json.loads((out / f"{name}.result.json").read_text())
    assert record["input"]["path"] == f"{camera.scheme}://127.0.0.1:{camera.port}"
    assert record["dropped_frames"] == written["dropped_frames"]
    assert {path.name for path in out.iterdir()} == {*record["files"], f"{name}.result.json"}
    assert_no_secret(finished, out)


@pytest.mark.parametrize("scheme", ["http"])
class TestOverHttp:
    def test_few_frames_are_alive_however_many_arrive(self, predict, camera, at_frames):
        def fall_behind():
            wait_for_frames(camera, 5)
            counts.append(count_alive(Arrival))

        counts = []
        at_frames({6: send(signal.SIGTERM)}, fall_behind)
        assert predict(camera.url).status == 0
        assert len(counts) == 6 and 1 <= max(counts) <= 4

    def test_a_duration_ends_it_even_while_the_camera_is_away(self, predict, camera, at_frames, tmp_path):
        at_frames({1: camera.stop})
        finished = predict(camera.url, "--duration", 0.2, "--npy")
        assert finished.status == 0 and "frames written" in finished.out
        (array,) = (tmp_path / "out").glob("*.npy")
        assert np.load(array).shape[1:] == (5, 60, 90)

    @pytest.mark.slow
    def test_a_silent_camera_is_opened_again(self, camera, caplog):
        deadline = time.monotonic() + 60
        with LiveStream(read_address(camera.url), silence_seconds=1.5) as stream:
            assert stream.newest(lambda: time.monotonic() > deadline)
            camera.paused = True
            while not stream.reconnections and time.monotonic() < deadline:
                camera.paused = "Lost" not in caplog.text
                time.sleep(0.01)
        assert stream.reconnections == 1

    def test_two_runs_in_one_second_keep_both_results(self, segmenter, camera, tmp_path, monkeypatch):
        class OneSecond(datetime):
            @classmethod
            def now(cls):
                return datetime.now().replace(2030, 1, 1, 1, 1, 1)

        monkeypatch.setattr(live_run, "datetime", OneSecond)
        runs = [live_run.LiveRun(camera.url, tmp_path, 0.1) for _ in range(2)]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda run: run.run(PredictionPipeline(segmenter), print), runs))
        names = {run.report.written[0]["name"] for run in runs}
        assert len(names) == len(list(tmp_path.glob("*.labels.mkv"))) == 2

    def test_wrong_arguments_show_no_password(self, cli, predict, camera, save, tmp_path):
        refusals = [
            predict(camera.url, save("a.png")),
            predict(camera.url, "--resume"),
            predict("--duration", camera.url),
            predict(camera.url, "--duration", 0),
            predict(save("a.png"), "--duration", 5),
            predict(save("a.png"), bundle=camera.url),
            predict(camera.url.replace("http", "ftp")),
            predict(camera.url.replace(f"{USER}:", f"127.0.0.1:{camera.port}/")),  # a slash in the password
        ]
        for refused in refusals:
            assert refused.status == 2
            assert_no_secret(refused, tmp_path / "out")
        assert camera.sent == 0 and not (tmp_path / "out").exists()


@SCHEMES
def test_a_camera_that_cannot_be_opened_is_an_error(predict, camera, tmp_path):
    wrong = predict(camera.url.replace(PASSWORD, f"{PASSWORD}x"))
    camera.stop()
    absent = predict(camera.url)
    assert (wrong.status, absent.status) == (2, 2)
    assert "Unauthorized" in wrong.err and "refused" in absent.err
    for finished in (wrong, absent):
        assert_no_secret(finished, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.m3u8"])
def test_a_recording_is_not_played_as_a_stream(predict, started, tmp_path, name):
    site = started(Site())
    site.pages["/a.mp4"] = write_clip(tmp_path / "a.mp4", [tiny.photo((60, 90))] * 5).read_bytes()
    site.pages |= {"/a.ts": segment(), "/a.m3u8": playlist("a.ts", "#EXT-X-ENDLIST")}
    refused = predict(f"{site.url}/{name}", "--duration", 1)
    assert refused.status == 2 and "is a recording" in refused.err


def assert_ended_whole(finished, out):
    assert finished.status == 0 and "has ended" in finished.err, finished.err
    (written,) = finished.json["written"]
    record = json.loads((out / f"{written['name']}.result.json").read_text())
    assert "unfinished" not in record and record["frames"] == written["frames"] > 0
    assert len(read_clip(out / f"{written['name']}.overlay.mp4")[0]) == record["frames"]
    assert_no_secret(finished, out)


def test_a_playlist_that_ends_leaves_whole_files(predict, started, at_frames, tmp_path):
    site, folder = started(Site()), f"/live/{PASSWORD}"
    site.pages |= {f"{folder}/{index}.ts": segment(index) for index in range(3)}
    site.pages[f"{folder}/a.m3u8"] = playlist(*brief("0.ts", "1.ts"))
    ended = {f"{folder}/a.m3u8": playlist(*brief("0.ts", "1.ts", "2.ts"), "#EXT-X-ENDLIST")}
    at_frames({1: partial(site.pages.update, ended)})
    assert_ended_whole(predict(f"{site.url}{folder}/a.m3u8", "--json"), tmp_path / "out")


def test_a_camera_that_comes_back_as_a_clip_leaves_whole_files(predict, started, at_frames, tmp_path):
    camera, site = started(Camera("http")), started(Site())
    site.pages = {"/a": camera.url, "/clip.ts": segment()}
    at_frames({3: lambda: (site.pages.update({"/a": "/clip.ts"}), camera.stop())})
    assert_ended_whole(predict(f"{site.url}/a", "--json"), tmp_path / "out")


def test_a_camera_that_is_not_there(predict):
    refused = predict("/dev/v4l/by-id/no-such-camera")
    assert refused.status == 2 and "no-such-camera: No such file" in refused.err


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from([*"/?#@:=&%[] \n1", "SECRET"]), max_size=6).map("".join),
    st.sampled_from(
        [
            "rtsp://admin:{}@camera:554/live",
            " RTSP:/admin:{}@camera/live ",
            "https://camera/video?user=admin&password={}",
            "http://camera/live/{}/a.m3u8",
            "rtsp://camera/user=admin_password={}_channel=1.sdp",
        ]
    ),
)
def test_no_way_of_writing_a_password_shows_it(password, form):
    """Addresses are only read here, and never opened."""
    given_address = form.format(password)
    assert is_address(given_address)
    try:
        address = read_address(given_address)
        shown = f"{address} {address!r}"
    except InputError as error:
        shown = str(error)
    assert "SECRET" not in shown


@pytest.mark.parametrize("path", ["C://photos/a.jpg", "cam1:/a.jpg", "video0", "http.jpg", "a/rtsp://b"])
def test_a_path_is_not_an_address(path):
    assert not is_address(path)
