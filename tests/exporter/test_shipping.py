"""A bundle is shipped: it holds nothing private, and still tells a wrong engine from a right one."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from phasebake.exporter import export
from phasebake.exporter.calibration import fill_size, stock_photos
from phasebake.exporter.method.reference import aligned_maps
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.replay import fused_model_of
from phasebake.runtime import CheckFailed
from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.images.loading import load_image
from phasebake.runtime.verify.first_load import prove_once, stored_reference
from phasebake.training import fit, fit_fusion
from tests.support.models import tiny
from tests.support.scenes import SIZE, write_scenes

QUICK = {"size": SIZE, "precision": "fp32", "engines": False}
AS_PIXELS = {"patch_size": 14, "task": "segmentation", "mean": (0, 0, 0), "std": (1, 1, 1)}
STOCK = np.stack([fill_size(photo, SIZE) for photo in stock_photos()])

pytestmark = pytest.mark.slow


def leaks(bundle, folder, photos):
    """The files that name the folder, or hold a row of one of the photos."""
    secrets = [folder.name.encode(), *(row.tobytes() for photo in photos for row in photo[::9])]
    files = (path for path in bundle.rglob("*") if path.is_file())
    return sorted(path.name for path in files if any(map(path.read_bytes().__contains__, secrets)))


def name_backbone_by_path(file, path):
    """As releases up to 0.1 did."""
    with safe_open(file, "pt") as opened:
        ((key, text),) = opened.metadata().items()
    assert str(path.parent) not in text
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(tensors, file, {key: text.replace(json.dumps(path.name), json.dumps(str(path)))})
    assert str(path).encode() in file.read_bytes()


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A folder of photos and a checkpoint, and in its `bundle` what was made of them."""
    folder = write_scenes(tmp_path_factory.mktemp("client-acme"), 5)
    backbone = tiny.save_backbone(tiny.randomise(tiny.make_backbone("dinov2"), seed=11), folder / "model")
    data, head, fusion = (folder / "images", folder / "labels"), folder / "head", folder / "fusion"
    fit(backbone, "segmentation", *data, head, steps=20)
    fit_fusion(backbone, head, "lattice", *data, fusion, k=2, steps=2)
    for file in (head, fusion):
        name_backbone_by_path(file, backbone)
    export(backbone, head=head, fusion=fusion, images=data[0], out=folder / "bundle", **QUICK)
    return folder


def test_no_file_holds_the_users_pixels_or_folders(private):
    assert leaks(private / "bundle", private, map(load_image, (private / "images").iterdir())) == []
    assert Bundle(private / "bundle").manifest.model.source.location == "model"


def test_an_option_stores_the_users_photos_and_says_so(private, cli, tmp_path):
    command = ["export", "--backbone", private / "model", "--size", "60x90", "--k", 1, "--precision", "fp32"]
    command += ["--no-engines", "--store-images", "--out", tmp_path / "b"]
    assert "none were given" in cli(*command).err
    assert "holds some of your photos" in cli(*command, "--images", private / "images").out
    assert leaks(tmp_path / "b", private, [load_image(private / "images/0.png")]) == [
        "input-60x90.safetensors"
    ]


def test_the_checkpoint_is_found_where_it_was_exported_and_else_asked_for(
    private, cli, tmp_path, monkeypatch
):
    moved = shutil.copytree(private / "bundle", tmp_path / "moved")
    command = ("validate", moved, "--backend", "ort-cpu", "--images", private / "images/0.png")
    assert cli(*command).status == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert "from model, which was not found on this machine. Name a copy" in cli(*command).err
    # A later copy that has since changed does not hide the first.
    copy = shutil.copytree(private / "model", tmp_path / "model")
    for place in (private / "model", copy):
        fused_model_of(Bundle(moved, place))
    tiny.save_backbone(tiny.make_backbone("dinov2"), copy)
    assert cli(*command).status == 0


