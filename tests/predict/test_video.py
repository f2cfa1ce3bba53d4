"""Video in and out."""

import json
import sys
import threading
import time
from fractions import Fraction
from itertools import count

import av
import numpy as np
import pytest

from phasebake.predict.overlap import behind, groups_ahead
from phasebake.predict.pipeline import Picture
from phasebake.predict.video.files import FrameTiming, VideoWriter, read_video
from phasebake.runtime import Predictor
from tests.support.clips import pan, read_clip, write_clip
from tests.support.model_runs import count_alive
from tests.support.rolling import SCENE, make_rolling_bundle


@pytest.mark.parametrize(
    ("name", "rate", "size"),
    [("a.mp4", Fraction(30000, 1001), (48, 64)), ("b é.MKV", 12, (45, 71)), ("c.avi", 25, (48, 64))],
)
def test_every_frame_is_written_at_the_same_rate_with_exact_labels(
    predict, segmenter, tmp_path, name, rate, size
):
    frames = pan(7, size)
    clip = write_clip(tmp_path / name, frames, rate)
    assert predict(clip, "--npy").status == 0
    out, expected = tmp_path / "out" / clip.stem, segmenter.batch(frames)
    overlays, times, written_rate = read_clip(f"{out}.overlay.mp4")
    assert [frame.shape for frame in overlays] == [(*size, 3)] * 7
    assert float(written_rate) == pytest.approx(float(rate), rel=2e-3)
    np.testing.assert_allclose(times, np.arange(7) / float(rate), atol=1e-3)
    np.testing.assert_array_equal(read_clip(f"{out}.labels.mkv", "gray")[0], [r.labels for r in expected])
    np.testing.assert_array_equal(np.load(f"{out}.npy"), [result.dense for result in expected])


def test_uneven_frame_times_are_kept(predict, tmp_path):
    predict(write_clip(tmp_path / "a.mp4", pan(4), rate=10, stamps=[0, 1, 5, 6]))
    np.testing.assert_allclose(read_clip(tmp_path / "out/a.overlay.mp4")[1], [0, 0.1, 0.5, 0.6])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_frames_are_turned_as_a_player_shows_them(tmp_path, rotation, mirrored):
    frames = pan(2)
    with read_video(write_clip(tmp_path / "a.mp4", frames, rotation=rotation, mirrored=mirrored)) as video:
        shown = [pixels for _, pixels in video.frames]
    turned = np.rot90(frames, rotation // 90, axes=(1, 2))
    np.testing.assert_array_equal(shown, turned[:, :, ::-1] if mirrored else turned)


def test_a_portrait_clip_gives_a_portrait_result(predict, tmp_path):
    predict(write_clip(tmp_path / "a.mov", pan(2), rotation=-90))
    with av.open(str(tmp_path / "out/a.overlay.mp4")) as container:
        frame = next(container.decode(video=0))
    assert (frame.height, frame.width, frame.rotation) == (64, 48, 0)


def test_colours_survive_writing_and_hd_colours_are_read_by_their_own_matrix(tmp_path):
    red = np.full((32, 32, 3), (200, 30, 40), np.uint8)
    with VideoWriter(
        tmp_path / "own.mp4", FrameTiming(Fraction(25), Fraction(1, 25), Fraction(1)), red
    ) as writer:
        writer.write(0, red)
    with av.open(str(tmp_path / "hd.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=32, height=32, pix_fmt="yuv444p")
        stream.codec_context.colorspace = 1  # BT.709, in which that red is:
        planes = np.broadcast_to(np.array([73, 115, 202], np.uint8)[:, None, None], (3, 32, 32))
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes.copy(), "yuv444p")) + stream.encode())
    for name in ("own.mp4", "hd.mp4"):
        with read_video(tmp_path / name) as video:
            _, frame = next(video.frames)
        np.testing.assert_allclose(frame.to_rgb() if name == "own.mp4" else frame, red, atol=3)


def test_depth_video_holds_millimetres(predict, depth_bundle, tmp_path):
    frames = pan(3)
    assert predict(write_clip(tmp_path / "a.mp4", frames), bundle=depth_bundle).status == 0
    record = json.loads((tmp_path / "out/a.result.json").read_text())
    assert (record["frames"], record["depth"]["scale"]) == (3, 0.001)
    assert set(record["files"]) == {"a.depth.mkv", "a.depth-colour.mp4", "a.legend.mp4", "a.variance.mp4"}
    metres = [result.dense[0] for result in Predictor.load(depth_bundle, backend="ort-cpu").batch(frames)]
    levels = np.array(read_clip(tmp_path / "out/a.depth.mkv", "gray16le")[0])
    np.testing.assert_allclose(levels * 0.001, metres, atol=0.00051)


def test_a_last_batch_that_is_not_full_adds_no_frame(predict, ramp_bundle, tmp_path):
    assert predict(write_clip(tmp_path / "a.mp4", pan(5)), bundle=ramp_bundle).status == 0
    assert len(read_clip(tmp_path / "out/a.pca.mp4")[0]) == 5


def test_only_a_few_frames_are_alive_however_long_the_clip(predict, at_frames, tmp_path):
    counts = []
    at_frames({}, lambda: counts.append(count_alive(Picture)))
    predict(write_clip(tmp_path / "a.mp4", pan(20)), "--k", 1)
    assert len(counts) == 20 and 1 <= max(counts) <= 5


