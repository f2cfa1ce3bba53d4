import os

import pytest
import torch
from PIL import Image

from phasebake.exporter import export
from phasebake.runtime import Predictor
from phasebake.runtime.jobs.recipe import Recipe
from scripts.benchmarks.synthetic import tiny
from scripts.benchmarks.synthetic.cameras import number_in


@pytest.fixture(scope="session")
def segmenter(segmentation_bundle):
    with Predictor.load(segmentation_bundle, backend="ort-cpu") as predictor:
        yield predictor


@pytest.fixture(scope="session")
def ramp_bundle(tmp_path_factory):
    """Gives back each patch's mean colour, in pixel values. Two sizes, in batches of two."""
    out = tmp_path_factory.mktemp("ramp") / "bundle"
    model = {"patch_size": 14, "mean": (0, 0, 0), "std": (1 / 255,) * 3}
    options = {"size": "112x126,56x168", "batch": 2, "precision": "fp32", "engines": False}
    return export(tiny.PatchMean(14), out=out, **model, **options).path


@pytest.fixture(scope="session")
def depth_bundle(tmp_path_factory, tiny_backbone):
    """Up to 10 m, K=2, 60x90, with variance."""
    folder = tmp_path_factory.mktemp("depth")
    weight = torch.randn(16, 2 * tiny.WIDTH, 1, 1, generator=torch.Generator().manual_seed(0))
    state = {"decode_head.conv_depth.weight": weight, "decode_head.conv_depth.bias": torch.zeros(16)}
    torch.save({"state_dict": state}, folder / "head.pth")
    head = {"head": folder / "head.pth", "depth_range": "0.001,10", "outputs": "dense,variance"}
    options = {"k": 2, "size": "60x90", "precision": "fp32", "engines": False}
    return export(tiny_backbone, out=folder / "bundle", **head, **options).path


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def at_frames(monkeypatch):
    """Do something as the model takes its nth frame. Gives the numbers that the frames showed."""

    def arrange(actions, each=lambda: None):
        numbers, prepare = [], Recipe.prepare

        def watched(self, image):
            numbers.append(number_in(image))
            each()
            actions.get(len(numbers), lambda: None)()
            return prepare(self, image)

        monkeypatch.setattr(Recipe, "prepare", watched)
        return numbers

    return arrange


@pytest.fixture
def started():
    """Gives back a server, and stops it after the test."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.stop()


@pytest.fixture
def predict(cli, segmentation_bundle, tmp_path):
    """`phasebake predict` on the CPU, into `tmp_path / "out"`."""

    def run(*arguments, bundle=segmentation_bundle, out=tmp_path / "out"):
        return cli("predict", bundle, *arguments, "--out", out, "--backend", "ort-cpu")

    return run


@pytest.fixture
def save(tmp_path):
    """Write a photo under `tmp_path / "in"`."""

    def write(name, size=(45, 70), photo="chelsea"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(tiny.photo(size, photo)).save(path)
        return path

    return write
