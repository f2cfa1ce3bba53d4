import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from phasebake.evaluation import metrics
from phasebake.evaluation.accuracy.report import AccuracyReport, MethodScores
from phasebake.evaluation.metrics import Difference
from scripts.benchmarks import (
    accuracy_page,
    fusion_page,
    fusion_runs,
    refinement_page,
    segmentation_page,
    segmentation_runs,
)
from scripts.benchmarks.dense_sift import Sift

ROOT = Path(__file__).parents[2]
CHECKS = [{"relative_l2": 1e-6, "true_arithmetic": False}, {"relative_l2": 1e-3, "true_arithmetic": True}]
ENGINE = {"version": "1", "gpu": "sm89", "kernels": 9, "fused_attention": 2, "attention_blocks": 2}


def report(scores, value, control):
    change = dict.fromkeys(scores, Difference(value=1, low=0.5, high=1.5))
    rows = [
        MethodScores.model_construct(
            name=f"{method} {k}",
            method=method,
            k=k,
            scores=dict.fromkeys(scores, value + k),
            change=change,
            change_from_phases=change,
            breakdown={"0 sky": k},
            latency_ms=k,
            relative_latency=k,
        )
        for method, k in [("phases", 1), ("phases", 4), (control, 4)]
    ]
    return AccuracyReport.model_construct(headline=scores[0], rows=rows)


@pytest.fixture
def page(tmp_path):
    return Path(shutil.copy(ROOT / "docs/accuracy.md", tmp_path))


def blocks(page):
    return dict(re.findall(r"<!-- ([\w-]+) -->(.*?)<!-- /", page.read_text(), re.DOTALL))


def write_reports(page):
    streets, half = (report(["miou", "boundary_3px"], value, "enlarged") for value in (100, 200))
    filled = {
        "phases": accuracy_page.phases_and_controls(streets),
        "fp16": accuracy_page.fp16(half, streets),
        "nyu": accuracy_page.depth(report(["rmse", "abs_rel"], 300, "other-average")),
        "oxford": accuracy_page.matching(
            report(["match_5px"], 400, "enlarged"), Sift(8, {"match_5px": 1}, 2)
        ),
        "flicker": accuracy_page.flicker_table({"A": report(["flicker"], 5, "enlarged")}),
    }
    accuracy_page.replace_blocks(page, filled)


def one_image(wrong_rows):
    """Scores 100 with no wrong row, and 25 with two."""
    truth = np.repeat([0, 0, 1, 1], 4).reshape(4, 4)
    labels = np.where(np.arange(4)[:, None] < wrong_rows, 1, truth)
    return [metrics.segmentation_statistics(labels, truth, 2).tolist()]


def depth_image(error):
    return [metrics.depth_statistics(np.full((2, 2), 2.0 + error), np.full((2, 2), 2.0)).tolist()]


def write_fusions(page):
    results = {
        "a-fit": {"seconds": 61, "peak_bytes": 1e9},
        "a-seed0-export": {"checks": CHECKS, "engines": [ENGINE]},
        "camvid-timing": {run.name: [2 if run.fusion == "uniform" else 3] for run in fusion_runs.RUNS},
        "camvid-uniform-k4-seed0-score": one_image(2),
        "camvid-lattice-k2-seed0-score": one_image(0),
        "camvid-lattice-k2-seed1-score": one_image(2),
    }
    fusion_page.write_section(results, page.parent)


def results_of(runs):
    return {
        **{f"{run.head_name}-fit": 61 for run in runs},
        **{f"{run.name}-score": one_image(0 if run.refine else 2) for run in runs},
        **{f"{run.group}-timing": {one.name: [one.k] for one in runs} for run in runs},
    }


def write_segmentation(page):
    runs = [run for data in segmentation_runs.DATA_SETS for run in segmentation_runs.every_method(data)]
    results = results_of([*runs, *segmentation_runs.ON_BASE, *segmentation_runs.ON_FEW_IMAGES]) | {
        "decoder-cost": {"11": {"here": {"decoder": [6], "linear": [5]}}},
        "decoder-proof": {"checks": CHECKS, "engine": ENGINE},
    }
    segmentation_page.write_section(results, page.parent)


def write_refinement(page):
    results = results_of(segmentation_runs.REFINED_ON_OTHERS) | {
        "refinement-proof": {"checks": CHECKS, "engine": ENGINE},
        "nyu": {"K=1": depth_image(0.5), "K=2": depth_image(0.25)},
        "oxford": {"K=1": [[10, 20, 30, 1]], "K=2": [[10, 27, 30, 1]]},
    }
    refinement_page.write_section(results, page.parent)


@pytest.mark.parametrize(
    ("write", "shown"),
    [
        (
            write_reports,
            {
                "phases": "| enlarged 4 | +1.00",
                "fp16": "+100.000 at",
                "nyu": "| 304.00",
                "oxford": "| 404.00",
                "flicker": "| K=4 | 9.00% | 4.00x |",
            },
        ),
        (write_fusions, {"fusion": "| `lattice` | 2 | 2 | +37.50 | 1.50x |"}),
        (
            write_segmentation,
            {
                "camvid": "| decoder | K=1 refine 1 | 100.00 | +75.00 | 100.00 | +75.00 | 0.25x |",
                "people": "| last block | K=4 | 25.00 | - |",
                "base": "| decoder | K=2 | 25.00 | - | 25.00 | - | 0.50x |",
                "few-images": "| People | 16 | 25.00 | 25.00 | 25.00 |",
                "decoder-cost": "| 11 | here | 6 ms | 1.20x | - |",
                "decoder-fit": "61 s on CamVid",
                "decoder-proof": "At K=2",
            },
        ),
        (
            write_refinement,
            {
                "refinement-models": "| DINOv2-B | K=4 | 25.00 | - |",
                "refinement-proof": "1.0e-06 in FP32 and\n1.0e-03 in emulated FP16",
                "refinement-tasks": "| K=2 | -0.2500 | +7.00 |",
            },
        ),
    ],
)
def test_each_script_fills_its_own_blocks(write, shown, page):
    before = blocks(page)
    write(page)
    after = blocks(page)
    assert {name for name in before if after[name] != before[name]} == set(shown)
    for name, text in shown.items():
        assert text in after[name]


def test_only_the_named_blocks_change(tmp_path):
    path, rest = tmp_path / "page.md", "prose\n<!-- fusion -->\n| kept |\n<!-- /fusion -->\n"
    path.write_text(f"<!-- nyu -->\nold\n<!-- /nyu -->\n{rest}")
    accuracy_page.replace_blocks(path, {"nyu": r"new \1"})
    assert path.read_text() == f"<!-- nyu -->\nnew \\1\n<!-- /nyu -->\n{rest}"
    with pytest.raises(SystemExit, match="no block marked"):
        accuracy_page.replace_blocks(path, {"camvid": ""})


@pytest.mark.parametrize(
    ("score", "low", "high", "verdict"),
    [
        ("miou", 1, 2, "gain"),
        ("miou", -2, -1, "**loss**"),
        ("miou", -1, 2, "unclear"),
        ("rmse", 1, 2, "**loss**"),
        ("rmse", -2, -1, "gain"),
    ],
)
def test_a_loss_is_called_a_loss(score, low, high, verdict):
    change = Difference(value=(low + high) / 2, low=low, high=high)
    assert accuracy_page.judged({score: change}, score).endswith(f"] {verdict}")
