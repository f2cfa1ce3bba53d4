"""C++ on OpenVINO gives what Python gives on it."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from phasebake.runtime import Predictor
from phasebake.runtime.base.files import user_cache
from tests.cpp.edits import edit_manifest, edit_reference
from tests.released.frozen import FROZEN, assert_stored_results


@pytest.fixture
def predict(cpp, photo_file, tmp_path):
    def run(bundle, *flags, photo=photo_file, **options):
        flags = ("--backend", "openvino", "--npy", "--out", tmp_path / "out", *flags)
        return cpp("phasebake-run", "predict", bundle, photo, *flags, **options)

    return run


@pytest.mark.parametrize("name", ["segmentation_bundle", "int8_bundle"])
def test_the_labels_are_pythons_compiled_or_from_the_cache(predict, name, request, photo_file, tmp_path):
    bundle = request.getfixturevalue(name)
    expected = Predictor.load(bundle, backend="openvino")(photo_file)
    assert len(np.unique(expected.labels)) > 1
    stored = []
    for _ in range(2):
        predict(bundle, "--cache-dir", tmp_path / "cache")
        np.testing.assert_array_equal(Image.open(tmp_path / "out/cat.png"), expected.labels)
        np.testing.assert_allclose(np.load(tmp_path / "out/cat.npy"), expected.dense, rtol=0, atol=1e-5)
        stored += [path.stat().st_ino for path in tmp_path.glob("cache/openvino/*")]
    assert len(stored) == 2 and stored[0] == stored[1]


def test_the_labels_are_pythons_in_this_cpus_own_arithmetic(
    predict, segmentation_bundle, photo_file, tmp_path
):
    unlimited = {"OV_CPU_MAX_ISA": "DEFAULT"}
    command = ["predict", segmentation_bundle, photo_file, "--backend", "openvino", "--out", tmp_path]
    subprocess.run([sys.executable, "-m", "phasebake.cli", *command], env=os.environ | unlimited, check=True)
    predict(segmentation_bundle, **unlimited)
    np.testing.assert_array_equal(
        Image.open(tmp_path / "out/cat.png"), Image.open(tmp_path / "cat.labels.png")
    )


def test_a_format_1_bundle_gives_its_stored_results(predict, tmp_path):
    predict(FROZEN / "bundles/segmentation", "--precision", "fp32", photo=FROZEN / "photo.png")
    assert_stored_results("segmentation", tmp_path / "out", labels="photo.png")


def test_it_is_judged_at_pythons_gates(cpp, cli, segmentation_bundle):
    options = [segmentation_bundle, "--backend", "openvino", "--json"]
    ours = json.loads(cpp("phasebake-run", "validate", *options).stdout)["checks"]
    for check, pythons in zip(ours, cli("validate", *options).json["checks"], strict=True):
        assert (check["precision"], check["gate"]) == (pythons["precision"], pythons["gate"])
        assert check["relative_l2"] == pytest.approx(pythons["relative_l2"], rel=1e-2)


def test_it_is_checked_before_it_serves_and_a_pass_is_remembered(predict, own_bundle):
    predict(own_bundle)
    assert len(list(user_cache().glob("passed/*"))) == 1
    edit_reference(own_bundle, lambda arrays: {"dense": arrays["dense"] * 1.5})
    assert "is refused: relative L2" in predict(own_bundle, status=1).stderr


def test_a_damaged_compiled_model_is_replaced(predict, segmentation_bundle):
    predict(segmentation_bundle)
    (stored,) = user_cache().glob("openvino/*")
    stored.write_bytes(stored.read_bytes()[:1000])
    predict(segmentation_bundle)
    assert [path.stat().st_size > 1000 for path in user_cache().glob("openvino/*")] == [True]


def test_an_arithmetic_that_the_cpu_lacks_is_refused(predict, segmentation_bundle):
    done = predict(segmentation_bundle, "--precision", "bf16", status=2, OV_CPU_MAX_ISA="AVX2")
    assert "computes in fp32, and not in bf16" in done.stderr


def test_a_manifest_with_another_shape_than_its_graph_is_refused(predict, own_bundle):
    def widen(fields):
        for graph in fields["graphs"]:
            graph["outputs"][0]["shape"][1] += 1

    edit_manifest(own_bundle, widen)
    assert "is not the manifest's" in predict(own_bundle, status=2).stderr


@pytest.mark.parametrize(("signature", "failure"), [("shift", "misaligned"), ("phase", "a phase is missing")])
def test_int8_has_its_own_gates_on_both_cpu_backends(cpp, int8_bundle, tmp_path, signature, failure):
    def noisy_and_faulty(arrays):
        noise = np.random.default_rng(0).standard_normal(arrays["dense"].shape, np.float32)
        return {"dense": arrays["dense"] * (1 + 0.15 * noise) - arrays[f"{signature}_signatures"][:, 1]}

    bundle = shutil.copytree(int8_bundle, tmp_path / "bundle")
    edit_reference(bundle, noisy_and_faulty)
    for backend in ("ort-cpu", "openvino"):
        assert "int8" in cpp("phasebake-run", "validate", int8_bundle, "--backend", backend).stdout
        printed = cpp("phasebake-run", "validate", bundle, "--backend", backend, status=1).stdout
        assert failure in printed


def test_onnx_runtime_reports_nothing(build, segmentation_bundle, tmp_path):
    """It would leave its device identifier and its queue of events."""
    program = [build / "installed/bin/phasebake-run", "validate", segmentation_bundle]
    subprocess.run(program, env={"HOME": str(tmp_path), "ASAN_OPTIONS": "detect_leaks=0"}, check=True)
    assert list(tmp_path.iterdir()) == []
