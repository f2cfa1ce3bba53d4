"""Copying a traced block gives the graph that tracing every block gives."""

from contextlib import nullcontext

import numpy as np
import onnx_ir as ir
import pytest

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.tracing import trace as tracing
from phasebake.exporter.tracing.repeats import Repeats
from phasebake.exporter.vit.plan import Plan, Stage
from phasebake.runtime.bundle.precisions import FP16
from tests.support.models import tiny


def steps(model):
    """Each node, with its inputs as the steps that make them or as their constant values."""
    made = {model.graph.inputs[0]: "image"}
    for index, node in enumerate(model.graph):
        inputs = [v and (made[v] if v in made else np.asarray(v.const_value).tobytes()) for v in node.inputs]
        made |= {value: (index, slot) for slot, value in enumerate(node.outputs)}
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        yield node.op_type, inputs, attributes, [(value.dtype, value.shape) for value in node.outputs]


@pytest.mark.parametrize(("kind", "chunk", "copies"), [("dinov2", 3, 4), ("dinov3-swiglu", None, 2)])
def test_only_blocks_that_differ_in_nothing_but_weights_are_copied(
    kind, chunk, copies, monkeypatch, tmp_path
):
    model = load_model(tiny.save_backbone(tiny.make_backbone(kind, num_hidden_layers=5), tmp_path), None)
    patch = model.info.patch_size
    variant = Variant(phase_set(4, patch), (40, 50), patch, phase_chunk=chunk)
    # Blocks 0 and 4 are alike, as are 2 and 3. Block 1 differs from those two by one number.
    stages = {(1, "mlp"): Stage(scale=2.0), (2, "mlp"): Stage(scale=4.0), (3, "mlp"): Stage(scale=4.0)}
    baked, made, copy = model.bake(variant, Plan(FP16, blocks=stages)), [], Repeats._copy
    monkeypatch.setattr(Repeats, "_copy", lambda *arguments: made.append(1) or copy(*arguments))
    copied = tracing.trace(baked, variant)
    assert len(made) == copies
    names = [name for node in ir.to_proto(copied).graph.node for name in node.output]
    assert len(set(names)) == len(names)

    monkeypatch.setattr(Repeats, "marked", lambda _: nullcontext())
    assert list(steps(copied)) == list(steps(tracing.trace(baked, variant)))
