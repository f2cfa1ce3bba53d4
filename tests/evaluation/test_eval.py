import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from phasebake.cli.eval_summary import print_accuracy
from phasebake.data.datasets import DepthData
from phasebake.evaluation.accuracy import rows as rows_module
from phasebake.evaluation.accuracy.evaluate import evaluate
from phasebake.evaluation.accuracy.keys import key_of
from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.methods import Method
from phasebake.evaluation.accuracy.scoring import DepthScorer
from phasebake.evaluation.accuracy.subjects import subjects_of
from phasebake.exporter import export
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Depth
from tests.support.machine import tokens
from tests.support.models import tiny
from tests.support.scenes import SIZE, save, write_scenes

pytestmark = pytest.mark.usefixtures("machine")


def labelled(folder, labels="labels"):
    return "--images", folder / "images", "--labels", folder / labels


def test_the_scores_are_those_of_the_predictors_labels(cli, segmentation_bundle, tmp_path):
    data = write_scenes(tmp_path, 3, size=(75, 100))
    finished = cli("eval", segmentation_bundle, *labelled(data), "--json", "--plot", tmp_path / "plot.png")
    assert finished.status == 0, finished.err
    truth = np.ravel([Image.open(data / f"labels/{index}.png") for index in range(3)])
    single, four, *_ = rows = finished.json["rows"]
    assert [row["backend"] for row in rows] == ["openvino"] * 2 + ["ort-cpu"] * 2
    for row in rows:
        predictor = Predictor.load(segmentation_bundle, row["k"], row["backend"])
        said = np.ravel([predictor(data / f"images/{index}.png").labels for index in range(3)])
        assert row["scores"]["miou"] == pytest.approx(100 * jaccard_score(truth, said, average="macro"), 1e-3)
        assert np.mean(list(row["breakdown"].values())) == pytest.approx(row["scores"]["miou"])
    change = four["change"]["miou"]
    assert change["value"] == pytest.approx(four["scores"]["miou"] - single["scores"]["miou"])
    assert change["low"] < change["value"] < change["high"]
    assert (single["relative_latency"], four["latency_ms"], four["relative_latency"]) == pytest.approx(
        (1, 140, 4)
    )
    assert [skip["what"] for skip in finished.json["skipped"]] == ["tensorrt", "ort-cuda"]
    assert Image.open(tmp_path / "plot.png").format == "PNG"


@pytest.mark.slow
def test_several_bundles_and_sizes_share_a_table_and_a_baseline(
    cli, segmentation_bundle, refined_bundle, descriptor_bundle, tiny_backbone, tiny_head, scenes, tmp_path
):
    options = {"k": 2, "size": "60x90,45x60", "precision": "fp32", "engines": False}
    sized = export(tiny_backbone, head=tiny_head, out=tmp_path / "sized", **options).path
    data = (*labelled(scenes), "--backend", "ort-cpu")
    arguments = ("eval", segmentation_bundle, refined_bundle, sized, *data, "--size", "60x90,45x60")
    arguments += ("--work-dir", tmp_path / "work")
    rows = cli(*arguments, "--json", "--plot", tmp_path / "plot.png").json["rows"]
    assert [(row["bundle"], row["k"], row["size"]) for row in rows] == [
        (str(bundle), k, size)
        for bundle, k, size in [
            (segmentation_bundle, 1, [60, 90]),
            (segmentation_bundle, 4, [60, 90]),
            (refined_bundle, 1, [60, 90]),
            (sized, 2, [60, 90]),
            (sized, 2, [45, 60]),
        ]
    ]
    for row in rows[1:]:
        gain = row["scores"]["miou"] - rows[0]["scores"]["miou"]
        assert row["change"]["miou"]["value"] == pytest.approx(gain) and gain and row["relative_latency"]
    table = cli(*arguments).out
    assert table.count("Boundary@3px") == 1 and "sized 45x60:" in table
    assert max(map(len, table.splitlines())) <= 100

    for others, message in [
        ((descriptor_bundle,), "cannot share a table"),
        ((segmentation_bundle,), "is given twice"),
        ((sized, "--k", "4"), "sized: The bundle has no K=4"),
        ((sized, "--size", "60x90,64x64"), "has no size 64x64"),
    ]:
        assert message in cli("eval", segmentation_bundle, *others, *data).err


