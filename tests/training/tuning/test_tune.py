import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from phasebake.evaluation.accuracy.evaluate import make_scorer
from phasebake.exporter.model.heads.head_file import read_safetensors
from phasebake.runtime import Predictor
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import PhasebakeError
from phasebake.training import fit, tune
from phasebake.training.tuning import machine, search, trainer, trials
from phasebake.training.tuning.candidates import Candidate
from phasebake.training.tuning.report import TuneReport
from tests.support.scenes import save, write_scenes

pytestmark = pytest.mark.usefixtures("no_gpu", "token_clock")
PLAIN = Candidate("fp32")
QUICK = ("--steps", 10, "--backend", "ort-cpu", "--precision", "fp32")


class Compared(Exception):
    pass


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 6, size=(75, 100))


@pytest.fixture
def run(cli, tiny_backbone, scenes, tmp_path):
    def tuned(*options, budget=60):
        data = ("--images", scenes / "images", "--labels", scenes / "labels", "--size", "60x90")
        where = ("--backbone", tiny_backbone, "--out", tmp_path / "tuned", "--max-latency-ms", budget)
        return cli("tune", *where, *data, *QUICK, *options)

    return tuned


@pytest.fixture
def plain_only(monkeypatch):
    """The search has only the plain model, and what it shrinks to."""
    monkeypatch.setattr(search, "PROBES", 0)
    monkeypatch.setattr(search, "worth_scoring", lambda *_: ())
    monkeypatch.setattr(search.Search, "_leaders", lambda _: ())


def head_layers(bundle):
    return read_safetensors(bundle / "head.safetensors")[0].layers


def calls_to(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given, **named: calls.append(named) or real(*given, **named))
    return calls


def test_a_stopped_or_refused_search_goes_on_and_leaves_only_the_bundle(run, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "PROBES", 0)
    heads, exports = calls_to(monkeypatch, trainer, "train_head"), calls_to(monkeypatch, trials, "export")
    refused = run("--task", "segmentation", budget=1)
    assert refused.status == 2 and "The least that can be had here is 4.0 ms" in refused.err
    assert [path.name for path in tmp_path.iterdir()] == ["tuned.work"]

    with monkeypatch.context() as patch:
        patch.setattr(trials.Trials, "time_bundle", lambda *_: sys.exit(130))
        assert run("--task", "segmentation").status == 130
    assert (
        sum(export["scale"] == 1 and export["k"] == 1 and not export["refine"] for export in exports[:-1])
        == 1
    )
    del heads[:], exports[:]
    finished = run("--task", "segmentation", "--plot", tmp_path / "tune.png")
    assert (finished.status, len(heads), len(exports)) == (0, 0, 1), finished.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tune.png", "tuned"]
    assert Image.open(tmp_path / "tune.png").format == "PNG"

    (graph, *_), lines = Bundle(tmp_path / "tuned").manifest.graphs, finished.out.splitlines()
    (chosen,) = (line for line in lines if "chosen" in line)
    assert graph.label.startswith(chosen.split(",")[0].split("  ")[0].strip()) and "~" not in chosen
    assert f"--layers {len(head_layers(tmp_path / 'tuned'))}" in finished.out
    assert ("lattice" in chosen) == (graph.fusion == "lattice")
    assert max(len(line) for line in lines if " ms " in line and "Wrote" not in line) <= 100


@pytest.mark.parametrize(
    ("task", "candidate"),
    [
        ("segmentation", Candidate("fp32", 2, 0.8, trained=True)),
        ("segmentation", Candidate("fp32", 1, 0.9, 0.6, trained=True)),
        ("depth", Candidate("fp32", 4, 1.2)),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_candidates_scores_are_those_of_its_graph(
    task, candidate, tiny_backbone, scenes, tmp_path, monkeypatch
):
    labels = scenes / ("labels" if task == "segmentation" else "depth")

    def compare(self):
        held, weights = self.laboratory.split.held_out, self.laboratory.weights(candidate)
        bundle = Bundle(self.laboratory.trials.export(candidate, weights, tmp_path / "one", for_timing=True))
        with closing(Predictor.load(bundle, backend="ort-cpu")) as predictor:
            scorer = make_scorer(bundle, scenes / "images", labels)
            of_graph = np.stack(list(scorer.statistics(predictor)))[held]
        ours, theirs = (
            scorer.summary(s.sum(axis=0)) for s in (self.laboratory.score(candidate, candidate), of_graph)
        )
        assert ours == pytest.approx(theirs, rel=1e-3)
        assert ours != pytest.approx(
            scorer.summary(self.laboratory.score(PLAIN, PLAIN).sum(axis=0)), rel=1e-3
        )
        raise Compared

    monkeypatch.setattr(trials.Trials, "start", lambda *_: None)
    monkeypatch.setattr(search.Search, "start", compare)
    with pytest.raises(Compared):
        tune(
            tiny_backbone,
            task,
            scenes / "images",
            labels,
            tmp_path / "out",
            max_latency_ms=1,
            size="60x90",
            layers=2,
            steps=10,
        )


def test_a_given_head_is_kept_and_int8_is_scored_through_its_graph(
    run, tiny_backbone, scenes, tmp_path, plain_only
):
    head = fit(
        tiny_backbone, "segmentation", scenes / "images", scenes / "labels", tmp_path / "head", steps=20
    ).path
    (tmp_path / "work").mkdir()
    (tmp_path / "work/notes.txt").write_text("mine")
    report = run("--head", head, "--precision", "int8,fp32", "--work-dir", tmp_path / "work", "--json").json
    exact, quantized = report["rows"]
    assert (report["format"], report["task"], report["images"]) == ("phasebake-tune", "segmentation", 6)
    assert (exact["chosen"], quantized["arithmetic"], list(report["left_out"])) == (True, "int8", ["int8"])
    assert 0 < abs(quantized["change"]["miou"]["value"]) < 5
    assert report["held_out"] == [str(scenes / f"images/{index}.png") for index in (2, 3)]
    assert (tmp_path / "tuned/head.safetensors").read_bytes() == head.read_bytes()
    assert len(list((tmp_path / "work").iterdir())) == 2
    assert (report["format_version"], report["plain"]["timings_ms"]) == (2, [35, 35, 35])


def test_a_slower_machine_is_timed_anew_and_a_slow_bundle_replaces_nothing(
    run, tmp_path, token_clock, plain_only, monkeypatch
):
    options = ("--task", "segmentation", "--layers", 1, "--work-dir", tmp_path / "work", "--json")
    rows = run(*options, budget=10).json["rows"]
    assert [(row["latency_ms"], row["chosen"]) for row in rows] == [(4, True), (35, False)]
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "tuned").rglob("*")}

    heads, token_clock.delay_ms = calls_to(monkeypatch, trainer, "train_head"), 20
    refused = run(*options, budget=10)
    assert (refused.status, heads) == (2, []) and "can be had here is 24.0 ms" in refused.err

    def open_with_a_delay_for_the_bundle(self, bundle, backend, cache_dir, real=machine.Machine.open):
        token_clock.delay_ms = 20 if cache_dir else 40
        return real(self, bundle, backend, cache_dir)

    monkeypatch.setattr(machine.Machine, "open", open_with_a_delay_for_the_bundle)
    refused = run(*options, budget=30)
    assert refused.status == 2 and "can be had here is 44.0 ms" in refused.err
    assert written == {path: path.stat().st_mtime_ns for path in (tmp_path / "tuned").rglob("*")}


