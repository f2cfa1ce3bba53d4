import numpy as np
import pytest

from phasebake.evaluation.accuracy.advice import Scored, advise
from phasebake.evaluation.accuracy.report import MethodScores
from phasebake.evaluation.accuracy.scoring import DepthScorer

SCORER = DepthScorer.__new__(DepthScorer)


def row(name, rmse, time, *, noise=0, count=20, **fields):
    """`noise` is how far its images' scores lie from their mean, each way in turn."""
    each = rmse + noise * (-1) ** np.arange(count)
    statistics = np.stack([each, each, each, np.ones(count)], axis=1)
    usual = {"method": "phases", "k": 1, "backend": "ort-cpu", "latency_ms": time, "relative_latency": time}
    scores = MethodScores.model_construct(name=name, scores=SCORER.scores(statistics), **usual | fields)
    return Scored(scores, statistics)


def sentence(*rows, name_backend=False):
    SCORER.count = len(rows[0].statistics)
    advice = advise(rows, SCORER, name_backend)
    assert f"ake {advice.name}, " in advice.sentence
    return advice.sentence


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            [row("K=1", 2, 1), row("K=2", 1.5, 2), row("K=4", 1, 4)],
            "Take K=4, at 4.0x the time of K=1, since its RMSE (m) of 1.0000 against 2.0000 is the best.",
        ),
        (
            [row("K=1", 2, 1), row("K=2", 1.2, 2), row("K=4", 1, 4)],
            "Take K=2, at 2.0x the time of K=1, since its RMSE (m) of 1.2000 against 2.0000 has most of",
        ),
        (
            [row("K=1", 2, 1), row("K=4", 1.9, 4, noise=1)],
            "Take K=1, as fast as any row, since its RMSE (m) of 2.0000 is not clearly worse",
        ),
        (
            [row("K=1", 2, 1), row("K=4", 2, 4)],
            "Take K=1, as fast as any row, since its RMSE (m) of 2.0000 is the",
        ),
        ([row("K=1", 2, 1), row("K=4", 1.1, 4), row("larger", 1, 4.2, method="enlarged")], "Take larger, "),
        ([row("K=1", 2, 1), row("K=4", 1.5, 4), row("shifts", 1, 4, method="random-shifts")], "Take K=4, "),
        ([row("K=1", 2, None), row("K=4", 1, None, k=4)], "Take K=4, at 4.0x the passes of K=1"),
        ([row("K=1", 2, 1), row("K=4", 1.9, 4), row("worse, and noisy", 2.1, 2, noise=1)], "Take K=4, "),
        ([row("K=4", 1, 4)], "Take K=4, the only row"),
    ],
)
def test_the_fastest_row_that_is_good_enough_is_taken(rows, expected):
    assert sentence(*rows).startswith(expected)


def test_it_says_what_it_could_not_weigh():
    assert "at least 5 images to be sure" in sentence(row("K=1", 2, 1, count=1), row("K=4", 1, 4, count=1))
    mixed = row("K=1", 2, 1), row("K=4", 1.5, 4), row("camera", 1, 2, frame=(720, 1280))
    assert sentence(*mixed, name_backend=True).startswith(
        "Of the rows whose times cover the same work, on ort-cpu, take K=4"
    )