@pytest.mark.slow
def test_a_frame_bundle_and_its_shifts_score_as_the_plain_ones_and_its_time_stands_apart(
    segmentation_bundle, frame_bundle, tmp_path, capsys
):
    data = write_scenes(tmp_path, 2, size=(126, 224))
    given = LabelOptions(data / "images", data / "labels")
    subjects = subjects_of([Bundle(segmentation_bundle), Bundle(frame_bundle)], given)
    report = evaluate(subjects, controls=["integer-shifts"], backend="ort-cpu")
    _, *plain, own, shifted = report.rows
    for row, like in zip((own, shifted), plain, strict=True):
        assert row.scores["miou"] == pytest.approx(like.scores["miou"], abs=0.5)  # NV12 halves the chroma
        assert (row.frame, row.pixels, row.latency_ms) == ((126, 224), "nv12", like.latency_ms)
        assert like.relative_latency and row.relative_latency is None
    print_accuracy(report)
    said = " ".join(capsys.readouterr().out.split())
    assert said.count("126x224 frame in nv12 (bt709)") == said.count("timed without scaling") == 1


def test_the_fp16_graph_is_scored_in_its_own_arithmetic_and_not_timed(cli, segmentation_bundle, scenes):
    finished = cli("eval", segmentation_bundle, *labelled(scenes), "--precision", "fp16")
    assert finished.status == 0, finished.err
    for part in ("ort-cpu, fp16", "Boundary@3px", "IoU by class", "Skipped tensorrt"):
        assert part in finished.out
    assert " ms" not in finished.out


@pytest.mark.slow
def test_depth_with_a_baseline_and_controls_made_from_the_source(cli, depth_bundle, scenes):
    finished = cli(
        "eval", depth_bundle, *labelled(scenes, "depth"), "--controls", "--backend", "ort-cpu", "--json"
    )
    assert finished.status == 0, finished.err
    rows = {row["name"]: row for row in finished.json["rows"]}
    (enlarged,) = (name for name, row in rows.items() if row["method"] == "enlarged")
    # The first size that is tried, 101x151, takes only 88 ms.
    assert rows[enlarged]["latency_ms"] == pytest.approx(rows["K=4"]["latency_ms"], rel=0.1)
    controls = ["4 random shifts", "4 integer shifts", enlarged, "K=4 averaging bin logits"]
    assert list(rows) == ["K=1", "K=4", *controls]
    rmse = {name: row["scores"]["rmse"] for name, row in rows.items()}
    assert len(set(rmse.values())) == len(rows)
    for name in controls:
        assert rows[name]["change_from_phases"]["rmse"]["value"] == pytest.approx(rmse[name] - rmse["K=4"])
    predictor = Predictor.load(depth_bundle, backend="ort-cpu")
    data = DepthData(scenes / "images", scenes / "depth")
    errors = [np.sqrt(np.mean((predictor(image).dense[0] - truth) ** 2)) for image, truth in data]
    assert rmse["K=4"] == pytest.approx(np.mean(errors), 1e-5)


@pytest.mark.slow
def test_the_controls_set_refinement_beside_k4_and_a_larger_image(
    cli, segmentation_bundle, refined_bundle, scenes, machine
):
    # As time grows with the area on this machine, the first size that is tried will do.
    machine.ms = lambda graph, _: (graph.k + (graph.refine or 0)) * np.prod(graph.size) ** (4 / 3) / 1000

    def rows(bundle):
        finished = cli("eval", bundle, *labelled(scenes), "--controls", "--backend", "ort-cpu", "--json")
        assert finished.status == 0, finished.err
        return {row["name"]: row for row in finished.json["rows"]}

    refined, plain, enlarged = rows(refined_bundle), rows(segmentation_bundle), "K=1 enlarged to 78x117"
    assert list(refined) == ["K=1", "K=1 refine 1", enlarged, "K=4"]
    assert list(plain)[-2:] == ["K=1 refine 1", enlarged]
    # Each bundle has made from its source what the other holds.
    assert len({row["scores"]["miou"] for row in refined.values()}) == 4
    for name, row in refined.items():
        assert row["scores"] == pytest.approx(plain[name]["scores"], abs=0.01)
    assert (refined["K=4"]["against"], plain["K=1 refine 1"]["against"]) == ("K=1 refine 1", "K=4")
    gain = refined["K=4"]["scores"]["miou"] - refined["K=1 refine 1"]["scores"]["miou"]
    assert refined["K=4"]["change_from_phases"]["miou"]["value"] == pytest.approx(gain)


