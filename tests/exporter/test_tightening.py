"""FP16 sums, and the loop that raises a plan where its error arises."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from phasebake.exporter import export
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.precision import planner
from phasebake.exporter.precision.arithmetic import TrueArithmetic
from phasebake.exporter.precision.swapping import Swapper
from phasebake.exporter.precision.tightening import SUMS, with_step
from phasebake.exporter.vit.layers import Affine
from phasebake.exporter.vit.plan import STEM, Plan, Stage, path_of
from phasebake.exporter.vit.weights import Linear
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP16, FP32
from tests.support.altered import Replanned
from tests.support.models import tiny
from tests.support.tensorrt_rules import assert_keeps_the_rules

SIZE = (42, 56)


@torch.no_grad()
def with_cancelling_mlp(size):
    """Block 1's MLP gains two like units of this size, whose outputs cancel each other but for rounding."""
    model = tiny.make_backbone("dinov2", num_hidden_layers=3)
    up, down = model.encoder.layer[1].mlp.fc1, model.encoder.layer[1].mlp.fc2
    up.weight[[0, -1]], up.bias[[0, -1]] = 0, torch.tensor([size, size * 1.01])
    down.weight[:, 0] = torch.linspace(-1, 1, len(down.weight))
    down.weight[:, -1] = -down.weight[:, 0] / 1.01
    return model


def raised_places(changes):
    return {change.where for change in changes if "alone" in change.reason}


def test_fp16_sums_round_after_each_16_terms_except_in_a_wide_layer():
    left, right = (torch.randn(shape, generator=torch.manual_seed(0)).half() for shape in ((5, 70), (70, 3)))
    expected = np.zeros((5, 3), np.float16)
    for start in range(0, 70, 16):
        terms = left[:, start : start + 16].double() @ right[start : start + 16].double()
        expected = (expected + terms.numpy()).astype(np.float16)
    narrow, wide = (Affine(Linear(right.T, torch.zeros(3)), torch.half, wide_sums=on) for on in (False, True))
    with TrueArithmetic(fp16_sums=True):
        summed_wide, summed_narrow, product = wide(left), narrow(left), left @ right
    np.testing.assert_array_equal(summed_narrow, expected)
    np.testing.assert_array_equal(product, expected)
    assert torch.equal(summed_wide, (left.float() @ right.float()).half()) and not summed_wide.equal(product)


def test_precision_is_raised_where_the_error_arises_and_nowhere_else():
    calibration = [(Variant(UNSHIFTED, SIZE, 14), tiny.photo(SIZE)[None])]
    plain, cancelling = (
        load_model(with_cancelling_mlp(size)).plans([FP32, FP16], calibration)[FP16] for size in (0.0, 500.0)
    )
    assert not raised_places(plain.changes) and plain.stem.wide_sums
    assert (
        raised_places(cancelling.changes) == {"block 1 MLP"} and cancelling.error < planner.AIM * FP16.l2_gate
    )


@pytest.mark.slow
def test_an_export_whose_graph_fails_plans_again(tmp_path):
    def careless(plan):
        return replace(plan, blocks={place: Stage() for place in plan.blocks}, changes=(), error=FP16.l2_gate)

    steps, options = [], {"k": [1, 2], "size": SIZE, "engines": False}
    model = Replanned(with_cancelling_mlp(500.0), FP16, careless)
    exported = export(model, out=tmp_path / "b", progress=steps.append, **options)
    bundle = Bundle(exported)
    assert exported.report.passed and any("planning again" in step for step in steps)
    assert raised_places(bundle.manifest.precision_plan) == {"block 1 MLP"}
    assert tuple(check.graph for check in exported.report.checks) == bundle.manifest.graphs
    assert len(bundle.manifest.graphs) == 6 and sum("fp32 ort on" in step for step in steps) == 2
    bundle.verify()


@pytest.mark.slow
def test_tensorrt_keeps_its_fp16_kernels_and_sums_in_fp32_where_the_plan_asks(tmp_path):
    """Turing could not build a product that had really become FP32."""

    def with_wide_sums(plan):
        for place in ((0, "attention"), (0, "mlp")):
            plan = with_step(plan, place, SUMS, "asked for")
        return plan

    model = Replanned(tiny.make_backbone("dinov3", hidden_size=128), FP16, with_wide_sums)
    turing, ada = export(model, k=1, size="64x96", out=tmp_path / "b", gpu="sm75,sm89").engines
    assert_keeps_the_rules(tmp_path / "b")
    for engine in (turing, ada):
        assert set(engine.record.products) == {"HALF"} and engine.record.fused_attention == 2
        plan = engine.path.read_bytes()
        assert b"hmma_fp32_traits" in plan and b"hmma_fp16_traits" in plan, "block 0's, and block 1's"


@pytest.mark.parametrize("refine", [None, 0.5])
def test_a_swapped_layer_gives_what_baking_it_gives_and_earlier_blocks_run_once(refine, tiny_head):
    model = load_model(tiny.make_backbone("dinov2", num_hidden_layers=3), tiny_head)
    variant, image = Variant(UNSHIFTED, SIZE, 14, refine=refine), torch.tensor(tiny.photo(SIZE)[None])
    blocks = {(index, part): Stage(wide=True) for index in range(3) for part in ("attention", "mlp")}
    wide = Plan(FP16, Stage(wide=True), blocks, Stage(wide=True))
    trial, narrow = (model.trial(variant, plan, steady=True) for plan in (wide, Plan(FP16)))
    swapper, calls = Swapper(image), []
    trial.vit.blocks[0].mlp.register_forward_hook(lambda *_: calls.append(1))
    for place in ((2, "mlp"), STEM, (1, "attention"), (2, "attention")):
        layers = {path_of(place): narrow.vit.get_submodule(path_of(place))}
        expected = model.trial(variant, wide.with_stage(place, Stage()), steady=True)(image)
        assert torch.equal(swapper.run(trial, layers), expected)
    assert len(calls) == 2 + 4 * bool(refine), "once to be kept, once after the stem, and each second pass"
