"""What each release stored still opens, whole, and gives the results that it gave."""

import json
import os
import shutil

import pytest
from safetensors import safe_open

from phasebake.evaluation.accuracy.report import AccuracyReport
from phasebake.exporter.model.fusions.fusion_file import read_fusion
from phasebake.exporter.model.heads.head_file import read_safetensors
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import find_engine
from phasebake.runtime.machine.gpus import Gpu
from phasebake.runtime.machine.libraries import TensorRtLibrary
from phasebake.training.tuning.report import TuneReport
from tests.released import freeze
from tests.released.frozen import BUNDLES, FROZEN, LATEST, RELEASES, assert_stored_results, short_id

of_each_release = pytest.mark.parametrize("release", RELEASES, ids=short_id)
of_each_bundle = pytest.mark.parametrize(("release", "name"), BUNDLES, ids=short_id)
EXPORTED_AGAIN = [*((FROZEN, path.name) for path in sorted(FROZEN.glob("results/*"))), (LATEST, "lattice")]


@pytest.fixture(autouse=True)
def copy(release, tmp_path, monkeypatch, hub):
    """The current folder is a copy of the frozen one, and the hub has its backbone."""
    folder = shutil.copytree(release, tmp_path / "frozen")
    monkeypatch.chdir(folder)
    hub.add(freeze.REPOSITORY, folder / "backbone", freeze.REVISION)
    return folder


def holds(read, stored):
    """Whether every stored field was read with its value. Later formats may add fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@of_each_bundle
def test_a_bundle_opens_validates_and_gives_its_stored_results(release, name, cli, copy):
    bundle = copy / "bundles" / name
    stored = json.loads((bundle / "manifest.json").read_text())
    assert holds(Bundle(bundle).manifest.model_dump(mode="json"), stored)
    for flags in (
        [],
        ["--images", "photo.png"],
    ):  # the stored references, then the head and fusion in PyTorch
        checks = cli("validate", bundle, "--backend", "ort-cpu", "--json", *flags).json["checks"]
        assert [check["passed"] for check in checks] == [True] * len(stored["graphs"])
    assert cli("predict", bundle, "photo.png", *freeze.PREDICT_FLAGS, "--out", "now").status == 0
    assert_stored_results(name, copy / "now", release=release)


@pytest.mark.parametrize(("release", "name"), EXPORTED_AGAIN, ids=short_id)
@pytest.mark.slow
def test_a_head_or_fusion_exports_to_the_results_that_it_gave(release, name, cli, copy):
    assert cli("export", *freeze.EXPORT_FLAGS, *freeze.EXPORTS[name], "--out", "again").status == 0
    assert cli("predict", "again", "photo.png", *freeze.PREDICT_FLAGS, "--out", "now").status == 0
    assert_stored_results(name, copy / "now", release=release)


@of_each_release
@pytest.mark.parametrize("name", ["segmentation-head", "depth-head", *freeze.FUSIONS])
def test_the_record_of_a_head_or_fusion_is_read_whole(name, copy):
    path = copy / f"{name}.safetensors"
    record, tensors = (read_fusion if name in freeze.FUSIONS else read_safetensors)(path)
    with safe_open(path, "numpy") as file:
        (text,) = file.metadata().values()
        assert set(file.keys()) == set(tensors)
    assert holds(record.model_dump(mode="json"), json.loads(text))


@of_each_release
def test_an_engine_record_is_read_whole_and_finds_its_plan(copy):
    bundle = Bundle("bundles/segmentation")
    (path,) = bundle.root.glob("engines/k4-*.json")
    stored, graph = json.loads(path.read_text()), bundle.find_graph(4, freeze.SIZE, "fp16", "portable")
    library = TensorRtLibrary("rtx", stored["version"], None)
    engine, _ = find_engine(bundle, graph, Gpu(0, "RTX 4090", (8, 9), 0), [library])
    assert engine.path == path.with_suffix(".plan")
    assert holds(engine.record.model_dump(mode="json"), stored)


@pytest.mark.parametrize(
    ("release", "name", "given"),
    [*((*bundle, "photo.png") for bundle in BUNDLES), (LATEST, "segmentation", "clip.mp4")],
    ids=short_id,
)
def test_a_result_record_still_lets_a_run_resume(name, given, cli, copy):
    stem = given.partition(".")[0]
    record = copy / "results" / name / f"{stem}.result.json"
    record.write_text(record.read_text().replace(f'"{given}"', json.dumps(str(copy.resolve() / given))))

    def resume():
        flags = ["--out", record.parent, "--resume", "--json"]
        summary = cli("predict", f"bundles/{name}", given, *freeze.PREDICT_FLAGS, *flags).json
        return [[job["name"] for job in summary[key]] for key in ("skipped", "written")]

    os.utime(given, ns=(freeze.PHOTO_TIME_NS,) * 2)
    assert resume() == [[stem], []]
    os.utime(given)
    assert resume() == [[], [stem]]


@of_each_release
def test_an_eval_report_is_read_whole_and_has_todays_scores(cli, copy):
    stored = json.loads((copy / "eval.json").read_text())
    assert holds(AccuracyReport.model_validate(stored).model_dump(mode="json"), stored)
    rows = cli("eval", "bundles/segmentation", *freeze.EVAL_FLAGS).json["rows"]
    assert [row["name"] for row in rows] == [row["name"] for row in stored["rows"]] == ["K=1", "K=4"]
    for now, then in zip(rows, stored["rows"], strict=True):
        assert {name: now["scores"][name] for name in then["scores"]} == pytest.approx(then["scores"])
    assert rows[1]["change"]["miou"] == pytest.approx(stored["rows"][1]["change"]["miou"])


@pytest.mark.parametrize("release", [LATEST], ids=short_id)
def test_a_tune_report_is_read_whole(copy):
    stored = json.loads((copy / "tune.json").read_text())
    assert holds(TuneReport.model_validate(stored).model_dump(mode="json"), stored)
