"""A backend that test_extending.py copies into phasebake: ONNX's own evaluator, in NumPy."""

import onnx
from onnx.reference import ReferenceEvaluator

from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.session import Session


class EvaluatorSession(Session):
    backend = "made-up"
    where = identity = f"ONNX {onnx.__version__}"

    def __init__(self, bundle, graph, placement):
        self.graph, self._evaluator = graph, ReferenceEvaluator(onnx.load(bundle.graph_file(graph)))

    def run(self, images, outputs):
        return dict(zip(outputs, self._evaluator.run(list(outputs), {"image": images}), strict=True))

    def close(self):
        self._evaluator = None


BACKENDS = (Backend("made-up", "cpu", "portable", load=EvaluatorSession),)
