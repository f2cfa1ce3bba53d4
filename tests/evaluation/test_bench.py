import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from phasebake.evaluation.bench.eager import has_bf16_products
from phasebake.evaluation.bench.files import check_csv_path, check_markdown_path
from phasebake.evaluation.bench.frames import Camera
from phasebake.evaluation.bench.run import DEFAULT_ROWS, bench
from phasebake.evaluation.bench.timing import Timing
from phasebake.evaluation.bench.torch_framing import TorchFraming
from phasebake.evaluation.bench.torch_session import without_tf32
from phasebake.runtime import Predictor
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import Framing, output_size
from phasebake.runtime.geometry.resampling import argmax_labels
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.latencies import Latency, store_latency
from tests.support import doubles
from tests.support.models import tiny


def test_an_asynchronous_50_ms_backend_measures_at_least_50_ms(own_bundle, gpu_double):
    bundle = Bundle(own_bundle)
    doubles.add_engines(bundle)
    gpu_double.seconds_per_run = 0.05  # spent only when the stream is synchronised
    (row,) = bench(bundle, rows=["tensorrt"], ks=[4], rounds=2).rows
    assert row.passed
    assert row.median_ms >= row.device_ms >= 50
    assert row.peak_gpu_mb > 0


def test_a_fast_wrong_row_shows_fails_the_command_and_is_not_stored(own_bundle, gpu_double, cli):
    doubles.add_engines(Bundle(own_bundle))
    gpu_double.distort = lambda output: output[..., ::-1]
    finished = cli("bench", own_bundle, "--rows", "tensorrt", "--k", 4, "--rounds", 1)
    assert finished.status == 1
    assert "WRONG: tensorrt fp16 K=4" in finished.out
    gpu_double.distort = lambda output: output
    with pytest.raises(InputError, match="has not been timed"):
        Predictor.load(own_bundle, backend="tensorrt", max_latency_ms=1e6)


@pytest.mark.slow
def test_every_row_is_measured_or_listed_with_its_reason(segmentation_bundle, cli, no_gpu, tmp_path):
    files = ["--csv", tmp_path / "bench.csv", "--plot", tmp_path / "bench.png"]
    results = cli("bench", segmentation_bundle, "--rounds", 1, "--json", *files).json
    rows = {(row["name"], row["k"]): row for row in results["rows"] if row["precision"] == "fp32"}
    names = ("eager-loop", "eager-batched", "openvino", "ort-cpu")
    assert set(rows) == {(name, k) for name in names for k in (1, 4)}
    in_bf16 = [row for row in results["rows"] + results["skipped"] if row["precision"] == "bf16"]
    assert [row["name"] for row in in_bf16] == ["eager-loop"] * 2
    assert ("reason" not in in_bf16[0]) == has_bf16_products(results["hardware"]["instruction_sets"] or "")
    assert all(row.get("reason") or 1e-4 < row["relative_l2"] < 8e-2 for row in in_bf16)
    assert all(row["passed"] and row["relative_l2"] < 1e-4 for row in rows.values())
    assert all(row["p95_ms"] >= row["median_ms"] > 0 for row in rows.values())
    assert rows["eager-loop", 4]["speedup_over_eager"] == rows["ort-cpu", 1]["ratio_to_k1"] == 1
    assert {row["name"] for row in results["skipped"] if row["device"] == "gpu" and row["reason"]} == {
        "tensorrt",
        "ort-cuda",
    }
    assert {"onnxruntime", "torch"} <= set(results["versions"])

    with (tmp_path / "bench.csv").open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert len(lines) == len(results["rows"]) + len(results["skipped"])
    assert {line["cpu"] for line in lines} == {results["hardware"]["cpu"]}
    assert Image.open(tmp_path / "bench.png").width > 500
    assert Predictor.load(segmentation_bundle, backend="ort-cpu", max_latency_ms=1e6).k == 4


