"""A kept translation gives the very graph that torch gives, and only to a program that is the same."""

import onnx_ir as ir
import torch

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.tracing.trace import trace
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP16
from scripts.benchmarks.synthetic import tiny
from tests import shortcuts

VARIANT = Variant(phase_set(2, 16), (32, 48), 16)


def test_other_weights_get_the_bytes_that_torch_would_give(monkeypatch, tmp_path):
    def traced(seed, folder):
        shortcuts.keep_translations(monkeypatch, tmp_path / folder)
        model = load_model(tiny.randomise(tiny.make_backbone("dinov3"), seed))
        return ir.to_proto(trace(model.bake(VARIANT, Plan(FP16)), VARIANT)).SerializeToString()

    first, reused, afresh = traced(0, "one"), traced(1, "one"), traced(1, "other")
    assert len(list(tmp_path.glob("one/*.onnx"))) == 1
    assert first != reused == afresh


def test_another_number_constant_type_or_shape_is_another_program():
    class Module(torch.nn.Module):
        def __init__(self, number=2.0, constant=1.0, dtype=torch.float32, rows=1):
            super().__init__()
            self.number, self.constant = number, torch.tensor([constant])
            self.register_buffer("weight", torch.rand(rows, 1, dtype=dtype))

        def forward(self, x):
            return x * self.number + self.constant + self.weight

    changes = ({}, {}, {"number": 2.0000001}, {"constant": 3.0}, {"dtype": torch.float16}, {"rows": 2})
    keys = [shortcuts._all_but_weights(torch.export.export(Module(**c), (torch.ones(2),))) for c in changes]
    assert keys[0] == keys[1] and len(set(keys)) == 5
