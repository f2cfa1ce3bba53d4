"""An execution context for each batch size, since a CUDA graph keeps to its context's shapes."""

from typing import Any

from ...bundle.manifest import Graph
from ...errors import BackendUnavailable, PhasebakeError
from .cuda_runner import CudaRunner
from .kernel_cache import KernelCache


def could_not(action: str) -> BackendUnavailable:
    return BackendUnavailable(
        f"TensorRT could not {action}; its message is above. If `phasebake doctor` finds nothing wrong "
        "and the GPU has memory free, run `phasebake build --force` here."
    )


class Contexts:
    """They take turns, so they share the runner's buffers and one block of scratch memory."""

    def __init__(
        self, trt: Any, engine: Any, kernels: KernelCache | None, graph: Graph, runner: CudaRunner
    ) -> None:
        self._by_count: dict[int, Any] = {}  # first, so that they are released before their engine
        self._kernels, self._engine, self._graph, self._addresses = kernels, engine, graph, runner.addresses
        self._arguments: list[Any] = [kernels.config] if kernels else []
        self._scratch: tuple[int, int] | None = None
        if not graph.variable_batch:
            return
        if length := engine.device_memory_size_v2:
            self._scratch = runner.allocate(length), length
        shared = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if kernels:
            kernels.config.set_execution_context_allocation_strategy(shared)
            # RTX otherwise starts a new shape on slower kernels, and the CUDA graph would keep those.
            eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            kernels.config.dynamic_shapes_kernel_specialization_strategy = eager
        else:
            self._arguments = [shared]

    def enqueue(self, stream: int, count: int) -> None:
        if is_new := count not in self._by_count:
            self._by_count[count] = self._create(count)
        if not self._by_count[count].execute_async_v3(stream):
            raise PhasebakeError(f"TensorRT could not run {self._graph.label}; its message is above.")
        if is_new and self._kernels:
            self._kernels.store()

    def _create(self, count: int) -> Any:
        graph, context = self._graph, self._engine.create_execution_context(*self._arguments)
        if context is None:
            raise could_not(f"make a context for {graph.label}")
        shape = graph.input.shape_for(count)
        if graph.variable_batch and not context.set_input_shape(graph.input.name, shape):
            raise PhasebakeError(f"TensorRT refused a batch of {count} for {graph.label}.")
        if self._scratch:
            context.set_device_memory(*self._scratch)
        for name, address in self._addresses.items():
            if not context.set_tensor_address(name, address):
                raise PhasebakeError(f"TensorRT refused the buffer for {name}.")
        return context
