import re
from importlib import metadata
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest

from phasebake.runtime import BackendUnavailable, InputError, Predictor
from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.bundle.precisions import BF16, FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny


@pytest.fixture
def claims_cuda(monkeypatch, gpu_double):
    """What onnxruntime-gpu lists, whether or not its libraries load."""
    listed = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)


@pytest.mark.parametrize("backend", ["tensorrt", "ort-cuda", "ort-tensorrt"])
def test_a_named_backend_that_is_missing_is_an_error(segmentation_bundle, backend, no_gpu, cli):
    with pytest.raises(BackendUnavailable):
        Predictor.load(segmentation_bundle, backend=backend)
    finished = cli("validate", segmentation_bundle, "--backend", backend)
    assert finished.status == 1 and finished.err.startswith("error:")


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("backend", ["ort-cuda", "ort-tensorrt"])
def test_a_session_that_fell_to_the_cpu_is_refused(segmentation_bundle, backend, claims_cuda):
    with pytest.raises(BackendUnavailable, match="could not start"):
        Predictor.load(segmentation_bundle, backend=backend)


@pytest.mark.slow
def test_doctor_names_the_clash_of_wheels(cli, monkeypatch, no_gpu):
    healthy = cli("doctor", "--json")
    assert healthy.status == 0
    assert [b["name"] for b in healthy.json["backends"] if b["works"]] == ["openvino", "ort-cpu"]
    assert all(("ViT" if b["works"] else "no NVIDIA GPU") in b["detail"] for b in healthy.json["backends"])
    real = metadata.distributions
    monkeypatch.setattr(
        metadata,
        "distributions",
        lambda name: [SimpleNamespace(version="1.0")] if name == "onnxruntime-gpu" else real(name=name),
    )
    finished = cli("doctor")
    assert finished.status == 1
    assert "both installed" in finished.out and "pip uninstall -y onnxruntime onnxruntime-gpu" in finished.out


def test_beside_a_gpu_auto_says_why_it_took_the_cpu(segmentation_bundle, caplog, gpu_double):
    assert Predictor.load(segmentation_bundle).backend == "openvino"
    assert "K=4 60x90 fp32 ort on openvino" in caplog.text
    assert all(f"passed over {name}:" in caplog.text for name in ("tensorrt", "ort-tensorrt", "ort-cuda"))


def test_auto_never_leaves_a_gpu_that_was_asked_for(segmentation_bundle, no_gpu):
    with pytest.raises(BackendUnavailable, match="No backend"):
        Predictor.load(segmentation_bundle, device="cuda")


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"k": 2}, "has K = 1, 4"),
        ({"size": "90x60"}, "it has 60x90"),
        ({"precision": "bf16"}, "no bf16 graph"),
        ({"backend": "cuda"}, "Choose from auto"),
        ({"device": "tpu"}, "not a device"),
        ({"backend": "ort-cpu", "device": 0}, "GPU 0 was asked for"),
    ],
)
def test_a_wrong_request_names_what_there_is(segmentation_bundle, request_, message):
    with pytest.raises(InputError, match=message):
        Predictor.load(segmentation_bundle, **request_)


@pytest.mark.parametrize("backend", ["ort-cuda", "ort-tensorrt"])
@pytest.mark.parametrize("exported", ["segmentation_bundle", "any_batch_bundle"])
def test_io_binding_with_the_cpu_provider_standing_in(request, exported, backend, claims_cuda, monkeypatch):
    bundle, images = request.getfixturevalue(exported), tiny.photos((60, 90), 2)
    expected = Predictor.load(bundle, backend="ort-cpu").batch(images)
    allocate = onnxruntime.OrtValue.ortvalue_from_shape_and_type

    class OnCpu(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, enable_fallback):
            super().__init__(model, options, providers=["CPUExecutionProvider"])
            self.asked = [name for name, _ in providers]

        def get_providers(self):
            return self.asked

    class Buffer(onnxruntime.OrtValue):
        def numpy(self):
            return super().numpy().copy()  # on a GPU it is a copy to the host

    monkeypatch.setattr(onnxruntime, "InferenceSession", OnCpu)
    monkeypatch.setattr(
        onnxruntime.OrtValue,
        "ortvalue_from_shape_and_type",
        lambda shape, dtype, *_: Buffer(allocate(shape, dtype)._ortvalue),
    )
    with Predictor.load(bundle, backend=backend) as predictor:
        results = predictor.batch(images)
        predictor(np.zeros_like(images[0]))
    for result, own in zip(results, expected, strict=True):
        assert 0 < relative_l2(result.dense, own.dense) < 1e-2


def test_a_cuda_provider_with_no_cudnn_is_passed_over(segmentation_bundle, claims_cuda, monkeypatch, caplog):
    session = MagicMock(**{"get_providers.return_value": ["CUDAExecutionProvider"]})
    session.run_with_iobinding.side_effect = RuntimeError("Failed to load libcudnn.so.9")
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: session)
    monkeypatch.setattr(onnxruntime, "OrtValue", MagicMock())
    assert Predictor.load(segmentation_bundle).backend == "openvino"
    assert re.search(r"passed over ort-cuda: .*libcudnn.*tensorrt-cu13", caplog.text)


def test_ort_tensorrt_names_the_tensorrt_that_it_links(segmentation_bundle, claims_cuda, gpu_double):
    gpu_double.__version__ = "11.4.0.106"
    with pytest.raises(BackendUnavailable, match=r"needs TensorRT 10.*has 11\.4.*tensorrt-cu13==10"):
        Predictor.load(segmentation_bundle, backend="ort-tensorrt")


@pytest.mark.parametrize(
    ("wrong_in", "taken", "passed_over"),
    [
        ({"bf16"}, "lowering", ["lowering in bf16"]),
        ({"bf16", "fp32"}, "ort-cpu", ["lowering in bf16", "lowering"]),
    ],
)
def test_auto_tries_each_arithmetic_of_a_backend_in_turn(
    segmentation_bundle, no_gpu, monkeypatch, wrong_in, taken, passed_over
):
    """On any CPU: OpenVINO has two arithmetics only on some."""

    class Lowering(OrtCpuSession):
        backend = "lowering"

        def __init__(self, bundle, graph, placement):
            super().__init__(bundle, bundle.exact_graph(graph.k, graph.size))
            self.graph, self.identity = graph, f"{graph.precision} {sorted(wrong_in)}"

        def run(self, images, outputs):
            return super().run(~images if self.graph.precision in wrong_in else images, outputs)

    lowering = Backend("lowering", "cpu", "ort", Lowering, arithmetics=lambda: (BF16, FP32))
    monkeypatch.setitem(BACKENDS, "openvino", lowering)
    selection = Predictor.load(segmentation_bundle).selection
    assert (selection.session.backend, selection.session.graph.precision) == (taken, "fp32")
    assert list(selection.passed_over) == passed_over
