"""A 12-bit camera's files give what their 8-bit twins give, and the depth is said once."""

import json

import av
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from phasebake.predict.video.files import read_video
from phasebake.runtime import InputError, Predictor
from phasebake.runtime.images.loading import load_image
from phasebake.training import fit
from tests.support.scenes import save, write_scenes


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root = write_scenes(tmp_path_factory.mktemp("scenes"), 4)
    for path in (root / "images").iterdir():
        grey = np.asarray(Image.open(path).convert("L"))
        save(root / "8" / path.name, grey)
        save(root / "12" / path.name, grey.astype(np.uint16) * 16)
    return root


@pytest.mark.slow
def test_a_head_hands_its_depth_to_a_fusion_a_bundle_and_eval(cli, tiny_backbone, scenes, tmp_path):
    head, lattice, bundle = (tmp_path / name for name in ("head", "lattice", "bundle"))
    model, deep = ("--backbone", tiny_backbone), ("--images", scenes / "12", "--labels", scenes / "labels")
    fitting = ("fit", *model, "--task", "segmentation", *deep, "--steps", 20, "--out", head)
    assert "Give --bit-depth" in cli(*fitting).err
    assert cli(*fitting, "--bit-depth", 12).status == 0
    twin = fit(tiny_backbone, "segmentation", scenes / "8", scenes / "labels", tmp_path / "twin", steps=20)
    np.testing.assert_equal(load_file(head), load_file(twin.path))

    model += ("--head", head, "--k", 1)
    assert cli("fit-fusion", *model, *deep, "--fusion", "lattice", "--steps", 2, "--out", lattice).status == 0
    quick = ("--size", "60x90", "--precision", "fp32", "--no-engines")
    assert cli("export", *model, "--fusion", lattice, *deep[:2], *quick, "--out", bundle).status == 0
    with Predictor.load(bundle, backend="ort-cpu") as predictor:
        np.testing.assert_array_equal(*(predictor(scenes / bits / "0.png").dense for bits in ("8", "12")))

    def scores(bits):
        run = cli("eval", bundle, "--images", scenes / bits, *deep[2:], "--backend", "ort-cpu", "--json")
        return [row["scores"] for row in json.loads(run.out)["rows"]]

    assert scores("12") == scores("8")


def test_a_16_bit_video_is_read_as_its_images_are(scenes, tmp_path):
    with av.open(tmp_path / "deep.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=5, width=90, height=60, pix_fmt="gray16le")
        frame = av.VideoFrame.from_ndarray(np.asarray(Image.open(scenes / "12/0.png")), format="gray16le")
        container.mux([*stream.encode(frame), *stream.encode()])
    with pytest.raises(InputError, match="Give --bit-depth"), read_video(tmp_path / "deep.mkv") as video:
        list(video.frames)
    with read_video(tmp_path / "deep.mkv", 12) as video:
        ((_, pixels),) = video.frames
    np.testing.assert_array_equal(pixels, load_image(scenes / "8/0.png"))
