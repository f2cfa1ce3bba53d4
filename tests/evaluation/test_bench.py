import csv

import pytest
import torch
from PIL import Image

from phasebake.evaluation.bench.eager import has_bf16_products, without_tf32
from phasebake.evaluation.bench.run import DEFAULT_ROWS, bench
from phasebake.evaluation.bench.timing import Timing
from phasebake.runtime import Predictor
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError
from phasebake.runtime.latencies import Latency, store_latency
from tests.support import doubles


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
    [("--rows", "onnx"), ("--rounds", 0), ("--k", "four"), ("--outputs", "depth"), ("--plot", "a.doc")],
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