def test_a_long_clip_reports_its_progress(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", count(step=3).__next__)
    assert "frame 3 of 4" in predict(write_clip(tmp_path / "a.mp4", pan(4))).err


def test_decoding_and_writing_go_on_during_inference():
    meeting = threading.Barrier(3, timeout=30)  # passes only if all three stages are in it at once

    def decoded():
        yield from (0, 1)
        meeting.wait()

    with groups_ahead(decoded(), 1) as groups, behind() as start:
        for [item] in groups:
            meeting.wait() if item else start(meeting.wait)
    assert not meeting.broken


@pytest.mark.parametrize("damage", ["empty", "text", "no index", "cut short"])
def test_a_damaged_video_fails_alone_and_leaves_only_what_could_be_read(predict, tmp_path, damage):
    good, bad = write_clip(tmp_path / "good.mp4", pan(2)), tmp_path / "bad.mp4"
    index_first = {"movflags": "faststart"} if damage == "cut short" else {}
    whole = write_clip(bad, pan(20), options=index_first).read_bytes()
    bad.write_bytes({"empty": b"", "text": b"not a video\n"}.get(damage, whole[: len(whole) // 2]))
    finished = predict(bad, good)
    assert finished.status == 1 and f"error: Cannot read {bad}" in finished.err
    kept = {"bad.unfinished"} if damage == "cut short" else set()
    assert {path.name.rsplit(".", 2)[0] for path in (tmp_path / "out").iterdir()} == {"good", *kept}


@pytest.mark.parametrize(("suffix", "lost"), [("avi", (0.5, 1)), ("mkv", (0.5, 1)), ("mkv", (0.3, 0.5))])
def test_a_video_shorter_than_its_header_is_a_failure(predict, tmp_path, suffix, lost):
    clip = tmp_path / f"a.{suffix}"
    with av.open(str(clip), "w", container_options={"cluster_time_limit": "200"}) as container:
        stream = container.add_stream("mjpeg", rate=25, width=64, height=48, pix_fmt="yuvj420p")
        for pixels in [*pan(25), None]:
            container.mux(
                stream.encode(None if pixels is None else av.VideoFrame.from_ndarray(pixels, "rgb24"))
            )
    if lost[1] == 1:  # once for each container
        assert predict(clip, "--k", 1).status == 0
    with av.open(str(clip)) as container:
        starts = [packet.pos - 8 for packet in container.demux() if packet.size]
    whole = clip.read_bytes()
    start, end = starts[int(25 * lost[0])], starts[int(25 * lost[1])] if lost[1] < 1 else None
    clip.write_bytes(whole[:start] + (bytes(end - start) + whole[end:] if end else b""))
    for flags in ([], ["--resume"]):
        finished = predict(clip, "--k", 1, "--json", *flags)
        (entry,), frames = (
            finished.json["incomplete"],
            len(read_clip(tmp_path / "out/a.labels.mkv", "gray")[0]),
        )
        assert (finished.status, finished.json["written"]) == (1, [])
        assert (entry["frames"], entry["promised_frames"]) == (frames, 25) and frames < 23
        assert f"is incomplete: {frames} frames could be read, and its header promises 25" in finished.err


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "mts"])
@pytest.mark.parametrize("stamps", [[0, 1, 2, 3, 40, 41], [30, 31, 32, 33], [-9, -8, -7, 0, 1]])
def test_pauses_late_starts_trims_and_longer_sound_are_not_losses(tmp_path, suffix, stamps):
    with av.open(str(tmp_path / f"a.{suffix}"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=64, height=48)
        sound = container.add_stream("mp2", rate=32000, layout="mono")
        for stamp, pixels in zip(stamps, pan(len(stamps)), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 128000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 32000, 0
        container.mux(stream.encode() + sound.encode(silence) + sound.encode())
    with read_video(tmp_path / f"a.{suffix}") as video:
        assert list(video.frames) and not video.promise.is_broken


def test_logarithmic_footage_is_read_or_its_curve_is_named(predict, tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=64, height=48)
        stream.codec_context.color_trc = 9
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pan(1)[0], "rgb24")) + stream.encode())
    finished = predict(tmp_path / "a.mp4")
    assert finished.status == 0 or "transfer curve 9" in finished.err


def test_a_pyav_that_gets_colours_wrong_is_refused(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(av, "__version__", "16.1.0")
    assert "wrong colours" in predict(write_clip(tmp_path / "a.mp4", pan(1))).err


def test_without_pyav_the_extra_is_named(predict, tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "a.mp4", pan(1))
    monkeypatch.setitem(sys.modules, "av", None)
    finished = predict(clip)
    assert finished.status != 0 and 'pip install "av>=' in finished.err


@pytest.mark.slow
def test_each_clip_rolls_by_itself(predict, made_once, tiny_backbone, tiny_head, tmp_path):
    bundle = make_rolling_bundle(made_once, tiny_backbone, tiny_head)
    clips = [write_clip(tmp_path / f"{name}.mp4", [SCENE] * 5) for name in "ab"]
    assert predict(*clips, "--rolling", "--npy", bundle=bundle).status == 0
    first, second = (np.load(tmp_path / f"out/{name}.npy") for name in "ab")
    np.testing.assert_array_equal(first, second)
    errors = np.abs(first - Predictor.load(bundle, backend="ort-cpu")(SCENE).dense).max(axis=(1, 2, 3))
    assert errors[3:].max() < 1e-4 < 1e-2 < errors[:3].min()


def test_what_cannot_roll_is_refused_before_any_work(predict, save, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [SCENE])
    for arguments, cause in [
        ([clip], "Export with --rolling"),
        ([clip, "--k", 1], "K above 1"),
        ([clip, "--sizing", "tile"], "cannot tile"),
        ([save("a.png")], "is for video"),
    ]:
        finished = predict(*arguments, "--rolling")
        assert finished.status == 2 and cause in finished.err
    assert not (tmp_path / "out").exists()
