"""See and disturb a bundle's runs from outside phasebake, in ONNX Runtime."""

import gc
from pathlib import Path

from onnxruntime import InferenceSession


def after_each_run(monkeypatch, watch):
    """`watch` gets the graph's file, its input, and its outputs by name."""
    run = InferenceSession.run

    def watched(session, names, feed):
        arrays = run(session, names, feed)
        watch(Path(session._model_path), *feed.values(), dict(zip(names, arrays, strict=True)))
        return arrays

    monkeypatch.setattr(InferenceSession, "run", watched)


def count_alive(kind):
    return sum(type(one) is kind for one in gc.get_objects())
