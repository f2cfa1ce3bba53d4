import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from phasebake.runtime import BackendUnavailable, CheckFailed, InputError, PhasebakeError, Predictor
from phasebake.runtime.backends import compiled_cache
from phasebake.runtime.backends.openvino import library
from phasebake.runtime.base.files import user_cache
from phasebake.runtime.verify.agreement import relative_l2
from tests.cpp.edits import edit_reference
from tests.released.frozen import BUNDLES, FROZEN, assert_stored_results
from tests.support.models import tiny

PHOTO = tiny.photo((60, 90))


@pytest.fixture(scope="module")
def expected(segmentation_bundle):
    return Predictor.load(segmentation_bundle, backend="ort-cpu")(PHOTO)


@pytest.fixture
def wrong_in_bf16(monkeypatch):
    openvino = library.import_openvino()
    real = openvino.InferRequest.infer

    def infer(request, *inputs, **options):
        outputs = real(request, *inputs, **options)
        if inputs and request.get_compiled_model().get_property(library.PRECISION_HINT) == openvino.Type.bf16:
            request.get_tensor("dense").data[...] *= -1
        return outputs

    monkeypatch.setattr(openvino.InferRequest, "infer", infer)


def test_auto_takes_it_and_says_so_in_one_line(segmentation_bundle, expected, no_gpu, caplog):
    result = Predictor.load(segmentation_bundle)(PHOTO)
    (line,) = caplog.text.splitlines()
    assert "Running K=4 60x90 fp32 ort on openvino" in line
    assert relative_l2(result.dense, expected.dense) < 1e-5
    np.testing.assert_array_equal(result.labels, expected.labels)


def test_bf16_is_taken_where_native_and_is_what_gets_recorded(
    segmentation_bundle, expected, bf16_cpu, no_gpu, cli, tmp_path
):
    Image.fromarray(PHOTO).save(tmp_path / "cat.png")
    finished = cli("predict", segmentation_bundle, tmp_path / "cat.png", "--npy", "--out", tmp_path / "out")
    assert "bf16 ort on openvino" in finished.err
    assert 1e-3 < relative_l2(np.load(tmp_path / "out/cat.npy"), expected.dense) < 8e-2
    settings = json.loads((tmp_path / "out/cat.result.json").read_text())["settings"]
    assert (settings["backend"], settings["precision"]) == ("openvino", "bf16")
    checks = cli("validate", segmentation_bundle, "--backend", "openvino", "--json").json["checks"]
    assert [(c["k"], c["precision"], c["gate"], c["passed"]) for c in checks] == [
        (k, "bf16", 8e-2, True) for k in (1, 4)
    ]


@pytest.mark.parametrize("request_", [{"precision": "fp32"}, {"backend": "ort-cpu"}])
def test_fp32_and_ort_cpu_by_name_are_not_moved(segmentation_bundle, expected, bf16_cpu, no_gpu, request_):
    np.testing.assert_array_equal(
        Predictor.load(segmentation_bundle, **request_)(PHOTO).dense, expected.dense
    )


def test_fp32_can_be_named_on_a_cpu_with_bf16(segmentation_bundle, expected, bf16_cpu):
    predictor = Predictor.load(segmentation_bundle, backend="openvino", precision="fp32")
    assert relative_l2(predictor(PHOTO).dense, expected.dense) < 1e-5


def test_a_model_that_fails_in_bf16_runs_in_fp32_unless_the_backend_is_named(
    segmentation_bundle, expected, bf16_cpu, wrong_in_bf16, no_gpu, caplog, cli
):
    assert relative_l2(Predictor.load(segmentation_bundle)(PHOTO).dense, expected.dense) < 1e-5
    assert "fp32 ort on openvino" in caplog.text and "passed over openvino in bf16" in caplog.text
    with pytest.raises(CheckFailed, match="Try --precision fp32"):
        Predictor.load(segmentation_bundle, backend="openvino")
    report = cli("validate", segmentation_bundle, "--json").json
    assert report["passed"] and any("bf16 ort on openvino: relative L2" in note for note in report["notes"])
    assert cli("validate", segmentation_bundle, "--backend", "openvino").status == 1
    timed = cli("bench", segmentation_bundle, "--rows", "openvino", "--k", 1, "--rounds", 1)
    assert timed.status == 0 and "WRONG: openvino bf16" in timed.out and "openvino fp32" in timed.out
    data = ["--images", FROZEN / "data/images", "--labels", FROZEN / "data/labels"]
    scored = cli("eval", FROZEN / "bundles/segmentation", *data, "--k", 1, "--json").json
    assert "openvino" in [skip["what"] for skip in scored["skipped"]] and scored["rows"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_an_arithmetic_that_the_cpu_lacks_is_refused(segmentation_bundle, precision):
    with pytest.raises(InputError, match=f"computes in fp32, and not in {precision}"):
        Predictor.load(segmentation_bundle, backend="openvino", precision=precision)


def test_it_is_checked_before_it_serves(own_bundle, no_gpu, caplog):
    edit_reference(own_bundle, lambda arrays: {"dense": arrays["dense"] * 1.001})
    with pytest.raises(CheckFailed, match="relative L2"):
        Predictor.load(own_bundle, backend="openvino")
    assert Predictor.load(own_bundle).backend == "ort-cpu" and "passed over openvino" in caplog.text


@pytest.mark.parametrize("name", [name for release, name in BUNDLES if release == FROZEN])
def test_a_format_1_bundle_gives_its_stored_results(name, cli, tmp_path):
    options = ["--backend", "openvino", "--precision", "fp32", "--npy", "--out", tmp_path]
    assert cli("predict", FROZEN / "bundles" / name, FROZEN / "photo.png", *options).status == 0
    assert_stored_results(name, tmp_path)


def test_results_are_the_callers_own_also_among_threads(segmentation_bundle):
    photos = [np.roll(PHOTO, 9 * step, axis=1) for step in range(8)]
    with Predictor.load(segmentation_bundle, backend="openvino") as predictor:
        alone = [predictor(photo).dense.copy() for photo in photos]
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(predictor, photos))
        predictor(PHOTO[::-1], ["labels"])
        session = predictor.selection.session
    np.testing.assert_array_equal([result.dense for result in together], alone)
    with pytest.raises(PhasebakeError, match="closed"):
        session.run(PHOTO[None], ["labels"])