class Tint(nn.Module):
    """Label 1 where a patch has more of this mix of red, green and blue than the threshold."""

    def __init__(self, mix, threshold):
        super().__init__()
        self.register_buffer("mix", torch.tensor(mix).float().reshape(1, 3, 1, 1))
        self.threshold = threshold

    def forward(self, images):
        excess = nn.functional.conv2d(nn.functional.avg_pool2d(images, 14), self.mix) - self.threshold
        return torch.cat([-excess, excess], dim=1)


def export_tint(module, out, **options):
    blocks = np.random.default_rng(0).choice([0, 255], (3, 5, 3)).astype(np.uint8)
    blocks[1, 1:3] = (0, 255, 0)
    photo = blocks.repeat(20, axis=0).repeat(18, axis=1)
    return Bundle(export(module, images=[photo], out=out, **AS_PIXELS, **QUICK, **options), module)


def test_the_users_photos_still_gate_the_export(tmp_path):
    class TracedWrongOnPureGreen(Tint):
        def forward(self, images):
            green = (images[:, 1:2] - images[:, :1] - images[:, 2:] - 0.9).relu()
            return super().forward(images + 10 * torch.onnx.is_in_onnx_export() * green * self.mix)

    module = TracedWrongOnPureGreen((1, 0, -1), 0)
    with pytest.raises(CheckFailed, match="does not match PyTorch"):
        export_tint(module, tmp_path / "b", k=1)
    assert export(module, k=1, out=tmp_path / "b", **AS_PIXELS, **QUICK).report.passed


class Engine(Session):
    """`fuse` turns the [K, N, C, H, W] aligned maps into its result, rightly or wrongly."""

    backend = where = "double"

    def __init__(self, bundle, fuse):
        # The widest gates that a floating-point graph is ever held to.
        self.graph = bundle.manifest.graphs[0].model_copy(update={"precision": "bf16"})
        self.identity, self.fuse = repr(fuse), fuse
        self.model, self.variant = fused_model_of(bundle), Variant.of_graph(bundle, self.graph)

    @torch.no_grad()
    def run(self, images, outputs):
        dense = self.fuse(torch.stack(list(aligned_maps(self.model, torch.tensor(images), self.variant))))
        maps = {"dense": dense.numpy(), "labels": dense.nan_to_num().argmax(dim=1).numpy()}
        return {name: maps[name] for name in outputs}

    def close(self):
        pass


FAULTS = {
    "misaligned": lambda maps: torch.cat([(mean := maps.mean(dim=0))[..., :1], mean[..., :-1]], dim=-1),
    "a phase is missing": lambda maps: maps[1:].mean(dim=0),
    "NaN|overflow": lambda maps: maps.mean(dim=0) * torch.nan,
}


@pytest.mark.parametrize("outputs", ["dense,labels", "labels"])
def test_the_first_load_check_fails_each_fault_though_stock_photos_lack_the_subject(outputs, tmp_path):
    sky = Tint((-1, 0, 1), 0.17)
    assert not sky(torch.tensor(STOCK).permute(0, 3, 1, 2) / 255).argmax(dim=1).any()
    bundle = export_tint(sky, tmp_path / "b", outputs=outputs)
    stored = stored_reference(bundle, bundle.manifest.graphs[0])[0]
    assert np.array_equal(stored, STOCK) == ("dense" in outputs)
    prove_once(bundle, Engine(bundle, lambda maps: maps.mean(dim=0)))
    for message, fault in FAULTS.items():
        with pytest.raises(CheckFailed, match=message):
            prove_once(bundle, Engine(bundle, fault))


def test_labels_that_no_stock_photo_shows_are_refused_with_the_ways_out(tmp_path):
    green = Tint((-2, 2, -2), 0.3)
    with pytest.raises(CheckFailed, match=r"--outputs dense,labels.*--store-images"):
        export_tint(green, tmp_path / "b", outputs="labels", k=1)
    assert not (tmp_path / "b").exists()
    export_tint(green, tmp_path / "b", outputs="labels", k=1, store_images=True)
