"""Fault 4: a check that cannot fail."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from phasebake.exporter.bundling.sampling import reference_sample, sample_positions
from phasebake.exporter.method.reference import aligned_maps, at_stride
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.own_module import wrap_module
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.verify.agreement import compare, relative_l2, take_sample
from tests.support.altered import rewired
from tests.support.models import tiny

SIZE = (98, 126)
IMAGES = np.stack([tiny.photo(SIZE, name) for name in ("astronaut", "coffee")])


class SmoothDepth(nn.Module):
    """About 5 m everywhere, so that every fault stays within 1e-2 in relative L2."""

    def forward(self, images):
        return 5 + 0.1 * nn.functional.avg_pool2d(images.mean(dim=1, keepdim=True), 14)


@pytest.fixture(params=["segmentation", "labels only", "descriptors", "depth"])
def case(request, tiny_backbone, tiny_head):
    variant = Variant(phase_set(4, 14), SIZE, 14)
    if request.param == "depth":
        return wrap_module(SmoothDepth(), 14, [variant.canvas], "depth", None, None), variant
    if request.param == "descriptors":
        return load_model(tiny_backbone), replace(variant, stride=4)
    outputs = ("labels",) if request.param == "labels only" else ("dense", "labels")
    return load_model(tiny_backbone, tiny_head), replace(variant, outputs=outputs)


def judge(model, variant, fuse, precision):
    """`fuse` turns the [K, I, C, H, W] aligned maps into the result, rightly or wrongly."""
    sample = reference_sample(model, IMAGES, variant)
    dense = at_stride(fuse(torch.stack(list(aligned_maps(model, torch.tensor(IMAGES), variant)))), variant)
    if precision != "fp32":
        dense = dense.half().float()
    outputs = {"dense": dense.numpy(), "labels": dense.nan_to_num().argmax(dim=1).numpy()}
    taken = [
        take_sample({name: outputs[name][i] for name in variant.outputs}, sample) for i in range(len(IMAGES))
    ]
    return compare(taken, sample, precision)


def moved(maps, axis, step):
    index = (torch.arange(maps.shape[axis]) + step).clamp(0, maps.shape[axis] - 1)
    return maps.mean(dim=0).index_select(axis, index)


FAULTS = {
    "NaN": lambda maps: maps.mean(dim=0) * torch.nan,
    "a pixel right": lambda maps: moved(maps, -1, 1),
    "a pixel up": lambda maps: moved(maps, -2, -1),
    "first phase dropped": lambda maps: maps[1:].mean(dim=0),
    "last phase dropped": lambda maps: maps[:-1].mean(dim=0),
    "last phase zeroed": lambda maps: maps[:-1].sum(dim=0) / len(maps),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_the_right_result_passes_and_each_fault_fails(case, precision):
    model, variant = case
    assert judge(model, variant, lambda maps: maps.mean(dim=0), precision).failures == ()
    assert [name for name, fault in FAULTS.items() if judge(model, variant, fault, precision).passed] == []


@pytest.mark.parametrize(
    ("k", "fault", "message"), [(4, "a pixel right", "misaligned"), (16, "last phase dropped", "phase")]
)
def test_signatures_catch_what_relative_l2_passes(k, fault, message):
    variant = Variant(phase_set(k, 14), SIZE, 14)
    verdict = judge(
        wrap_module(SmoothDepth(), 14, [variant.canvas], "depth", None, None), variant, FAULTS[fault], "fp16"
    )
    assert verdict.relative_l2 < 1e-3
    assert message in " ".join(verdict.failures)


def test_one_nan_outside_the_sample_fails(tiny_backbone):
    model, variant = load_model(tiny_backbone), Variant(phase_set(1, 14), SIZE, 14)
    unsampled = next(
        iter(set(range(98 * 126)) - set(reference_sample(model, IMAGES, variant).positions.tolist()))
    )

    def one_nan(maps):
        maps[0, 1, 3].view(-1)[unsampled] = torch.nan
        return maps[0]

    assert judge(model, variant, one_nan, "fp16").failures == ("dense holds NaN or infinity",)


def test_the_sample_covers_corners_and_borders():
    rows, columns = np.divmod(sample_positions((360, 480), 512).numpy(), 480)
    assert {(0, 0), (0, 479), (359, 0), (359, 479)} <= set(zip(rows, columns, strict=True))
    assert min((rows == 0).sum(), (rows == 359).sum(), (columns == 0).sum(), (columns == 479).sum()) > 5
    assert relative_l2(np.ones(4), np.full(4, 2.0)) == 0.5


def test_validate_covers_every_graph_and_warns_of_hidden_overflow(segmentation_bundle, cli, no_gpu):
    report = cli("validate", segmentation_bundle, "--json").json
    assert report["passed"] and len(report["checks"]) == 8
    assert all(
        c["relative_l2"] < c["gate"] and c["largest_error"] and c["label_agreement"] for c in report["checks"]
    )
    assert "does not check overflow" in cli("validate", segmentation_bundle).out
    assert "does not check overflow" not in cli("validate", segmentation_bundle, "--true-arithmetic").out


def test_a_tolerance_is_applied_and_reported(segmentation_bundle, cli):
    finished = cli("validate", segmentation_bundle, "--tolerance", "1e-9")
    assert finished.status == 1 and "FAIL" in finished.out and "--tolerance replaced" in finished.out
    assert cli("validate", segmentation_bundle, "--tolerance", "nan").status == 2


@pytest.mark.parametrize("fresh", [False, True])
def test_validate_fails_a_misaligned_graph(segmentation_bundle, cli, tmp_path, fresh):
    Image.fromarray(tiny.photo((200, 150))).save(photo := tmp_path / "cat.jpg")
    flags = ("--backend", "ort-cpu", *(("--images", photo) if fresh else ()))
    assert cli("validate", segmentation_bundle, *flags).status == 0
    one_right = """pads = Constant <value_ints = [0, 0, 0, 1, 0, 0, 0, -1]> ()
        after = Pad <mode = "edge"> (before, pads)"""
    finished = cli("validate", rewired(segmentation_bundle, tmp_path / "b", "dense", one_right), *flags)
    assert finished.status == 1 and "misaligned" in finished.out


def test_on_the_cpu_every_graph_is_checked_and_no_gpu_backend_is_tried(segmentation_bundle, cli):
    report = cli("validate", segmentation_bundle, "--device", "cpu", "--json").json
    backends = [check["backend"] for check in report["checks"] if check["passed"]]
    assert backends == ["openvino", "ort-cpu", "ort-cpu", "ort-cpu"] * 2
    assert not any("Passed over" in note for note in report["notes"])