def test_attention_is_fused_and_qkv_is_not_copied(segmentation_bundle):
    session = Predictor.load(segmentation_bundle, backend="openvino", threads=1).selection.session
    layers = session._request.get_compiled_model().get_runtime_model().get_ops()
    kinds = {layer.get_rt_info()["layerType"].astype(str) for layer in layers}
    assert "FullyConnected" in kinds and not kinds & {"Softmax", "Split"}


def test_a_compiled_model_is_reused_unless_damaged(segmentation_bundle, monkeypatch):
    def dense():
        return Predictor.load(segmentation_bundle, backend="openvino")(PHOTO).dense

    first = dense()
    (stored,) = user_cache().glob("openvino/*")
    with monkeypatch.context() as patch:
        patch.setattr(type(library.core()), "compile_model", None)
        np.testing.assert_array_equal(dense(), first)
        content = bytearray(stored.read_bytes())
        content[len(content) // 8] ^= 0x7F
        stored.write_bytes(content)
        with pytest.raises(BackendUnavailable):  # it wants to compile again
            dense()
    np.testing.assert_array_equal(dense(), first)
    assert len(list(user_cache().glob("openvino/*"))) == 1


def test_a_cache_that_cannot_be_written_costs_only_time(segmentation_bundle, tmp_path):
    (tmp_path / "file").touch()
    assert Predictor.load(segmentation_bundle, backend="openvino", cache_dir=tmp_path / "file")(
        PHOTO
    ).labels.any()


def test_the_cache_drops_what_was_used_longest_ago_and_only_its_own(tmp_path):
    compiled_cache.store_compiled(tmp_path, "a" * 32, memoryview(bytes(10)))
    for name in (f"{'b' * 32}-{'0' * 64}", f"{'c' * 32}-{'0' * 64}", "my-own"):
        with (tmp_path / f"{name}.blob").open("wb") as sparse:
            sparse.truncate(3 << 30)
    for age, path in enumerate(sorted(tmp_path.iterdir())):
        os.utime(path, (age, age))
    assert compiled_cache.find_compiled(tmp_path, "a" * 32)
    compiled_cache.store_compiled(tmp_path, "d" * 32, memoryview(bytes(10)))
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == ["a", "c", "d", "m"]


def test_threads_reach_each_backend_and_key_its_latency(segmentation_bundle, cli):
    def session(backend):
        return Predictor.load(segmentation_bundle, backend=backend, threads=1).selection.session

    assert session("openvino")._request.get_compiled_model().get_property("INFERENCE_NUM_THREADS") == 1
    assert session("ort-cpu")._session.get_session_options().intra_op_num_threads == 1
    timed = cli("bench", segmentation_bundle, "--rows", "openvino", "--rounds", 1, "--threads", 1, "--json")
    assert timed.json["hardware"]["threads"] == 1
    assert Predictor.load(segmentation_bundle, backend="openvino", threads=1, max_latency_ms=1e6).k == 4
    with pytest.raises(InputError, match="has not been timed"):
        Predictor.load(segmentation_bundle, backend="openvino", threads=2, max_latency_ms=1e6)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10**6])
def test_a_wrong_number_of_threads_is_refused(segmentation_bundle, threads):
    with pytest.raises(InputError, match="--threads must be"):
        Predictor.load(segmentation_bundle, threads=threads)


@pytest.mark.slow
def test_no_command_gives_cuda_advice_without_a_gpu(
    segmentation_bundle, tiny_backbone, no_gpu, cli, tmp_path
):
    data = ["--images", FROZEN / "data/images", "--labels", FROZEN / "data/labels"]
    for command in (
        ["predict", segmentation_bundle, FROZEN / "photo.png", "--out", tmp_path / "out"],
        ["validate", FROZEN / "bundles/depth"],
        ["bench", segmentation_bundle, "--k", 1, "--rounds", 1],
        ["eval", FROZEN / "bundles/segmentation", *data, "--k", 1],
        [
            "export",
            "--backbone",
            tiny_backbone,
            "--size",
            28,
            "--k",
            1,
            "--precision",
            "fp32",
            "--out",
            tmp_path / "b",
        ],
    ):
        finished = cli(*command)
        said = finished.out + finished.err
        assert finished.status == 0 and not any(word in said for word in ("CUDA", "pip ", "nvidia-smi")), said
        assert "openvino" in said or command[0] == "export"
    assert "NVIDIA's driver" in cli("bench", segmentation_bundle, "--rows", "ort-cuda").out
