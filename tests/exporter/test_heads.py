"""Meta's linear heads and phasebake's own file, against the same sums written out with plain modules."""

import json
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.heads.depth import DEFAULT_AVERAGE
from phasebake.exporter.model.heads.head_file import METADATA_KEY
from phasebake.exporter.model.heads.meta import _layers
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.errors import InputError
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.proof import assert_exports_as, mean_of_four_phases

SIZE = (44, 60)
RANGE = (0.001, 10.0)
BINS = 16
BLOCKS = 8
SPREAD, LAST_FOUR, LAST = (1, 3, 5, 7), (4, 5, 6, 7), (7,)


class Case(NamedTuple):
    family: str
    task: str
    layers: tuple[int, ...]
    class_token: bool = False
    average: str = "depth"

    @property
    def options(self):
        return {"depth_range": RANGE, "depth_average": self.average} if self.task == "depth" else {}


CASES = {
    "dinov2-segmentation": Case("dinov2", "segmentation", LAST),
    "dinov2-segmentation-4": Case("dinov2", "segmentation", LAST_FOUR),
    "dinov2-depth": Case("dinov2", "depth", LAST, class_token=True),
    "dinov2-depth-4": Case("dinov2", "depth", SPREAD, class_token=True),
    "dinov2-depth-logits": Case("dinov2", "depth", LAST, class_token=True, average="logits"),
    "dinov3-segmentation": Case("dinov3", "segmentation", LAST),
    "dinov3-segmentation-4": Case("dinov3", "segmentation", SPREAD),
    "dinov3-depth": Case("dinov3", "depth", LAST),
    "dinov3-depth-4": Case("dinov3", "depth", SPREAD, class_token=True),
}
# The wrapper, the convolution and the BatchNorm.
KEYS = {
    ("dinov2", "segmentation"): ("state_dict", "decode_head.conv_seg", "decode_head.bn"),
    ("dinov2", "depth"): ("state_dict", "decode_head.conv_depth", None),
    ("dinov3", "segmentation"): (
        "model",
        "segmentation_model.1.conv",
        "segmentation_model.1.batchnorm_layer",
    ),
    ("dinov3", "depth"): ("model", "conv_depth", "batchnorm_layer"),
}


class Original(nn.Module):
    """A backbone and a head in the order of operations that Meta's repositories use."""

    def __init__(self, case, blocks=BLOCKS):
        super().__init__()
        self.case, self.keys = case, KEYS[case.family, case.task]
        self.vit = tiny.make_backbone(case.family, num_hidden_layers=blocks)
        width = tiny.WIDTH * len(case.layers) * (1 + case.class_token)
        self.norm = tiny.randomise(nn.BatchNorm2d(width) if self.keys[2] else nn.Identity())
        self.conv = tiny.randomise(nn.Conv2d(width, BINS if case.task == "depth" else 5, 1))
        if self.keys[2]:
            self.norm.running_mean.copy_(torch.linspace(-0.3, 0.3, width))
            self.norm.running_var.copy_(torch.linspace(0.5, 2, width))

    def save(self, path):
        wrapper, conv, norm = self.keys
        state = self.conv.state_dict(prefix=f"{conv}.") | self.norm.state_dict(prefix=f"{norm}.")
        torch.save({wrapper: state, "meta": {"best_score": np.float64(0.5)}}, path)
        return path

    def forward(self, views):
        case, patch = self.case, self.vit.config.patch_size
        is_dinov2_depth = (case.family, case.task) == ("dinov2", "depth")
        hidden = self.vit(views, output_hidden_states=True).hidden_states[1:]
        final_norm = self.vit.layernorm if case.family == "dinov2" else self.vit.norm
        rows, columns = views.shape[2] // patch, views.shape[3] // patch
        parts = []
        for layer in case.layers:
            tokens = hidden[layer] if is_dinov2_depth else final_norm(hidden[layer])
            parts.append(tokens[:, -rows * columns :].mT.reshape(1, -1, rows, columns))
            if case.class_token:
                parts.append(tokens[:, 0, :, None, None].expand_as(parts[-1]))
        features = torch.cat(parts, dim=1)
        if is_dinov2_depth and case.average == "depth":
            features = F.interpolate(features, scale_factor=4, mode="bilinear")
        logits = self.conv(self.norm(features))
        return to_depth(logits) if case.task == "depth" and case.average == "depth" else logits

    def at_four_phases(self, image):
        mean = mean_of_four_phases(self, image, self.vit.config.patch_size)
        return to_depth(torch.tensor(mean[None]))[0].numpy() if self.case.average == "logits" else mean


