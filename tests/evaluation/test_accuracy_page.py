import runpy
from pathlib import Path

import pytest

from phasebake.evaluation.accuracy_report import Difference

page = runpy.run_path(str(Path(__file__).parents[2] / "scripts/accuracy_page.py"))


def test_only_the_named_blocks_change(tmp_path):
    path, rest = tmp_path / "page.md", "prose\n<!-- fusion -->\n| kept |\n<!-- /fusion -->\n"
    path.write_text(f"<!-- nyu -->\nold\n<!-- /nyu -->\n{rest}")
    page["replace_blocks"](path, {"nyu": r"new \1"})
    assert path.read_text() == f"<!-- nyu -->\nnew \\1\n<!-- /nyu -->\n{rest}"
    with pytest.raises(SystemExit, match="no block marked"):
        page["replace_blocks"](path, {"camvid": ""})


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
    assert page["judged"]({score: change}, score).endswith(f"] {verdict}")