@pytest.mark.slow
def test_two_bundles_of_one_name_share_a_table_of_whole_frames(
    segmentation_bundle, frame_bundle, cli, no_gpu, tmp_path
):
    names = ["=$a_b$|<i>/bundle", "_$x^$/bundle"]
    roots = [
        shutil.copytree(one, tmp_path / name)
        for one, name in zip((segmentation_bundle, frame_bundle), names, strict=True)
    ]
    table, report, plot = (tmp_path / name for name in ("bench.csv", "bench.md", "bench.svg"))
    files = ["--csv", table, "--markdown", report, "--plot", plot]
    rows = ["--rows", "eager-loop,ort-cpu", "--k", 4, "--rounds", 1]
    finished = cli("bench", *roots, "--frame", "126x224", *rows, "--json", *files)
    results = finished.json
    assert finished.status == 0
    assert (results["frame"], results["pixels"], results["outputs"]) == (
        "126x224",
        "nv12 (bt709)",
        ["labels"],
    )
    exact = [row for row in results["rows"] if row["precision"] == "fp32"]
    assert [row["bundle"] for row in exact] == [names[0]] * 2 + [names[1]] * 2
    assert all(0 < row[f"{part}_ms"] < row["median_ms"] for row in exact for part in ("in", "model", "out"))
    assert [row["speedup_over_eager"] for row in exact[::2]] == [1, 1]

    with table.open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert {line["bundle"] for line in lines} == {f"'{names[0]}", names[1]}
    model, cpu = results["bundles"][0]["model"], results["hardware"]["cpu"]
    assert {(line["model"], line["size"], line["frame"]) for line in lines} == {(model, "60x90", "126x224")}
    assert all(text in plot.read_text() for text in (f"{names[1]}, ort-cpu fp32, K=4", model, "60x90", cpu))
    text = report.read_text()
    assert r"| =\$a\_b\$\|\<i\>/bundle | ort-cpu fp32 | 4 |" in text and "| in | model | out |" in text
    assert check_markdown_path(report) == report
    for edited in (f"# My report\n{text}", f"{text}My notes\n"):
        report.write_text(edited)
        with pytest.raises(InputError, match="would replace"):
            check_markdown_path(report)


def test_a_table_of_the_last_release_is_still_ours(tmp_path):
    (path := tmp_path / "bench.csv").write_text(
        "name,k,size,precision,device,median_ms,p95_ms,iqr_ms,device_ms,images_per_second,speedup_over_eager,"
        "ratio_to_k1,peak_host_mb,peak_gpu_mb,load_ms,first_run_ms,runs,relative_l2,label_agreement,passed,"
        "failures,reason,cpu,instruction_sets,cores,threads,gpu,system,versions\r\n"
    )
    assert check_csv_path(path) == path


@pytest.mark.slow
def test_only_the_graph_alone_is_stored_for_a_latency_budget(frame_bundle, cli, machine):
    machine.ms = lambda graph, placement: 100
    run = ["bench", frame_bundle, "--no-baseline", "--rounds", 1, "--threads", 1, "--rows"]
    printed = cli(*run, "ort-cpu", "--frame", "126x224", "--outputs", "dense,labels").out
    assert all(
        part in " ".join(printed.split()) for part in ("reading dense and labels", "4 100 0.00 100 0.00")
    )
    with pytest.raises(InputError, match="has not been timed"):
        Predictor.load(frame_bundle, backend="ort-cpu", threads=1, max_latency_ms=1e6)
    assert cli(*run, "ort-cpu").status == 0
    assert Predictor.load(frame_bundle, backend="ort-cpu", threads=1, max_latency_ms=100).k == 4


def test_pytorch_does_a_frame_bundles_work_without_a_camera_too(frame_bundle, no_gpu):
    (row,) = bench(Bundle(frame_bundle), rows=["eager-batched"], rounds=1, baseline=False).rows
    assert row.passed and row.relative_l2 < 1e-4 and row.in_ms is None


def test_options_that_contradict_a_bundle_or_each_other_are_refused(frame_bundle, cli, tmp_path):
    for arguments, message in (
        (["--frame", "128x224"], "takes nv12 (bt709) frames of 126x224"),
        (["--frame", "126x224", "--input", "bgr"], "cannot be timed on 126x224 bgr"),
        (["--frame", "126x224", "--yuv", "bt601"], "cannot be timed on 126x224 nv12 (bt601)"),
        (["--input", "nv12"], "--frame"),
        ([frame_bundle], "given twice"),
        (["--csv", tmp_path / "a", "--markdown", tmp_path / "a"], "a file of their own"),
    ):
        finished = cli("bench", frame_bundle, *arguments)
        assert finished.status == 2 and message in finished.err


def test_a_frame_that_pytorch_misreads_is_a_wrong_row(segmentation_bundle, no_gpu):
    class Mirrored(PixelForm):
        def planes(self, frames):
            return (frames.flip(2) if torch.is_tensor(frames) else frames,)

    camera = Camera((100, 120), Mirrored("bgr"))
    results = bench(Bundle(segmentation_bundle), rows=["eager-loop"], ks=[1], camera=camera, rounds=1)
    assert not results.passed and "way in" in results.rows[0].failures[0]


