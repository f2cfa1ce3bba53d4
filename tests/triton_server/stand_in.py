"""A model for Triton's Python backend. As TensorRT's does, it runs the requests of a batch as one tensor."""

from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        folder = Path(arguments["model_repository"], arguments["model_version"])
        self.session = onnxruntime.InferenceSession(folder / "model.onnx/model.onnx")
        self.names = [output.name for output in self.session.get_outputs()]

    def execute(self, requests):
        images = [triton.get_input_tensor_by_name(request, "image").as_numpy() for request in requests]
        ends = np.cumsum([len(part) for part in images])[:-1]
        outputs = self.session.run(self.names, {"image": np.concatenate(images)})
        return [
            triton.InferenceResponse(list(map(triton.Tensor, self.names, parts)))
            for parts in zip(*(np.split(output, ends) for output in outputs), strict=True)
        ]
