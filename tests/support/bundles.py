"""Fixtures: the models, bundles and labelled photos that tests of several packages share."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from phasebake.exporter import export
from phasebake.exporter.model.heads.depth import DepthHead
from phasebake.exporter.vit.layers import Taps
from phasebake.runtime import Predictor
from tests.support.altered import rewired
from tests.support.fusion_cases import SIZE
from tests.support.models import tiny
from tests.support.scenes import write_scenes


@pytest.fixture(scope="session")
def tiny_backbone(made_once):
    """The folder of a two-block DINOv2, 32 wide, with 14-pixel patches."""
    return made_once("backbone", lambda folder: tiny.save_backbone(tiny.make_backbone("dinov2"), folder))


@pytest.fixture(scope="session")
def tiny_head(made_once):
    return made_once("head.pth", tiny.save_meta_head)


@pytest.fixture(scope="session")
def exported_once(made_once, tiny_backbone):
    def bundle(name, **options):
        def make(folder):
            export(tiny_backbone, size="60x90", out=folder / "bundle", engines=False, **options)

        return made_once(name, make) / "bundle"

    return bundle


@pytest.fixture(scope="session")
def segmentation_bundle(exported_once, tiny_head):
    """Five classes, K = 1 and 4, 60x90, FP16. Shared: use `own_bundle` to change it."""
    return exported_once("segmentation", head=tiny_head, k=[1, 4])


@pytest.fixture(scope="session")
def descriptor_bundle(exported_once):
    """K=4, 60x90, stride 4, FP32."""
    return exported_once("descriptors", precision="fp32")


@pytest.fixture(scope="session")
def int8_bundle(exported_once, tiny_head):
    """Five classes, K=4, 60x90."""
    photos = [tiny.photo((60, 90), name) for name in ("astronaut", "coffee", "rocket")]
    return exported_once("int8", head=tiny_head, precision="int8", images=photos)


@pytest.fixture(scope="session")
def refined_bundle(exported_once, tiny_head):
    """Five classes, --refine 1, 60x90, FP16."""
    return exported_once("refined", head=tiny_head, refine=1)


@pytest.fixture(scope="session")
def any_batch_bundle(exported_once, tiny_head):
    """Five classes, K=4, 60x90, FP16, for 1 to 8 images."""
    return exported_once("any-batch", head=tiny_head, max_batch=8)


@pytest.fixture(scope="session")
def planar_bundle(exported_once, tiny_head):
    """Five classes, K=4, 60x90, FP32, for 1 or 2 images as planar floats."""
    return exported_once("planar", head=tiny_head, precision="fp32", max_batch=2, input="float-nchw")


@pytest.fixture(scope="session")
def frame_bundle(exported_once, tiny_head):
    """Five classes, K=4, 60x90, FP16, for 1 or 2 NV12 (bt709) frames of 126x224."""
    return exported_once("frame", head=tiny_head, frame="126x224", input="nv12", yuv="bt709", max_batch=2)


@pytest.fixture
def leaky_bundle(planar_bundle, tmp_path):
    """Its graphs add a trace of the batch's mean to each image: too little for any other gate."""
    leak = """axes = Constant <value_ints = [0]> ()  share = Constant <value_float = 4e-5> ()
        mean = ReduceMean(before, axes)  gap = Sub(mean, before)  trace = Mul(gap, share)
        after = Add(before, trace)"""
    return rewired(planar_bundle, tmp_path / "leaky", "image", leak)


@pytest.fixture
def own_bundle(segmentation_bundle, tmp_path):
    return shutil.copytree(segmentation_bundle, tmp_path / "bundle")


@pytest.fixture(scope="session")
def segmenter(segmentation_bundle):
    with Predictor.load(segmentation_bundle, backend="ort-cpu") as predictor:
        yield predictor


@pytest.fixture(scope="session")
def ramp_bundle(made_once):
    """Gives back each patch's mean colour, in pixel values. Two sizes, in batches of two."""
    model = {"patch_size": 14, "mean": (0, 0, 0), "std": (1 / 255,) * 3}
    options = {"size": "112x126,56x168", "batch": 2, "precision": "fp32", "engines": False}
    return made_once("ramp", lambda out: export(tiny.PatchMean(14), out=out, **model, **options))


@pytest.fixture(scope="session")
def depth_bundle(made_once, exported_once):
    """Up to 10 m, K=2, 60x90, with variance."""
    weight = torch.randn(16, 2 * tiny.WIDTH, 1, 1, generator=torch.Generator().manual_seed(0))
    state = {"decode_head.conv_depth.weight": weight, "decode_head.conv_depth.bias": torch.zeros(16)}
    head = made_once("depth.pth", lambda path: torch.save({"state_dict": state}, path))
    options = {"depth_range": "0.001,10", "outputs": "dense,variance", "k": 2, "precision": "fp32"}
    return exported_once("depth", head=head, **options)


@pytest.fixture(scope="session")
def depth_head(tmp_path_factory):
    """As Meta's: two taps that are not normed, each with its class token, upsampled four times."""
    weight = torch.randn(8, 4 * tiny.WIDTH, generator=torch.Generator().manual_seed(2)) / 8
    taps = Taps((0, 1), normed=False)
    head = DepthHead(weight, torch.zeros(8), None, taps, (0.5, 10.0), class_token=True, upsample=4)
    path = tmp_path_factory.mktemp("depth") / "head.safetensors"
    path.write_bytes(head.to_bytes())
    return path


@pytest.fixture(scope="session")
def heads(tiny_head, depth_head):
    return {"segmentation": tiny_head, "depth": depth_head, "descriptors": None}


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Four photos. Classes and depths both follow the brightness, and the top rows are void."""
    root = tmp_path_factory.mktemp("labelled")
    for name in ("chelsea", "coffee", "astronaut", "rocket"):
        photo = tiny.photo(SIZE, name)
        brightness = photo.mean(axis=-1)
        classes, millimetres = (brightness // 52).astype(np.uint8), (1000 + 20 * brightness).astype(np.uint16)
        classes[:3], millimetres[:3] = 255, 0
        for folder, pixels in {"images": photo, "segmentation": classes, "depth": millimetres}.items():
            (root / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(root / folder / f"{name}.png")
    return root


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 6)