def test_odd_images_decide_nothing_and_a_failed_build_is_reported(
    cli, tiny_backbone, tmp_path, plain_only, monkeypatch
):
    data = write_scenes(write_scenes(tmp_path / "data", 6, size=(56, 84)), 1, size=(28, 42))
    for index in (2, 3):
        save(data / f"labels/{index}.png", np.full((56, 84), 255, np.uint8))

    def open_unless_scaled(self, bundle, *where, real=machine.Machine.open):
        if bundle.manifest.graphs[0].scale != 1:
            raise PhasebakeError("TensorRT could not build it.")
        return real(self, bundle, *where)

    monkeypatch.setattr(machine.Machine, "open", open_unless_scaled)
    monkeypatch.setattr(search, "PROBES", 1)
    monkeypatch.setattr(search, "refinements", lambda *_: ())
    command = (
        *("tune", "--backbone", tiny_backbone, "--task", "segmentation", "--layers", 1, *QUICK, "--json"),
        *("--images", data / "images", "--labels", data / "labels", "--ignore-index", 255),
        *("--max-latency-ms", 60, "--out", tmp_path / "tuned"),
    )
    report = cli(*command).json
    assert report["size"] == [56, 84]
    assert [Path(name).stem for name in report["held_out"]] == ["1", "4"]
    assert report["rows"][0]["scores"]["miou"] > 0
    assert list(report["left_out"].values()) == ["TensorRT could not build it."]

    save(data / "labels/4.png", np.full((56, 84), 255, np.uint8))
    refused = cli(*command)
    assert refused.status == 2 and "only 3 here" in refused.err and "Fitting" not in refused.err


def test_a_report_of_format_1_opens_whole():
    row = {"name": "K=1", "k": 1, "scale": 1.0, "refine": None, "lattice": False, "own_head": False}
    row |= {"precision": "fp32", "arithmetic": "fp32", "scores": {"miou": 50.0}, "change": {}}
    row |= {"latency_ms": 35.0, "timed": True, "fits": True, "chosen": True}
    stored = {"format": "phasebake-tune", "format_version": 1, "task": "segmentation", "bundle": "tuned"}
    stored |= {"size": [60, 90], "backend": "ort-cpu", "where": "CPU", "max_latency_ms": 60.0, "layers": 1}
    stored |= {"headline": "miou", "images": 6, "held_out": ["2.png"], "rows": [row], "left_out": {}}
    assert TuneReport.model_validate(stored).model_dump(mode="json") == stored | {"plain": None}


@pytest.mark.parametrize(
    ("fast", "tried"), [(True, ["fp32", "int8"]), (None, ["fp32", "int8"]), (False, ["fp32"])]
)
def test_int8_is_tried_unless_the_cpu_is_known_to_gain_nothing(fast, tried, monkeypatch):
    monkeypatch.setattr(machine, "has_int8_products", lambda: fast)
    precisions, left_out = machine.Machine.of("auto", Placement()).precisions(None)
    assert (precisions, bool(left_out)) == (tried, fast is False)
    assert machine.Machine("auto", Placement(), on_gpu=True).precisions(None) == (["fp16", "int8"], {})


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
    few = write_scenes(tmp_path / "few", 3)
    assert (
        "needs 4 labelled"
        in run("--task", "segmentation", "--images", few / "images", "--labels", few / "labels").err
    )
    assert "Give --task" in run().err
    assert "not depth" in run("--task", "depth", "--head", tiny_head).err
    with FileLock(tmp_path / "tuned.work/phasebake-tune-1/lock"):
        assert "Another `tune`" in run("--task", "segmentation").err
