"""C++ judges a graph as Python does: the same verdicts, from the same figures."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest

from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.verify.first_load import check_session, stored_reference
from tests.cpp.edits import edit_reference, record_checksum, reference_name

FIGURES = ("relative_l2", "largest_error", "edge_shift", "phase_loss", "label_agreement")


@pytest.fixture
def judged_alike(cpp):
    """Return C++'s failures, once its verdict and figures have proved to be Python's."""

    def judge(root, precision="fp32", tolerance=None):
        bundle = Bundle(root)
        graph = bundle.find_graph(bundle.default_k, bundle.sizes[0], precision, "ort")
        expected = check_session(OrtCpuSession(bundle, graph), stored_reference(bundle, graph), tolerance)
        options = [
            "--k",
            graph.k,
            "--precision",
            precision,
            *(["--tolerance", tolerance] if tolerance else []),
        ]
        done = cpp("phasebake-run", "validate", root, "--json", *options, status=0 if expected.passed else 1)
        (check,) = json.loads(done.stdout)["checks"]
        assert len(check["failures"]) == len(expected.failures)
        worded = [failure for failure in expected.failures if not re.search(r"\d", failure)]
        assert set(worded) <= set(check["failures"])
        for name in FIGURES:
            # The two runtimes' versions of ONNX Runtime round FP16 in different places.
            slack = 3e-2 if precision == "fp16" else 1e-3
            if name == "relative_l2":
                slack = PRECISIONS[precision].l2_gate / (10 if precision == "fp16" else 100)
            figure = getattr(expected, name)
            assert check[name] == (None if figure is None else pytest.approx(figure, abs=slack)), name
        assert check["gate"] == expected.gate
        return "; ".join(check["failures"])

    return judge


def test_sound_bundles_pass(
    judged_alike, segmentation_bundle, descriptor_bundle, many_classes_bundle, colour_bundle, frame_bundle
):
    for bundle in (segmentation_bundle, descriptor_bundle, many_classes_bundle, colour_bundle, frame_bundle):
        assert judged_alike(bundle) == ""
    assert judged_alike(segmentation_bundle, "fp16") == ""


def test_a_refined_graph_passes_and_fails_without_its_correction(judged_alike, refined_bundle, tmp_path):
    assert judged_alike(refined_bundle) == ""
    wrong = shutil.copytree(refined_bundle, tmp_path / "wrong")
    edit_reference(wrong, lambda a: {"dense": a["dense"] - a["phase_signatures"][:, 0]})
    assert "the correction or a phase is missing or misplaced" in judged_alike(wrong, tolerance=10)


def test_misread_frames_fail(judged_alike, frame_bundle, camera_bundle, tmp_path):
    """The figures are Python's only if the stored frames were enlarged alike."""
    for bundle in (frame_bundle, camera_bundle("yuyv", "bt601-full"), camera_bundle("rgba")):
        wrong = shutil.copytree(bundle, tmp_path / "wrong", dirs_exist_ok=True)
        edit_reference(wrong, lambda a: {"dense": a["dense"] - a["phase_signatures"][:, -1]})
        assert "are misread" in judged_alike(wrong, tolerance=10)


def test_the_records_of_precisions_and_backends_are_pythons(cpp):
    lines = set(cpp("records_probe").stdout.splitlines())
    precisions = {
        f"{p.name} {p.l2_gate:g} {p.label_gate:g} {p.runs_on_turing:d} "
        f"{p.noise_share:g} {p.label_signature_gate:g} {p.quantized:d}"
        for p in PRECISIONS.values()
    }
    assert precisions < lines <= precisions | {f"{b.name} {b.on_gpu:d} {b.target}" for b in BACKENDS.values()}


def test_every_k_is_checked(cpp, own_bundle):
    edit_reference(own_bundle, lambda a: {"dense": a["dense"] * 1.01})
    lines = cpp("phasebake-run", "validate", own_bundle, status=1).stdout.splitlines()
    assert [line[:9] for line in lines if line[0] != " "] == ["pass  K=1", "FAIL  K=4"]


@pytest.mark.parametrize(
    ("fault", "tolerance", "failure"),
    [
        (lambda a: {"dense": a["dense"] * 1.001}, None, "relative L2"),
        (lambda a: {"dense": a["dense"] + a["shift_signatures"][:, 1]}, 0.5, "edges are misaligned"),
        (lambda a: {"dense": a["dense"] - a["phase_signatures"][:, 2]}, 0.5, "a phase is missing"),
        (lambda a: {"labels": np.roll(a["labels"], 500, axis=1)}, None, "label agreement"),
    ],
)
def test_a_fault_in_the_dense_map_or_labels_fails(judged_alike, own_bundle, fault, tolerance, failure):
    edit_reference(own_bundle, fault)
    assert failure in judged_alike(own_bundle, tolerance=tolerance)


