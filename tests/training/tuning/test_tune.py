"""Whole runs of `tune`, on a made-up machine. Budgets are small, so that few graphs fit and are exported."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image

from phasebake.cli.tune_summary import print_tuned
from phasebake.data.datasets import DepthData
from phasebake.evaluation.accuracy.subjects import make_scorer
from phasebake.evaluation.bench.frames import Camera
from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.model.heads.head_file import read_safetensors
from phasebake.runtime import Predictor
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import PhasebakeError
from phasebake.runtime.images.loading import load_image
from phasebake.training import fit
from phasebake.training.cache import ActivationCache
from phasebake.training.data import DataOptions, held_out_scorer
from phasebake.training.heads.options import HeadOptions
from phasebake.training.recipes import RecipeChanges
from phasebake.training.split import split_in_runs
from phasebake.training.tuning.candidates import ExportCandidate
from phasebake.training.tuning.machine import Machine
from phasebake.training.tuning.report import TuneReport
from phasebake.training.tuning.workbench import Workbench
from phasebake.training.tuning.workload import Workload, search_size
from tests.exporter.test_shipping import leaks
from tests.support.machine import tokens
from tests.support.scenes import SIZE, save, write_scenes

pytestmark = pytest.mark.usefixtures("machine")
PLAIN = ExportCandidate(precision="fp32")
QUICK = ("--steps", 10, "--backend", "ort-cpu", "--precision", "fp32")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 6, size=(75, 100))


@pytest.fixture
def run(cli, tiny_backbone, scenes, tmp_path):
    def tuned(*options, budget=5):
        data = ("--images", scenes / "images", "--labels", scenes / "labels", "--size", "60x90")
        where = ("--backbone", tiny_backbone, "--out", tmp_path / "tuned", "--max-latency-ms", budget)
        return cli("tune", *where, *data, *QUICK, *options)

    return tuned


def written(folder, pattern="*"):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern)}


@pytest.mark.slow
def test_a_refused_or_stopped_search_goes_on_and_leaves_only_the_bundle(run, cli, machine, tmp_path):
    refused = run("--task", "segmentation", budget=1)
    assert refused.status == 2 and "The least that can be had here is 4.0 ms" in refused.err
    assert [path.name for path in tmp_path.iterdir()] == ["tuned.work"]
    kept = written(tmp_path, "manifest.json") | written(tmp_path, "head-*")

    def stop_while_the_bundle_is_made(graph, placement):
        if not placement.cache_dir and graph.scale != 1 and list(tmp_path.rglob("timing-*"))[2:]:
            raise KeyboardInterrupt

    machine.on_load = stop_while_the_bundle_is_made
    assert run("--task", "segmentation").status == 130
    assert len(kept) == 3 and kept.items() <= written(tmp_path).items() and not (tmp_path / "tuned").exists()

    tried = []
    machine.on_load = lambda graph, placement: placement.cache_dir and tried.append(graph.scale)
    finished = run("--task", "segmentation", "--plot", tmp_path / "tune.png")
    assert (finished.status, tried) == (0, [1]), finished.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tune.png", "tuned"]
    assert Image.open(tmp_path / "tune.png").format == "PNG"

    (graph, *_), lines = Bundle(tmp_path / "tuned").manifest.graphs, finished.out.splitlines()
    (chosen,) = (line for line in lines if "chosen" in line)
    assert graph.label.startswith(chosen.split(",")[0].split("  ")[0].strip()) and "~" not in chosen
    assert read_safetensors(tmp_path / "tuned/head.safetensors")[0].format_version == 3
    assert "has a decoder head" in finished.out and "lattice" not in finished.out
    assert max(len(line) for line in lines if " ms " in line and "Wrote" not in line) <= 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "candidate"),
    [
        ("segmentation", replace(PLAIN, k=2, scale=0.8)),
        ("depth", replace(PLAIN, k=4, scale=1.2).with_lattice()),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_candidates_scores_are_those_of_its_graph(task, candidate, tiny_backbone, scenes, tmp_path):
    given = DataOptions(scenes / "images", scenes / ("labels" if task == "segmentation" else "depth"))
    backbone, scorer = load_backbone(tiny_backbone), held_out_scorer(given.for_new_head(task, None))
    cache, split = ActivationCache(tmp_path, backbone, torch.device("cpu")), split_in_runs(range(6), 2)
    options, changes = HeadOptions(SIZE, layers=2), RecipeChanges(10)
    bench = Workbench(backbone, None, options, changes, SIZE, scorer, split, cache, print)
    bundle = bench.export(candidate, bench.weights(candidate), tmp_path / "bundle")
    with Predictor.load(bundle, backend="ort-cpu") as predictor:
        of_graph = np.stack(list(make_scorer(bundle, given).statistics(predictor, split.held_out)))
    ours, plain = (scorer.scores(bench.statistics(one, bench.weights(one))) for one in (candidate, PLAIN))
    assert ours == pytest.approx(scorer.scores(of_graph), rel=1e-3) != plain


@pytest.mark.slow
def test_a_given_head_is_kept_int8_is_scored_by_its_graph_and_old_timings_lapse(
    run, machine, tiny_backbone, scenes, tmp_path
):
    data = scenes / "images", scenes / "labels"
    head = fit(tiny_backbone, "segmentation", *data, tmp_path / "head", kind="linear", steps=20).path
    (tmp_path / "work").mkdir()
    (tmp_path / "work/notes.txt").write_text("mine")
    options = ("--head", head, "--work-dir", tmp_path / "work")
    report = run(*options, "--precision", "int8,fp32", "--json").json
    (quantized,) = (row for row in report["rows"] if row["arithmetic"] == "int8")
    assert (report["format"], report["task"], report["images"]) == ("phasebake-tune", "segmentation", 6)
    assert list(report["left_out"]) == ["int8"] and 0 < abs(quantized["change"]["miou"]["value"]) < 5
    assert report["held_out"] == [str(scenes / f"images/{index}.png") for index in (2, 3)]
    assert (tmp_path / "tuned/head.safetensors").read_bytes() == head.read_bytes()
    assert len(list((tmp_path / "work").iterdir())) == 2
    assert (report["format_version"], set(report["plain"]["timings_ms"])) == (2, {35})
    assert [row["latency_ms"] for row in report["rows"] if row["chosen"]] == [4]

    kept = written(tmp_path / "tuned") | written(tmp_path / "work", "lattice-*")
    machine.ms = lambda graph, _: tokens(graph) + 20
    refused = run(*options)
    assert refused.status == 2 and "can be had here is 24.0 ms" in refused.err
    assert kept == written(tmp_path / "tuned") | written(tmp_path / "work", "lattice-*")


@pytest.mark.slow
def test_frames_fit_only_baked_odd_images_decide_nothing_and_a_failed_build_is_reported(
    cli, machine, tiny_backbone, tmp_path, capsys
):
    data = write_scenes(write_scenes(tmp_path / "data", 6, size=(56, 84)), 1, size=(28, 42))
    for index in (2, 3):
        save(data / f"labels/{index}.png", np.full((56, 84), 255, np.uint8))
    for path in (data / "images").iterdir():  # as from a 12-bit camera
        save(path, np.asarray(Image.open(path).convert("L")).astype(np.uint16) * 16)

    def fail_once(graph, placement):
        if placement.cache_dir and graph.scale not in (0.5, 1):
            machine.on_load = lambda *_: None
            raise PhasebakeError("TensorRT could not build it.")

    machine.on_load = fail_once
    machine.ms = lambda graph, _: tokens(graph) + 20 * (not graph.frame)  # as beside a GPU
    report = cli(
        *("tune", "--backbone", tiny_backbone, "--task", "segmentation", "--layers", 1, *QUICK, "--json"),
        *("--images", data / "images", "--labels", data / "labels", "--bit-depth", 12),
        *("--max-latency-ms", 5, "--out", tmp_path / "tuned", "--frame", "112x168", "--input", "grey"),
        *("--outputs", "dense,labels"),  # labels alone are refused where a few tokens give them no edges
    ).json
    assert report["size"] == [56, 84]
    assert [Path(name).stem for name in report["held_out"]] == ["1", "4"]
    assert report["rows"][0]["scores"]["miou"] > 0
    assert list(report["left_out"].values()) == ["TensorRT could not build it."]
    assert Bundle(tmp_path / "tuned").bit_depth == 12
    photos = [load_image(path, 12) for path in (data / "images").iterdir()]
    assert leaks(tmp_path / "tuned", tmp_path.parent, photos) == []

    graph, read = Bundle(tmp_path / "tuned").manifest.graphs[0], TuneReport.model_validate(report)
    assert (graph.frame, graph.pixels) == ((112, 168), "grey")
    assert (read.format_version, read.frame.path, read.chosen.latency_ms) == (3, "baked", tokens(graph))
    assert read.frame.path_ms == {"host": tokens(graph) + 20, "baked": tokens(graph)}
    print_tuned(read, tmp_path / "tuned", [])
    assert 'predictor(frame, pixels="grey").labels' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("frame", "given", "size"),
    [((1080, 1920), None, (75, 133)), ((30, 60), None, (30, 60)), ((1080, 1920), (512, 512), (288, 512))],
)
def test_the_size_has_the_frames_shape_and_no_more_pixels_than_it_or_the_images(frame, given, size, scenes):
    assert search_size(DepthData(scenes / "images", scenes / "depth"), given, Camera(frame)) == size


def test_a_frame_is_timed_to_its_labels_and_only_the_host_keeps_the_logits():
    workload = Workload("segmentation", None, Camera((64, 96)), None, store_images=False)
    held = {path: options["outputs"] for path, options in workload.paths.items()}
    assert (workload.outputs, held) == (("labels",), {"host": ("dense", "labels"), "baked": ("labels",)})


def test_a_grey_camera_is_scored_on_grey_images_under_another_key(scenes):
    data = DepthData(scenes / "images", scenes / "depth")
    luma, key = np.asarray(Image.fromarray(data[0].image).convert("L"), int), held_out_scorer(data).key
    data.grey = True
    assert np.abs(data[0].image - luma[..., None]).max() <= 1 and held_out_scorer(data).key != key


def test_a_report_of_format_1_opens_whole():
    row = {"name": "K=1", "k": 1, "scale": 1.0, "refine": None, "lattice": False, "own_head": False}
    row |= {"precision": "fp32", "arithmetic": "fp32", "scores": {"miou": 50.0}, "change": {}}
    row |= {"latency_ms": 35.0, "timed": True, "fits": True, "chosen": True}
    stored = {"format": "phasebake-tune", "format_version": 1, "task": "segmentation", "bundle": "tuned"}
    stored |= {"size": [60, 90], "backend": "ort-cpu", "where": "CPU", "max_latency_ms": 60.0, "layers": 1}
    stored |= {"headline": "miou", "images": 6, "held_out": ["2.png"], "rows": [row], "left_out": {}}
    assert TuneReport.model_validate(stored).model_dump(mode="json") == stored | {
        "plain": None,
        "frame": None,
        "head": None,
    }


@pytest.mark.parametrize(
    ("fast", "tried"), [(True, ["fp32", "int8"]), (None, ["fp32", "int8"]), (False, ["fp32"])]
)
def test_int8_is_tried_unless_the_cpu_is_known_to_gain_nothing(fast, tried, monkeypatch):
    monkeypatch.setattr("phasebake.training.tuning.machine.has_int8_products", lambda: fast)
    precisions, left_out = Machine.of("auto", Placement()).precisions(None)
    assert (precisions, bool(left_out)) == (tried, fast is False)
    assert Machine("auto", Placement(), on_gpu=True).precisions(None) == (["fp16", "int8"], {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--max-latency-ms", "0"), "must be a positive number"),
        (("--max-latency-ms", "nan"), "must be a positive number"),
        (("--hold-out", "1"), "--hold-out is a share"),
        (("--task", "descriptors"), "--task must be"),
        (("--precision", "fp8"), "precision must be"),
        (("--precision", ","), "--precision takes"),
        (("--outputs", "variance"), "variance output cannot"),
        (("--size", "8x8"), "too small"),
        (("--input", "bgr"), "give their size too"),
        (("--frame", "64x96", "--input", "nv12"), "give --yuv"),
        (("--frame", "63x96", "--input", "nv12", "--yuv", "bt709"), "have an even"),
        (("--frame", "64x96", "--input", "float-nchw"), "--input must be"),
        (("--layers", "3"), "--layers must be"),
        (("--head", "absent"), "no head file"),
        (("--backend", "tensorrt"), "tensorrt backend cannot be used"),
        (("--work-dir", __file__), "is a file"),
        (("--work-dir", "tuned/work"), "cannot be inside --out"),
        (("--plot", "tuned/plot.png"), "cannot be inside --out"),
        (("--out", Path(__file__).parent), "holds other files"),
    ],
)
def test_wrong_options_are_refused_before_any_work(run, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finished = run("--task", "segmentation", *options)
    assert finished.status and message in finished.err
    assert not list(tmp_path.iterdir())


def test_too_few_images_another_task_and_a_second_run_are_refused(run, tiny_head, tmp_path):
    few = write_scenes(tmp_path / "few", 4)
    save(few / "labels/1.png", np.full(SIZE, 255, np.uint8))
    refused = run("--task", "segmentation", "--images", few / "images", "--labels", few / "labels")
    assert refused.status == 2 and "only 3 here" in refused.err and "Fitting" not in refused.err
    assert "Give --task" in run().err
    assert "not depth" in run("--task", "depth", "--head", tiny_head).err
    with FileLock(tmp_path / "tuned.work/phasebake-tune/lock"):
        assert "Another `tune`" in run("--task", "segmentation").err
