"""Run the tensorrt backend's buffer, stream and CUDA graph code on a real GPU, around PyTorch's kernels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from phasebake.evaluation.bench.eager import EagerModels
from phasebake.runtime.backends.session import Session
from phasebake.runtime.backends.tensorrt.cuda_runner import CudaRunner
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph, TensorSpec
from phasebake.runtime.bundle.precisions import FP16
from phasebake.runtime.machine.cuda import cuda_call
from phasebake.runtime.verify.first_load import check_session, stored_reference


class GraphedTorchSession(Session):
    """The baked FP16 model in the engine's place."""

    backend = where = identity = "cuda-graph"

    def __init__(self, bundle: Bundle, graph: Graph, eager: EagerModels) -> None:
        self.graph = graph
        self._baked = eager.bake(graph, eager.plans[FP16])
        self.runner = CudaRunner(0, graph)
        self._image, *self._outputs = map(self._as_tensor, (graph.input, *graph.outputs))
        torch.cuda.synchronize()
        # The captured kernels keep using their scratch memory, so PyTorch must not lend it to other work.
        self._pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(self._pool):
            self.runner.capture(self._enqueue)

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        results = self.runner.run(images, outputs)
        self.device_ms = self.runner.device_ms
        return results

    def run_on_device(self, images: Any, outputs: Sequence[str]) -> dict[str, Any]:
        return self.runner.run_on_device(images, outputs)

    def close(self) -> None:
        self.runner.close()

    def _as_tensor(self, spec: TensorSpec) -> torch.Tensor:
        data = (self.runner.addresses[spec.name], False)
        interface = {"shape": spec.shape, "typestr": np.dtype(spec.dtype).str, "data": data, "version": 3}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")

    @torch.no_grad()
    def _enqueue(self, stream: int, count: int) -> None:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            for bound, result in zip(self._outputs, self._baked(self._image[:count]), strict=True):
                bound[:count].copy_(result)


def check_buffers(bundle: Bundle) -> dict[str, Any]:
    graph = bundle.find_graph(4, bundle.sizes[0], "fp16", "portable")
    session, reference = (
        GraphedTorchSession(bundle, graph, EagerModels(bundle, 0)),
        stored_reference(bundle, graph),
    )
    images = [image[None] for image in reference[0]]

    def dense(turn: int) -> np.ndarray:
        return session.run(images[turn % len(images)], ["dense"])["dense"]

    found = {"agrees with the reference": check_session(session, reference).passed}
    found["the work is replayed as a graph"] = session.runner.replays
    expected = [dense(turn) for turn in range(len(images))]
    found["replays read the new image"] = not np.array_equal(expected[0], expected[1])
    free = cuda_call("cudaMemGetInfo")
    with ThreadPoolExecutor(4) as pool:
        same = pool.map(lambda turn: np.array_equal(dense(turn), expected[turn % len(images)]), range(40))
        found["threads get their own results"] = all(same)
    found["frames allocate nothing"] = cuda_call("cudaMemGetInfo") >= free

    on_device = session.runner.run_on_device(torch.from_numpy(images[1]).cuda(), ["dense"])["dense"]
    wrapped = torch.as_tensor(on_device, device="cuda")
    found["device arrays go in and out uncopied"] = (
        wrapped.data_ptr() == on_device.address and np.array_equal(wrapped.cpu().numpy(), expected[1])
    )
    source, frame = torch.from_numpy(images[0]).cuda(), torch.from_numpy(images[1]).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # cycles: the frame is still being made when the run is asked for
        late = session.runner.run_on_device(frame.copy_(source), ["dense"])["dense"]
    found["a frame from a side stream is waited for"] = np.array_equal(
        torch.as_tensor(late, device="cuda").cpu().numpy(), expected[0]
    )
    free = cuda_call("cudaMemGetInfo")
    session.close()
    found["closing frees the buffers"] = cuda_call("cudaMemGetInfo") - free >= expected[0].nbytes
    failed = [name for name, holds in found.items() if not holds]
    return {"passed": not failed, "summary": f"not true: {'; '.join(failed)}" if failed else "", **found}
