"""Run an exported graph in two halves, so that graphs with the same first half compute it once an image."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.numpy_helper import to_array
from onnx.utils import Extractor
from safetensors.numpy import load_file, save

from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.files import digest_of, write_atomic
from phasebake.runtime.verify.agreement import relative_l2
from phasebake.runtime.verify.first_load import stored_reference

# Of the first block of DINOv2-S that any fusion changes.
CUT_BEFORE = ".blocks.10.attention.norm.weight"


class HalvedSession(Session):
    """The first half's output is kept in `folder`, named by that half's operators, weights and input."""

    backend = where = identity = "ort-cpu"

    def __init__(self, bundle: Bundle, graph: Graph, folder: Path) -> None:
        self.graph, self._folder = graph, folder
        model = onnx.load(bundle.graph_file(graph))
        self._cuts = [  # one for each view
            node.input[0]
            for node in model.graph.node
            if any(name.endswith(CUT_BEFORE) for name in node.input)
        ]
        self._digest, extractor = _digest_of_tensors(model.graph, self._cuts), Extractor(model)
        self._first = _open(extractor.extract_model([graph.input.name], self._cuts))
        self._second = _open(extractor.extract_model(self._cuts, list(graph.output_names)))
        photo = stored_reference(bundle, graph)[0][:1]
        with closing(OrtCpuSession(bundle, graph)) as whole:
            error = relative_l2(*(session.run(photo, ["dense"])["dense"] for session in (self, whole)))
        if not error < 1e-6:
            raise SystemExit(f"The halves of {bundle.graph_file(graph)} are {error:.1e} from the whole.")

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        path = self._folder / f"{digest_of(self._digest, _sha256(images))[:32]}.safetensors"
        if not path.is_file():
            streams = self._first.run(None, {self.graph.input.name: images})
            write_atomic(path, save({"stream": np.concatenate(streams)}))
        streams = np.split(load_file(path)["stream"], len(self._cuts))
        arrays = self._second.run(list(outputs), dict(zip(self._cuts, streams, strict=True)))
        return dict(zip(outputs, arrays, strict=True))

    def close(self) -> None:
        del self._first, self._second


def _open(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _digest_of_tensors(graph: onnx.GraphProto, names: Sequence[str]) -> str:
    """Of all that computes them, whatever the tensors are called."""
    digests = {tensor.name: _sha256(to_array(tensor)) for tensor in graph.initializer}
    digests |= {"": "absent", graph.input[0].name: "input"}
    for node in graph.node:
        parts = [node.domain, node.op_type, *node.attribute, *(digests[source] for source in node.input)]
        digests |= {output: digest_of(index, *parts) for index, output in enumerate(node.output)}
    return "".join(digests[name] for name in names)


def _sha256(array: np.ndarray) -> str:
    return digest_of(array.dtype, array.shape, hashlib.sha256(array.tobytes()).hexdigest())
