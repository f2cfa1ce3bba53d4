import math
from types import SimpleNamespace

import pytest

from phasebake.evaluation import metrics
from phasebake.evaluation.bench.timing import Timing
from phasebake.training.tuning import trials


@pytest.fixture
def token_clock(monkeypatch):
    """A graph takes a millisecond for each token, so no test depends on the machine's speed."""

    clock = SimpleNamespace(delay_ms=0)

    def timing(graph):
        return Timing([[math.prod(graph.canvas) / 14**2 * (graph.k + (graph.refine or 0)) + clock.delay_ms]])

    monkeypatch.setattr(trials, "time_sessions", lambda ss, *_, **__: [timing(s.graph) for s in ss])
    monkeypatch.setattr(metrics, "BOOTSTRAP_SAMPLES", 50)
    return clock