@pytest.mark.parametrize(
    ("form", "size", "stride", "classes"),
    [
        (("rgb",), (200, 90), 1, 5),
        (("bgra",), (31, 170), 4, 5),
        (("grey",), (20, 30), 1, 1),
        (("nv12", "bt601"), (60, 40), 1, 5),
        (("yuyv", "bt709-full"), (135, 240), 1, 7),
    ],
)
def test_pytorch_frames_as_the_predictor_does(form, size, stride, classes):
    form, framing = PixelForm(*form), Framing(size, (60, 90), stride)
    frames = Camera(size, form).frames([tiny.photo((60, 90), name) for name in ("astronaut", "coffee")])
    ours, random = TorchFraming(framing, form, torch.device("cpu")), np.random.default_rng(0)
    pictures = ours.way_in(torch.from_numpy(frames), exact=False).float().numpy()
    assert np.abs(pictures[1] - framing.apply(Frame.of(frames[1], form))).max() < 4
    dense = random.standard_normal((2, classes, *output_size(framing.graph, stride)), np.float32)
    maps, names = {"dense": dense[1], "labels": argmax_labels(dense[1], classes)}, ["dense", "labels"]
    actual, expected = ours.way_back({"dense": torch.from_numpy(dense)}, names), framing.restore(maps, names)
    np.testing.assert_allclose(actual["dense"][1], expected["dense"], atol=1e-5)
    assert np.mean(actual["labels"][1].numpy() == expected["labels"]) > 0.999


def test_ort_tensorrt_runs_only_when_it_is_named(segmentation_bundle, cli, no_gpu):
    results = cli("bench", segmentation_bundle, "--rows", "ort-tensorrt", "--k", 1, "--json").json
    assert [row["name"] for row in results["skipped"]] == ["ort-tensorrt"]
    assert "ort-tensorrt" not in DEFAULT_ROWS


@pytest.mark.parametrize(
    ("flags", "limit", "runs"),
    [
        ("avx2 avx512f avx512_vnni", None, False),
        ("avx2 avx512f avx512_bf16", "avx512_core", False),
        ("avx2 avx512f avx512_bf16", "AVX512_CORE_BF16", True),
        ("avx2 avx512f avx512_bf16", None, True),
    ],
)
def test_the_bf16_row_needs_bf16_instructions(monkeypatch, flags, limit, runs):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit or "ALL")
    assert has_bf16_products(flags) == runs


def test_the_librarys_model_may_be_wrong_in_half_precision_only(segmentation_bundle, no_gpu):
    results = bench(Bundle(segmentation_bundle), rows=["eager-loop"], ks=[1], rounds=1)

    def passes_when_wrong_in(precision):
        wrong = results.rows[0].model_copy(update={"precision": precision, "passed": False})
        return results.model_copy(update={"rows": (results.rows[0], wrong)}).passed

    assert passes_when_wrong_in("bf16") and not passes_when_wrong_in("fp32")


@pytest.mark.slow
def test_a_missing_k1_baseline_is_made_from_the_source(descriptor_bundle, no_gpu):
    results = bench(Bundle(descriptor_bundle), rows=["ort-cpu"], rounds=1)
    assert [(row.k, row.ratio_to_k1 is not None) for row in results.rows] == [(1, True), (4, True)]
    assert "temporary export" in results.notes[0]


def test_a_latency_budget_takes_the_largest_k_that_fits(segmentation_bundle):
    bundle = Bundle(segmentation_bundle)
    for k, ms in ((1, 10), (4, 40)):
        session = OrtCpuSession(bundle, bundle.find_graph(k, (60, 90), "fp32", "ort"))
        store_latency(bundle, session, Latency(median_ms=ms - 1, p95_ms=ms))
    assert [Predictor.load(bundle.root, backend="ort-cpu", max_latency_ms=ms).k for ms in (39.5, 40)] == [
        1,
        4,
    ]
    with pytest.raises(InputError, match=r"No K fits in 5 ms: K=4 takes 40\.0 ms"):
        Predictor.load(bundle.root, backend="ort-cpu", max_latency_ms=5)


def test_ratios_are_taken_within_rounds_so_that_a_slow_spell_cancels():
    assert Timing([[20], [200], [22]]).ratio_to(Timing([[10], [100], [20]])) == 2


@pytest.mark.parametrize(
    "flags",
    [
        *[("--rows", "onnx"), ("--rounds", 0), ("--k", "four"), ("--outputs", "depth"), ("--plot", "a.doc")],
        *[
            ("--frame", "0x8"),
            ("--frame", "99999x99999"),
            ("--frame", "9x8", "--input", "nv12", "--yuv", "bt709"),
        ],
        *[("--input", "nv12", "--frame", 8), ("--input", "float-nchw", "--frame", 8)],
        ("--frame", "12000x12000", "--outputs", "dense"),
    ],
)
def test_bad_options_are_refused(segmentation_bundle, cli, flags):
    finished = cli("bench", segmentation_bundle, *flags)
    assert finished.status == 2
    assert str(flags[1]) in finished.err


def test_bench_leaves_the_callers_tf32_setting_as_it_was(segmentation_bundle, cli, no_gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert cli("bench", segmentation_bundle, "--rows", "eager-loop", "--k", 1, "--rounds", 1).status == 0
    assert torch.backends.cudnn.allow_tf32
    with without_tf32():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