def to_depth(logits):
    weights = F.normalize(logits.relu() + 0.1, p=1, dim=1)
    return torch.einsum("nkhw,k->nhw", weights, torch.linspace(*RANGE, BINS))[:, None]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@torch.no_grad()
def test_the_reference_and_the_baked_model_follow_the_original(case, tmp_path):
    original, image = Original(case), tiny.photo(SIZE)
    expected = original.at_four_phases(image)
    model = load_model(original.vit, original.save(tmp_path / "head.pth"), **case.options)
    patch, batch = model.info.patch_size, torch.tensor(image[None])
    variant = Variant(phase_set(4, patch), SIZE, patch)
    assert expected.std() > 0.05
    assert relative_l2(model.reference(batch, variant)["dense"][0].numpy(), expected) < 1e-5
    assert relative_l2(model.bake(variant, Plan(FP32))(batch)[0][0].numpy(), expected) < 1e-5

    # A bundle keeps the head in phasebake's own file, which needs no --depth-range.
    (tmp_path / "own").write_bytes(model.files()["head"])
    again = load_model(original.vit, tmp_path / "own", depth_average=case.options.get("depth_average"))
    assert relative_l2(again.reference(batch, variant)["dense"][0].numpy(), expected) < 1e-5


@pytest.mark.parametrize(
    "case",
    [
        Case("dinov2", "depth", (0, 1, 2, 3), class_token=True),
        Case("dinov3", "depth", (1,), average="logits"),
    ],
    ids=["depth", "bin-logits"],
)
@pytest.mark.slow
def test_each_kind_of_depth_head_exports_and_builds_an_engine(case, tmp_path):
    original = Original(case, blocks=max(case.layers) + 1)
    head = original.save(tmp_path / "head.pth")
    assert_exports_as(original.at_four_phases, original.vit, SIZE, tmp_path, head=head, **case.options)


@pytest.mark.parametrize(
    ("blocks", "layers"), [(12, (2, 5, 8, 11)), (24, (4, 11, 17, 23)), (40, (9, 19, 29, 39))]
)
def test_four_spread_layers_are_those_that_meta_trained_on(blocks, layers):
    assert _layers(4, True, blocks) == layers


@pytest.mark.parametrize("layout", ["dinov2", "dinov3"])
def test_a_head_of_the_wrong_width_is_refused_with_both_widths(cli, layout, tiny_backbone, tmp_path):
    head = tiny.save_meta_head(tmp_path / "head.pth", width=48, layout=layout)
    finished = cli("export", "--backbone", tiny_backbone, "--head", head, "--out", tmp_path / "bundle")
    assert finished.status == 2
    assert "takes 48 features" in finished.err
    assert "gives 32 a layer" in finished.err
    assert not (tmp_path / "bundle").exists()


def test_four_layers_cannot_come_from_two_blocks(tiny_backbone, tmp_path):
    for layout in ("dinov2", "dinov3"):
        with pytest.raises(InputError, match="in 2 layers"):
            load_model(tiny_backbone, tiny.save_meta_head(tmp_path / "h.pth", 4 * tiny.WIDTH, layout=layout))


