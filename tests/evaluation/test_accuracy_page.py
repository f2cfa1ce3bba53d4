from pathlib import Path

import pytest

from phasebake.evaluation.accuracy.report import AccuracyReport, Difference, MethodScores
from scripts.benchmarks import accuracy_page

ROOT = Path(__file__).parents[2]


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
            relative_latency=k,
        )
        for method, k in [("phases", 1), ("phases", 4), (control, 4)]
    ]
    return AccuracyReport.model_construct(headline=scores[0], rows=rows)


def test_every_block_of_the_page_is_filled_from_its_report(tmp_path):
    path, segmentation = tmp_path / "page.md", ["miou", "boundary_3px", "boundary_5px"]
    before = (ROOT / "docs/accuracy.md").read_text()
    path.write_text(before)
    reports = {
        "camvid": report(segmentation, 100, "enlarged"),
        "camvid-fp16": report(segmentation, 200, "enlarged"),
        "nyu": report(["rmse"], 300, "other-average"),
        "oxford": report(["match_5px"], 400, "enlarged"),
    }
    accuracy_page.write_page(path, reports)
    after = path.read_text()
    shown = {"camvid": 104, "boundaries": 104, "controls": 104, "fp16": 204, "nyu": 304, "oxford": 404}
    for name, value in shown.items():
        assert f"| {value}.00" in after.split(f"<!-- {name} -->")[1].split("<!--")[0]
    assert after.split("<!-- fusion -->")[1] == before.split("<!-- fusion -->")[1]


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
