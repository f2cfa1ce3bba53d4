"""A decoder's own planes, and bundles that take a camera's frames."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from phasebake.predict.pipeline import PredictionPipeline
from phasebake.predict.video.files import read_video
from phasebake.runtime import Predictor
from phasebake.runtime.geometry.scaling import scale
from tests.support.clips import pan, read_clip, write_coded_clip
from tests.support.model_runs import after_each_run

FRAME = 126, 224
BT709, NOT_STATED, PAL, NTSC, BT2020 = 1, 2, 5, 6, 9


def decoded(clip):
    """Read to its end and closed."""
    with read_video(clip) as video:
        return [frame for _, frame in video.frames]


@pytest.fixture
def graph_inputs(monkeypatch):
    seen = []
    after_each_run(monkeypatch, lambda _graph, images, _outputs: seen.extend(images.copy()))
    return seen


@pytest.mark.parametrize(
    ("suffix", "layout", "matrix", "full", "form"),
    [
        ("mp4", "yuv420p", BT709, False, "nv12 (bt709)"),
        ("mp4", "yuv420p", NOT_STATED, False, "nv12 (bt601)"),
        ("mp4", "yuv420p", BT709, True, "nv12 (bt709-full)"),
        ("mp4", "yuv422p", PAL, True, "yuyv (bt601-full)"),
        ("mkv", "nv12", NTSC, True, "nv12 (bt601-full)"),
        ("mkv", "yuyv422", BT709, False, "yuyv (bt709)"),
        ("mkv", "gray", NOT_STATED, True, "grey"),
    ],
)
def test_planes_are_uncopied_and_have_ffmpegs_colours(tmp_path, suffix, layout, matrix, full, form):
    frames = [np.full((30, 70, 3), (230 - 9 * index, 30, 40), np.uint8) for index in range(20)]
    clip = write_coded_clip(tmp_path / f"a.{suffix}", frames, layout, matrix, full)
    for frame, expected in zip(decoded(clip), read_clip(clip)[0], strict=True):
        assert str(frame.planes.form) == form
        np.testing.assert_allclose(scale(frame.planes, (30, 70)), expected, atol=3)
        np.testing.assert_array_equal(frame.to_rgb(), expected)
    next(iter(frame.planes.planes.values()))[...] = 0
    assert frame.to_rgb().mean() < expected.mean() - 20


@pytest.mark.parametrize(
    ("size", "coding"),
    [((30, 70), {"matrix": BT2020}), ((31, 70), {}), ((30, 70), {"layout": "yuv422p", "rotation": 90})],
)
def test_what_no_form_holds_is_converted_by_ffmpeg(tmp_path, size, coding):
    clip = write_coded_clip(tmp_path / f"a.{'mp4' if coding else 'mkv'}", pan(1, size), **coding)
    expected = np.rot90(read_clip(clip)[0], coding.get("rotation", 0) // 90, axes=(1, 2))
    np.testing.assert_array_equal(decoded(clip), expected)


@pytest.mark.parametrize(("rotation", "mirrored"), [(90, False), (180, False), (-90, True), (0, True)])
def test_planes_are_turned_as_a_player_shows_them(tmp_path, rotation, mirrored):
    (plain,) = decoded(write_coded_clip(tmp_path / "a.mp4", pan(1)))
    (frame,) = decoded(write_coded_clip(tmp_path / "b.mp4", pan(1), rotation=rotation, mirrored=mirrored))
    for name, values in plain.planes.channels.items():
        turned = np.rot90(values, rotation // 90)
        np.testing.assert_array_equal(frame.planes.channels[name], turned[:, ::-1] if mirrored else turned)


def test_a_large_frame_becomes_rgb_only_for_an_overlay(segmenter, depth_bundle, descriptor_bundle, tmp_path):
    (frame,) = decoded(write_coded_clip(tmp_path / "a.mp4", pan(1, FRAME)))
    np.testing.assert_array_equal(PredictionPipeline(segmenter).prepare(frame).pixels.whole, frame.to_rgb())
    for bundle in (depth_bundle, descriptor_bundle):
        pipeline, results = PredictionPipeline(Predictor.load(bundle, backend="ort-cpu"), npy=True), {}
        given = {"planes": frame._replace(to_rgb=pytest.fail), "rgb": frame.to_rgb()}
        batches = [[(name, pipeline.prepare(image))] for name, image in given.items()]
        pipeline.run(batches, results.__setitem__, is_video=True)
        assert np.corrcoef([products.arrays["dense"].ravel() for products in results.values()])[0, 1] > 0.99


def test_a_clip_in_the_bundles_form_reaches_the_graph_as_it_is(predict, frame_bundle, graph_inputs, tmp_path):
    clip = write_coded_clip(tmp_path / "a.mp4", pan(3, FRAME), matrix=BT709)
    finished = predict(clip, "--json", bundle=frame_bundle)
    assert finished.json["written"][0]["size"] == "60x90" and "slower" not in finished.err
    np.testing.assert_array_equal(graph_inputs, nv12 := read_clip(clip, "nv12")[0])
    expected = Predictor.load(frame_bundle, backend="ort-cpu").batch(nv12, pixels="nv12")
    labels = read_clip(tmp_path / "out/a.labels.mkv", "gray")[0]
    np.testing.assert_array_equal(labels, [result.labels for result in expected])


def test_other_inputs_keep_their_colours_and_sizes(predict, frame_bundle, graph_inputs, tmp_path):
    red = np.full((*FRAME, 3), (200, 30, 40), np.uint8)
    Image.fromarray(red[:45, :70]).save(image := tmp_path / "small.png")
    codings = {"untagged": {}, "full": {"matrix": BT709, "full": True}}
    clips = [write_coded_clip(tmp_path / f"{name}.mp4", [red], **coding) for name, coding in codings.items()]
    finished = predict(image, *clips, "--npy", bundle=frame_bundle)
    assert finished.status == 0 and finished.err.count("slower") == 1
    samples = [(nv12[0, 0], *nv12[-1, :2]) for nv12 in graph_inputs]
    np.testing.assert_allclose(samples, [(74, 115, 202)] * 3, atol=2)  # that red, in BT.709
    assert np.load(tmp_path / "out/small.npy").shape == (5, 45, 70)
    assert json.loads((tmp_path / "out/small.result.json").read_text())["size"] == "60x90"


def test_a_frame_bundle_refuses_tiles_before_any_work(predict, frame_bundle, save, tmp_path):
    refused = predict(save("a.png"), "--sizing", "tile", bundle=frame_bundle)
    assert refused.status == 2 and "cannot tile" in refused.err and "a.png" not in refused.err
    assert not (tmp_path / "out").exists()


def test_the_example_paints_the_labels_of_the_hosts_path(frame_bundle, segmenter, tmp_path, monkeypatch):
    clip, out = write_coded_clip(tmp_path / "a.mp4", pan(3, FRAME), matrix=BT709), tmp_path / "labels.mp4"
    monkeypatch.setattr(sys, "argv", ["", *map(str, (frame_bundle, clip, out))])
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/nv12_video.py"))
    host = [r.labels for r in segmenter.batch(read_clip(clip, "nv12")[0], pixels="nv12", yuv="bt709")]
    distances = np.abs(np.array(read_clip(out)[0], int)[..., None, :] - example["colours"][:5]).sum(axis=-1)
    assert (distances.argmin(axis=-1) == host).mean() > 0.99