@pytest.mark.parametrize(
    ("floor", "error", "tolerance", "fails"),
    [
        (2e-3, 1e-3, None, False),
        (2e-3, 4e-3, None, True),
        (2e-3, 1e-3, 5e-4, True),
        (1e-6, 5e-5, None, False),
    ],
)
def test_a_gate_floor_only_raises_the_default_gate(judged_alike, own_bundle, floor, error, tolerance, fails):
    floor = np.array([floor], np.float32)
    edit_reference(own_bundle, lambda a: {"dense": a["dense"] * (1 + error), "gate_floor": floor})
    assert ("relative L2" in judged_alike(own_bundle, tolerance=tolerance)) == fails


@pytest.mark.parametrize(
    ("faulty", "failure"), [("shifted_labels", "misaligned"), ("dropped_labels", "phase")]
)
def test_labels_alone_show_a_fault(judged_alike, many_classes_bundle, tmp_path, faulty, failure):
    def swap(arrays):
        """The graph's own labels become the fault's, and the fault's the reference's."""
        labels, faults = arrays[faulty][:, 1], arrays[faulty].copy()
        faults[:, 1] = arrays["labels"]
        return {"labels": labels, faulty: faults}

    bundle = shutil.copytree(many_classes_bundle, tmp_path / "bundle")
    edit_reference(bundle, swap)
    assert failure in judged_alike(bundle)


def test_labels_that_are_all_one_fail_though_most_agree(judged_alike, many_classes_bundle, tmp_path):
    bundle = shutil.copytree(many_classes_bundle, tmp_path / "bundle")
    (graph,) = Bundle(bundle).manifest.graphs
    model = onnx.load(bundle / graph.path, load_external_data=False)
    next(node for node in model.graph.node if "labels" in node.output).output[0] = "right"
    model.graph.node.append(onnx.helper.make_node("Sub", ["right", "right"], ["labels"]))
    (bundle / graph.path).write_bytes(model.SerializeToString())
    record_checksum(bundle, graph.path)
    few = np.arange(60 * 90) < 12
    edit_reference(bundle, lambda a: {"labels": np.broadcast_to(few, a["labels"].shape).astype(np.int32)})
    assert judged_alike(bundle) == "every label is the same, as after an overflow"


def test_a_wrong_variance_fails(judged_alike, many_classes_bundle, tmp_path):
    bundle = shutil.copytree(many_classes_bundle, tmp_path / "bundle")
    edit_reference(bundle, lambda a: {"variance": a["variance"] * 1.01})
    assert "variance is off" in judged_alike(bundle)


def test_nan_fails(judged_alike, own_bundle):
    (name,) = Bundle(own_bundle).find_graph(4, (60, 90), "fp32", "ort").weights
    (own_bundle / name).write_bytes(b"\xff" * (own_bundle / name).stat().st_size)
    record_checksum(own_bundle, name)
    assert "NaN" in judged_alike(own_bundle)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda a: {"positions": a["positions"] + 1}, "points outside"),
        (lambda a: {"label_positions": a["label_positions"] - 1}, "points outside"),
        (lambda a: {"signature_channels": a["signature_channels"] + 1}, "points outside"),
        (lambda a: {"gate_floor": np.zeros(0, np.float32)}, "gate_floor has the wrong type or shape"),
        (lambda a: {"dense": a["dense"][:1]}, "dense has the wrong type or shape"),
        (lambda a: {"labels": a["labels"].astype(np.uint8)}, "labels has the wrong type or shape"),
    ],
)
def test_a_reference_for_another_graph_is_refused(cpp, own_bundle, fault, cause):
    edit_reference(own_bundle, fault)
    assert cause in cpp("phasebake-run", "validate", own_bundle, "--k", 4, status=2).stderr


@pytest.mark.parametrize("length", [3, 40, -4])
def test_a_reference_cut_short_is_refused(cpp, own_bundle, length):
    name = reference_name(own_bundle)
    (own_bundle / name).write_bytes((own_bundle / name).read_bytes()[:length])
    record_checksum(own_bundle, name)
    assert "does not fit its graph" in cpp("phasebake-run", "validate", own_bundle, "--k", 4, status=2).stderr
