"""A made-up machine, so that no test depends on the speed of the real one."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial
from types import SimpleNamespace

import pytest

from phasebake.evaluation.bench import timing
from phasebake.runtime.backends.registry import BACKENDS


def tokens(graph):
    return math.prod(graph.canvas) // 14**2 * (graph.k + (graph.refine or 0))


class Machine:
    """Graphs run for real, but the clock moves by `ms(graph, placement)`. `on_load` may fail."""

    def __init__(self):
        self.seconds = Fraction(0)
        self.ms = lambda graph, placement: tokens(graph)
        self.on_load = self.on_run = lambda graph, placement: None

    def load(self, real_load, bundle, graph, placement):
        self.on_load(graph, placement)
        session = real_load(bundle, graph, placement)
        real_run = session.run

        def run(images, outputs):
            self.on_run(graph, placement)
            self.seconds += Fraction(self.ms(graph, placement)) / 1000
            return real_run(images, outputs)

        session.run = run
        return session


@pytest.fixture
def machine(monkeypatch, no_gpu):
    made_up = Machine()
    for name, backend in BACKENDS.items():
        monkeypatch.setitem(BACKENDS, name, replace(backend, load=partial(made_up.load, backend.load)))
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: made_up.seconds))
    return made_up