@pytest.mark.usefixtures("no_known_checkpoints")
def test_descriptors_match_and_a_baseline_that_cannot_be_made_is_skipped(cli, descriptor_bundle, tmp_path):
    for name, shift in [("same", 0), ("wrong", 30)]:
        for number in (1, 2):
            save(tmp_path / f"pairs/{name}/{number}.ppm", tiny.photo(SIZE))
        np.savetxt(tmp_path / f"pairs/{name}/H_1_2", [[1, 0, shift], [0, 1, 0], [0, 0, 1]])
    options = ("--images", tmp_path / "pairs", "--backend", "ort-cpu", "--json")
    report = cli("eval", descriptor_bundle, *options).json
    ((row,), (skip,)) = report["rows"], report["skipped"]
    assert row["breakdown"]["same"] > 90
    assert row["breakdown"]["wrong"] < 5
    assert (row["change"], skip["what"]) == ({}, "K=1 on ort-cpu")
    assert "not found on this machine" in skip["reason"]


def test_relative_depth_is_aligned_before_it_is_scored(scenes):
    data = DepthData(scenes / "images", scenes / "depth")
    truth = data[0].target
    scorer = DepthScorer(data, Depth(unit="relative", inverse=True))
    assert scorer.summary(scorer.measure(40 / truth[None] + 2, truth))["rmse"] < 1e-4


def test_a_stopped_run_resumes_and_changed_labels_are_scored_again(
    segmentation_bundle, tmp_path, machine, monkeypatch
):
    data, said, runs = write_scenes(tmp_path, 4), [], itertools.count(1)

    def run(folder=tmp_path / "work"):
        said.clear()
        given = LabelOptions(data / "images", data / "labels")
        subjects = subjects_of([Bundle(segmentation_bundle)], given, ks=[1])
        return evaluate(subjects, backend="ort-cpu", work_dir=folder, progress=said.append).rows[0]

    def stop_at_the_third_image(*_):
        if next(runs) == 3:
            raise KeyboardInterrupt

    whole, machine.on_run = run(None), stop_at_the_third_image
    monkeypatch.setattr(rows_module, "time", SimpleNamespace(monotonic=itertools.count(step=60).__next__))
    with pytest.raises(KeyboardInterrupt):
        run()
    assert (run().scores, said[0]) == (whole.scores, "K=1 on ort-cpu: 2 of 4 images")
    machine.ms = lambda graph, _: 2 * tokens(graph)
    again = run()
    assert (again.scores, said) == (whole.scores, ["K=1 on ort-cpu: timing"])
    assert again.latency_ms == pytest.approx(2 * whole.latency_ms)
    save(data / "labels/0.png", np.zeros(SIZE, np.uint8))
    assert run().scores != whole.scores


def test_a_key_tells_values_apart_and_refuses_what_it_could_only_print():
    long = np.zeros(5000)  # its middle is left out when it is printed
    other = np.where(np.arange(5000) == 2500, 1.0, long)
    inputs = [long, other, Method(), Method(k=2), {(1, 2): 3}, {(1, 2): 4}, "1", 1]
    assert len({key_of(one) for one in inputs + inputs}) == len(inputs)
    with pytest.raises(TypeError):
        key_of(object())


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--k", "2"), 2, "has no K=2"),
        (("--k", "four"), 2, "takes numbers"),
        (("--k", ""), 2, "takes numbers"),
        (("--k", ","), 2, "takes numbers"),
        (("--k", "1", "--controls"), 2, "K above 1"),
        (("--size", "64x64"), 2, "has no size"),
        (("--depth-scale", "256"), 2, "are for depth"),
        (("--depth-range", "5,1"), 2, "not a depth range"),
        (("--layout", "kitti"), 2, "--layout must be"),
        (("--plot", "plot.txt"), 2, "--plot must be"),
        (("--work-dir", __file__), 2, "is a file"),
        (("--backend", "tensorrt"), 1, "error:"),
    ],
)
def test_wrong_options_are_refused(cli, segmentation_bundle, scenes, options, status, message):
    finished = cli("eval", segmentation_bundle, *labelled(scenes), *options)
    assert (finished.status, finished.out) == (status, "")
    assert message in finished.err
