"""The baked model against the reference, and both against what the method says."""

import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from phasebake.exporter.method import align
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.own_module import wrap_module
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny

RAW = {"mean": (0, 0, 0), "std": (1 / 255,) * 3}


def test_phase_sets_are_those_of_the_method_and_nest():
    assert set(phase_set(2, 14)) == {(0, 0), (7, 7)}
    assert set(phase_set(4, 16)) == {(0, 0), (0, 8), (8, 0), (8, 8)}
    assert set(phase_set(8, 14)) - set(phase_set(4, 14)) == {(3, 3), (3, 10), (10, 3), (10, 10)}
    sets = [set(phase_set(k, 14)) for k in (1, 2, 4, 8, 16)]
    assert [len(s) for s in sets] == [1, 2, 4, 8, 16]
    assert sets[0] < sets[1] < sets[2] < sets[3] < sets[4]
    assert Variant(phase_set(4, 14), (360, 476), 14).canvas == (378, 490)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    size=st.tuples(st.integers(8, 50), st.integers(8, 50)),
    phases=st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1, max_size=6, unique=True),
    stride=st.integers(1, 5),
    batch=st.integers(1, 2),
    chunk=st.none() | st.integers(1, 4),
    map_stride=st.sampled_from([1, 2, 8]),
)
def test_any_geometry_matches_the_reference(size, phases, stride, batch, chunk, map_stride):
    try:
        variant = Variant(tuple(phases), size, 8, stride, batch, ("dense", "labels", "variance"), chunk)
    except InputError:
        assume(False)
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(3, 4 * (8 // map_stride) ** 2, 8, 8), nn.Tanh(), nn.PixelShuffle(8 // map_stride)
    )
    model = wrap_module(module, 8, [variant.canvas], "segmentation", None, None)
    images = torch.randint(0, 256, (batch, *size, 3), dtype=torch.uint8)
    expected = model.reference(images, variant)
    dense, labels, variance = model.bake(variant, Plan(FP32))(images)
    assert dense.shape == (batch, 4, math.ceil(size[0] / stride), math.ceil(size[1] / stride))
    assert relative_l2(dense.numpy(), expected["dense"].numpy()) < 1e-5
    assert torch.equal(labels.long(), dense.argmax(dim=1))
    torch.testing.assert_close(variance, expected["variance"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("k", [1, 8])
def test_labels_in_strips_are_those_of_the_whole_map(k):
    variant = Variant(phase_set(k, 14), (101, 45), 14, batch=align.STRIP_ELEMENTS // 2500)  # 7 rows a strip
    module = align.Align(variant, variant.phases, variant.grid, torch.float64)
    maps = torch.randn(2 * k, 7, *variant.grid, generator=torch.Generator().manual_seed(0))
    assert torch.equal(module.labels(maps), module(maps).argmax(dim=1))


def test_a_ramp_realigns_in_every_phase():
    rows, columns = np.mgrid[:90, :120]
    ramp = np.stack([columns, rows, 2 * columns], axis=-1).astype(np.uint8)
    inside = np.s_[:, 28:-28, 28:-28]
    expected = ramp.transpose(2, 0, 1)[inside]
    model = wrap_module(tiny.PatchMean(14), 14, [(112, 140)], None, **RAW)
    for index in range(16):
        variant = Variant(phase_set(16, 14), (90, 120), 14, rolling_phase=index)
        images = torch.tensor(ramp[None])
        for dense in (
            model.bake(variant, Plan(FP32))(images)[0],
            model.reference(images, variant)["dense"],
        ):
            np.testing.assert_allclose(dense[0][inside], expected, atol=1e-3)


@pytest.mark.parametrize("kind", ["dinov2", "dinov3-swiglu"])
def test_the_cost_of_a_variant_is_what_torch_counts(kind, tiny_head):
    model = load_model(tiny.make_backbone(kind), tiny_head)
    variant = Variant(phase_set(4, model.info.patch_size), (45, 101), model.info.patch_size)
    baked = model.bake_map(variant.canvas, Plan(FP32))
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        baked(torch.zeros(4, 3, *variant.canvas))
    assert model.flops(variant) == counter.get_total_flops()
