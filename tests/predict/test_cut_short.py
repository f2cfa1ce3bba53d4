"""What a stream's or a video's run leaves when it is killed, interrupted or out of room."""

import json
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from phasebake.predict.pipeline import PredictionPipeline
from phasebake.predict.results.drafts import Draft, kept_if_cut_short, unfinished_until_whole
from phasebake.predict.results.records import Job
from phasebake.predict.results.writers import FrameWriter
from phasebake.predict.video.files import FrameTiming
from phasebake.runtime import InputError
from tests.support.cameras import Camera
from tests.support.clips import read_clip, write_clip
from tests.support.models import tiny

TIMING = FrameTiming(Fraction(25), Fraction(1, 1000), Fraction(1))
FRAMES = [np.roll(tiny.photo((24, 32)), 3 * index, axis=1) for index in range(8)]
SOURCE = {"path": "camera"}


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write_frames(pipeline, out, written=lambda stamp: None, keeping=kept_if_cut_short):
    batches = ([(40 * index, pipeline.prepare(frame))] for index, frame in enumerate(FRAMES))
    draft = Draft(Job(out, out, "a"), SOURCE, {})
    with keeping(draft), FrameWriter(draft, TIMING, written) as writer:
        pipeline.run(batches, writer.write, is_video=True)


def read_all(folder):
    """The record, and the frames of each file. Every visible file must open, and be in the record."""
    (path,) = folder.glob("*.result.json")
    record, frames = json.loads(path.read_text()), {}
    for file in set(folder.glob("[!.]*")) - {path}:
        assert file.name in record["files"]
        if file.suffix == ".png":
            with Image.open(file) as legend:
                legend.load()
        else:
            form = "gray" if file.suffix == ".mkv" else "rgb24"
            frames[file.suffix] = np.load(file) if file.suffix == ".npy" else read_clip(file, form)[0]
            assert len(frames[file.suffix]) >= record["frames"]
    return record, frames


def assert_true_beginning(frames, whole):
    for suffix, some in frames.items():
        np.testing.assert_array_equal(some, whole[suffix][: len(some)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_the_folder_can_be_read_after_every_frame(segmenter, tmp_path):
    out, copies = tmp_path / "out", []
    write_frames(
        PredictionPipeline(segmenter, npy=True),
        out,
        lambda stamp: copies.append(shutil.copytree(out, tmp_path / str(stamp))),
    )
    whole = read_all(out)[1]
    assert [len(frames) for frames in whole.values()] == [len(FRAMES)] * 3
    for count, copy in enumerate(copies, 1):
        record, frames = read_all(copy)
        assert record["unfinished"] and len(frames[".npy"]) == count
        assert len(frames.get(".mp4", ())) == len(frames.get(".mkv", ())) == count - 1
        assert {entry["index"] for entry in record["classes"]} >= set(np.unique(frames.get(".mkv", [])))
        assert_true_beginning(frames, whole)
    with av.open(str(out / "a.overlay.mp4")) as closed:  # it has the index that players seek by
        assert closed.streams.video[0].frames == len(FRAMES)


@pytest.mark.parametrize("npy", [False, True])
def test_a_disk_that_fills_at_any_point_leaves_the_frames_before_it(segmenter, tmp_path, npy):
    pipeline = PredictionPipeline(segmenter, npy=npy)
    write_frames(pipeline, tmp_path / "whole")
    whole = read_all(tmp_path / "whole")[1]
    sizes = {path.suffix: path.stat().st_size for path in (tmp_path / "whole").iterdir()}
    kept = []
    for limit in np.linspace(sizes[".png"], sizes[".npy" if npy else ".mp4"] - 1, 10, dtype=int).tolist():
        with pytest.raises(OSError, match="too large"), files_limited_to(limit):
            write_frames(pipeline, tmp_path / str(limit))
        record, frames = read_all(tmp_path / str(limit))
        assert record["unfinished"]
        assert_true_beginning(frames, whole)
        kept.append(record["frames"])
    assert kept == sorted(kept) and kept[-1] == len(FRAMES) - 1


def test_a_full_disk_fails_a_streams_run_and_keeps_its_frames(predict, started, tmp_path):
    with files_limited_to(1_000_000):
        finished = predict(started(Camera("rtsp")).url, "--npy")
    assert finished.status == 1 and "File too large" in finished.err and "are kept in" in finished.err
    record, frames = read_all(tmp_path / "out")
    assert len(frames) == 3 and record["frames"] == 1_000_000 // frames[".npy"][0].nbytes


def test_a_frame_that_is_refused_ends_the_run_with_those_before_it(predict, started, at_frames, tmp_path):
    def refuse():
        raise InputError("This frame is refused.")

    at_frames({3: refuse})
    assert predict(started(Camera("http")).url).status == 1
    assert read_all(tmp_path / "out")[0]["frames"] == 2


@pytest.mark.slow
def test_a_killed_run_plays_and_outlives_the_next(predict, segmentation_bundle, started, tmp_path):
    camera, out = started(Camera("rtsp")), tmp_path / "out"
    command = [sys.executable, "-m", "phasebake.cli", "predict", segmentation_bundle, camera.url, "--npy"]
    with subprocess.Popen([*command, "--out", out, "--backend", "ort-cpu"]) as run:
        while run.poll() is None and sum(path.stat().st_size for path in out.glob("s*.npy")) < 1_400_000:
            time.sleep(0.01)
        run.kill()
    record, frames = read_all(out)
    assert record["unfinished"] and [len(some) >= 10 for some in frames.values()] == [True] * 3
    before = contents(out)
    assert predict(camera.url, "--duration", 0.05).status == 0
    assert before.items() < contents(out).items()


def test_a_video_that_is_cut_short_is_kept_until_a_whole_result_replaces_it(predict, at_frames, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    clip, out = write_clip(tmp_path / "a.mp4", FRAMES), tmp_path / "out"
    predict(clip, "--k", 1)
    before = contents(out)
    at_frames({7: interrupt, 10: interrupt})
    for name, count in (("a.unfinished", 6), ("a.unfinished-2", 2)):
        assert predict(clip, "--resume").status == 130
        assert before.items() < contents(out).items()
        assert len(read_clip(out / f"{name}.overlay.mp4")[0]) == count
        before = contents(out)
    assert [entry["name"] for entry in predict(clip, out, "--resume", "--json").json["written"]] == ["a"]
    assert {path.name.rsplit(".", 2)[0] for path in out.iterdir()} == {"a"}


def test_a_run_that_finishes_a_video_leaves_a_living_runs_files_alone(segmenter, tmp_path):
    def overtake(stamp):
        if stamp == 120:
            write_frames(PredictionPipeline(segmenter), tmp_path, keeping=unfinished_until_whole)

    write_frames(PredictionPipeline(segmenter), tmp_path, overtake, unfinished_until_whole)
    assert read_all(tmp_path)[0]["frames"] == len(FRAMES)
