"""One file of weights for all the graphs of a precision."""

import hashlib
from pathlib import Path

import onnx_ir as ir

INLINE_BYTES = 1024
# Page-aligned tensors can be memory-mapped.
ALIGNMENT = 4096


class WeightFile:
    """Stores equal tensors once. Graphs name it without a folder, so they move together."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[bytes, int] = {}
        path.touch()

    def take_weights(self, model: ir.Model) -> None:
        """Move a model's large initializers into the file."""
        with self.path.open("ab") as file:
            for name, value in model.graph.initializers.items():
                tensor = value.const_value
                if tensor is None or tensor.nbytes < INLINE_BYTES:
                    continue
                content = tensor.tobytes()
                digest = hashlib.sha256(content).digest()
                if digest not in self._offsets:
                    file.write(bytes(-file.tell() % ALIGNMENT))
                    self._offsets[digest] = file.tell()
                    file.write(content)
                value.const_value = ir.ExternalTensor(
                    self.path.name,
                    self._offsets[digest],
                    len(content),
                    tensor.dtype,
                    shape=ir.Shape(tensor.shape.numpy()),
                    name=name,
                    base_dir=self.path.parent,
                )
