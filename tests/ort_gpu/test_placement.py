"""No node of a graph lands on the CPU, where it would cost two copies and a wait.

The fusions and the whole dense models are checked where their own tests export them.
"""

import onnx
import pytest

from phasebake.exporter import export
from tests.ort_gpu.library import FIND_COPIES
from tests.released.frozen import FROZEN
from tests.support.models import planted, tiny

pytestmark = pytest.mark.slow


def test_a_node_on_the_cpu_is_found(ort_gpu, tmp_path):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    for operator in ("Relu", "Det"):
        text = f"{header} graph (float[2, 2] x) => (y) {{ y = {operator}(x) }}"
        onnx.save(onnx.parser.parse_model(text), tmp_path / f"{operator}.onnx")
    (refusal,) = ort_gpu.refusals(*tmp_path.glob("*.onnx"))
    assert "Det.onnx" in refusal and "assigned to the default CPU" in refusal
    text = f"{header} graph (float[2, 2] x) => (z) {{ y = Relu(x)  z = Det(y) }}"
    onnx.save(onnx.parser.parse_model(text), tmp_path / "both.onnx")
    (copy,) = ort_gpu.refusals(tmp_path / "Relu.onnx", tmp_path / "both.onnx", script=FIND_COPIES)
    assert "MemcpyToHost of y" in copy


def test_the_usual_graphs(ort_gpu, segmentation_bundle, descriptor_bundle, refined_bundle):
    ort_gpu.assert_all_on_cuda(
        segmentation_bundle, descriptor_bundle, refined_bundle, *FROZEN.glob("bundles/*")
    )


def test_any_batch(ort_gpu, any_batch_bundle, planar_bundle, frame_bundle):
    ort_gpu.assert_all_on_cuda(any_batch_bundle, planar_bundle, frame_bundle, script=FIND_COPIES)


def test_int8(ort_gpu, int8_bundle):
    ort_gpu.assert_all_on_cuda(int8_bundle)


@pytest.mark.parametrize(
    "options",
    [
        {"outputs": "labels", "batch": 2, "phase_chunk": 1, "scale": 1.3},
        {"outputs": "dense,variance", "rolling": True},
        {"precision": "bf16"},
        {"refine": 0.5},
    ],
    ids=str,
)
def test_other_options_with_rotary_encoding_and_planted_logits(ort_gpu, tiny_head, tmp_path, options):
    model = planted.query_key_weights(tiny.make_backbone("dinov3"))
    bundle = export(model, head=tiny_head, k=2, size="48x64", out=tmp_path / "b", engines=False, **options)
    ort_gpu.assert_all_on_cuda(bundle)