class TouchesWhenLoaded:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("form", ["zip", "legacy", "plain"])
def test_a_pickle_is_refused_and_never_run(cli, form, tiny_backbone, tmp_path):
    marker, head = tmp_path / "ran", tmp_path / "head.safetensors"
    content = {"state_dict": TouchesWhenLoaded(marker)}
    pickle.loads(pickle.dumps(content))
    marker.unlink()  # so the file does show a run
    if form == "plain":
        head.write_bytes(pickle.dumps(content, protocol=2))
    else:
        torch.save(content, head, _use_new_zipfile_serialization=form == "zip")
    finished = cli("export", "--backbone", tiny_backbone, "--head", head, "--out", tmp_path / "bundle")
    assert finished.status == 2
    assert "never runs a pickle" in finished.err
    assert not marker.exists()


def changed_state(tiny_head, path, change):
    state = torch.load(tiny_head, weights_only=False)["state_dict"]
    torch.save(change(state), path)
    return path


@pytest.mark.parametrize(
    "change",
    [lambda s: s, lambda s: {"state_dict": {f"module.{k}": v for k, v in s.items()}}],
    ids=["bare", "several-gpus"],
)
def test_a_state_dict_is_read_however_it_is_wrapped(change, tiny_backbone, tiny_head, tmp_path):
    model = load_model(tiny_backbone, changed_state(tiny_head, tmp_path / "head.pth", change))
    assert model.files() == load_model(tiny_backbone, tiny_head).files()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"classifier.weight": torch.ones(2)}, "not a linear head.*classifier.weight"),
        (lambda s: s | {"decode_head.convs.0.weight": torch.ones(2)}, "also holds decode_head.convs"),
        (lambda s: {k: v for k, v in s.items() if "running_var" not in k}, "lacks.*running_var"),
        (lambda s: s | {"decode_head.conv_seg.bias": torch.ones(3)}, "shapes do not agree"),
        (lambda s: s | {"decode_head.conv_seg.weight": torch.ones(5)}, "not a 1x1 convolution"),
        (lambda s: s | {"decode_head.conv_seg.bias": torch.full((5,), torch.nan)}, "NaN"),
        (lambda s: list(s.values()), "not a readable head"),
    ],
)
def test_a_file_that_is_no_linear_head_is_refused(change, message, tiny_backbone, tiny_head, tmp_path):
    with pytest.raises(InputError, match=message):
        load_model(tiny_backbone, changed_state(tiny_head, tmp_path / "head.pth", change))


@pytest.mark.parametrize("kept", [0, 5, 300])
def test_a_cut_off_file_is_refused(kept, tiny_backbone, tiny_head, tmp_path):
    for content in (tiny_head.read_bytes(), load_model(tiny_backbone, tiny_head).files()["head"]):
        (tmp_path / "head").write_bytes(content[:kept])
        with pytest.raises(InputError, match=r"damaged|not a readable head"):
            load_model(tiny_backbone, tmp_path / "head")


def test_a_newer_head_file_asks_for_an_upgrade(tiny_backbone, tmp_path):
    save_file({"weight": torch.ones(1)}, tmp_path / "h", {METADATA_KEY: json.dumps({"format_version": 4})})
    with pytest.raises(InputError, match="Upgrade phasebake"):
        load_model(tiny_backbone, tmp_path / "h")


def test_the_depth_range_is_never_guessed_or_overridden(tmp_path):
    original = Original(Case("dinov2", "depth", (1,), class_token=True), blocks=2)
    head = original.save(tmp_path / "head.pth")
    with pytest.raises(InputError, match="Give --depth-range"):
        load_model(original.vit, head)
    model = load_model(original.vit, head, depth_range=RANGE)
    assert (model.info.depth.range, model.info.depth.average) == (RANGE, DEFAULT_AVERAGE)
    (tmp_path / "own").write_bytes(model.files()["head"])
    with pytest.raises(InputError, match=r"made for 0\.001 to 10 m"):
        load_model(original.vit, tmp_path / "own", depth_range=(0.001, 80))
