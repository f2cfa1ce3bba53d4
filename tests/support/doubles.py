"""Test doubles for the CUDA runtime and TensorRT.

"Device" memory is host memory, and a stream is a queue that runs only when it is synchronised or waited
for, so a missing wait gives stale data. A "plan" names an ONNX graph, which the context runs from its bound
addresses.
"""

import ctypes
import enum
import itertools
import json
import math
import threading
import time
import weakref
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime

from phasebake.runtime.base.files import file_sha256
from phasebake.runtime.bundle.engine_store import EngineRecord, this_platform

Status = enum.IntEnum(
    "cudaError_t",
    {
        "cudaSuccess": 0,
        "cudaErrorMemoryAllocation": 2,
        "cudaErrorInsufficientDriver": 35,
        "cudaErrorUnknown": 999,
    },
)
OK = Status.cudaSuccess


def array_at(address, shape, dtype):
    count = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_byte * count).from_address(address), dtype).reshape(shape)


class Cuda:
    """Stands in for `cuda.bindings.runtime`."""

    cudaError_t = Status
    cudaStreamNonBlocking = 1
    cudaMemcpyKind = SimpleNamespace(cudaMemcpyDefault=4)
    cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)

    def __init__(self):
        self.gpu = SimpleNamespace(name=b"Double GPU\0\0", major=8, minor=9, integrated=0)
        self.default_stream = []
        self.driver = 13000
        self.memory = {}  # address: (buffer, size, "device" or "pinned")
        self.handles = {}  # streams and graphs are lists of work; an event is [its time]
        self.capturing = {}
        self.copies = []  # (from, to, bytes)
        self.allocations = self.frees = self.launches = 0
        self.allocation_limit = math.inf
        self._ids = itertools.count(100)
        self._marks = {}  # event: (its queue, the work that marks it there)
        self._current = threading.local()

    def fail(self, name, status=Status.cudaErrorUnknown):
        """Make a function fail from now on. A capture ends even so, as a real one does."""

        def failing(*_):
            if name == "cudaStreamEndCapture":
                self.capturing.clear()
            return status, None

        setattr(self, name, failing)

    def submit(self, stream, work):
        assert stream in self.handles, "work must go to a stream of its own"
        self.capturing.get(stream, self.handles[stream]).append(work)

    def kind_of(self, address, count):
        for start, (_, size, kind) in list(self.memory.items()):
            if start <= address and address + count <= start + size:
                return kind
        raise AssertionError("not inside device or pinned memory")

    def _allocate(self, size, kind):
        assert not self.capturing, "no allocation during capture"
        if self.allocations >= self.allocation_limit:
            return Status.cudaErrorMemoryAllocation, None
        self.allocations += 1
        buffer = np.full(size + 256, 0xFF, np.uint8)
        address = -(-buffer.ctypes.data // 256) * 256
        self.memory[address] = (buffer, size, kind)
        return OK, address

    def _create(self, content):
        handle = next(self._ids)
        self.handles[handle] = content
        return OK, handle

    def _destroy(self, handle):
        del self.handles[handle]
        return (OK,)

    def cudaGetLastError(self):
        return (OK,)

    def cudaGetDeviceCount(self):
        return OK, 2

    def cudaGetDeviceProperties(self, device):
        return OK, self.gpu

    def cudaDriverGetVersion(self):
        return OK, self.driver

    def cudaGetDevice(self):
        return OK, getattr(self._current, "device", 0)

    def cudaSetDevice(self, device):
        self._current.device = device
        return (OK,)

    def cudaMemGetInfo(self):
        return OK, 10**10 - sum(size for _, size, kind in self.memory.values() if kind == "device"), 10**10

    def cudaMalloc(self, size):
        return self._allocate(size, "device")

    def cudaMallocHost(self, size):
        return self._allocate(size, "pinned")

    def cudaFree(self, devPtr):
        self.frees += 1
        assert self.memory.pop(devPtr)[2] == "device"
        return (OK,)

    def cudaFreeHost(self, ptr):
        assert self.memory.pop(ptr)[2] == "pinned"
        return (OK,)

    def cudaPointerGetAttributes(self, ptr):
        inside = any(start <= ptr < start + size for start, (_, size, _) in list(self.memory.items()))
        return OK, SimpleNamespace(device=0 if inside else -2)

    def cudaStreamCreateWithFlags(self, flags):
        return self._create([])

    def cudaStreamDestroy(self, stream):
        assert not self.handles[stream], "the stream still has work"
        return self._destroy(stream)

    def cudaStreamSynchronize(self, stream):
        assert stream not in self.capturing
        while self.handles[stream]:
            self.handles[stream].pop(0)()
        return (OK,)

    def cudaStreamWaitEvent(self, stream, event, flags):
        queue, mark = self._marks[event]

        def wait():
            while mark in queue:
                queue.pop(0)()

        self.submit(stream, wait)
        return (OK,)

    def cudaEventCreate(self):
        return self._create([])

    def cudaEventDestroy(self, event):
        return self._destroy(event)

    def cudaEventRecord(self, event, stream):
        times, queue = self.handles[event], self.default_stream if stream == 1 else self.handles[stream]
        times.clear()
        self._marks[event] = queue, lambda: times.append(time.perf_counter())
        queue.append(self._marks[event][1])
        return (OK,)

    def cudaEventElapsedTime(self, start, end):
        return OK, (self.handles[end][0] - self.handles[start][0]) * 1e3

    def cudaMemsetAsync(self, devPtr, value, count, stream):
        assert self.kind_of(devPtr, count) == "device"
        self.submit(stream, lambda: ctypes.memset(devPtr, value, count))
        return (OK,)

    def cudaMemcpyAsync(self, dst, src, count, kind, stream):
        self.copies.append((self.kind_of(src, count), self.kind_of(dst, count), count))
        self.submit(stream, lambda: ctypes.memmove(dst, src, count))
        return (OK,)

    def cudaMemcpy2DAsync(self, dst, dpitch, src, spitch, width, height, kind, stream):
        assert width <= min(dpitch, spitch)
        kinds = (
            self.kind_of(at, pitch * (height - 1) + width) for at, pitch in ((src, spitch), (dst, dpitch))
        )
        self.copies.append((*kinds, width * height))
        rows = [(dst + row * dpitch, src + row * spitch, width) for row in range(height)]
        self.submit(stream, lambda: [ctypes.memmove(*row) for row in rows])
        return (OK,)

    def cudaMemcpy(self, dst, src, count, kind):
        ctypes.memmove(dst, src, count)
        return (OK,)

    def cudaStreamBeginCapture(self, stream, mode):
        self.capturing[stream] = []
        return (OK,)

    def cudaStreamEndCapture(self, stream):
        return self._create(self.capturing.pop(stream))

    def cudaGraphInstantiate(self, graph, flags):
        return self._create(list(self.handles[graph]))

    def cudaGraphLaunch(self, graphExec, stream):
        self.launches += 1
        for work in self.handles[graphExec]:
            self.submit(stream, work)
        return (OK,)

    def cudaGraphDestroy(self, graph):
        return self._destroy(graph)

    def cudaGraphExecDestroy(self, graphExec):
        return self._destroy(graphExec)


DataType = enum.Enum(
    "DataType", {"UINT8": "tensor(uint8)", "INT32": "tensor(int32)", "FLOAT": "tensor(float)"}
)
_NUMPY_TYPES = {DataType.UINT8: np.uint8, DataType.INT32: np.int32, DataType.FLOAT: np.float32}


class ILogger:
    INTERNAL_ERROR, ERROR, WARNING = range(3)


class IRuntimeCache:
    _content = b""

    def serialize(self):
        return self._content

    def deserialize(self, blob):
        self._content = blob
        return True


Allocation = enum.Enum("ExecutionContextAllocationStrategy", ["STATIC", "USER_MANAGED"])
Specialization = enum.Enum("DynamicShapesKernelSpecializationStrategy", ["LAZY", "EAGER"])
SCRATCH_BYTES = 1000


class IRuntimeConfig:
    dynamic_shapes_kernel_specialization_strategy = Specialization.LAZY
    _allocation = Allocation.STATIC

    def set_execution_context_allocation_strategy(self, strategy):
        self._allocation = strategy

    def create_runtime_cache(self):
        return IRuntimeCache()

    def set_runtime_cache(self, cache=None):
        self._cache = cache
        return True


class IExecutionContext:
    def __init__(self, engine, allocation):
        self._trt, self._session, self._tensors = engine._trt, engine._session, dict(engine._tensors)
        self._addresses = {}
        self._has_scratch = allocation == Allocation.STATIC
        self._warm = False
        weakref.finalize(self, self._trt.destroyed.append, "context")

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in self._tensors and memory % 256 == 0 and "address" not in self._trt.failing

    def set_input_shape(self, name, shape):
        assert not self._warm, "a CUDA graph may hold this context's shapes"
        assert self._tensors[name][0] == (-1, *shape[1:])
        self._tensors = {n: ((shape[0], *own[1:]), kind) for n, (own, kind) in self._tensors.items()}
        return True

    def set_device_memory(self, memory, size):
        self._has_scratch = size >= SCRATCH_BYTES and self._trt.cuda.kind_of(memory, size) == "device"

    def execute_async_v3(self, stream_handle):
        trt, session, tensors = self._trt, self._session, self._tensors
        if not self._has_scratch or any(-1 in shape for shape, _ in tensors.values()):
            return False
        step = "captured enqueue" if stream_handle in trt.cuda.capturing else "enqueue"
        if set(self._addresses) != set(tensors) or step in trt.failing:
            return False
        assert self._warm or stream_handle not in trt.cuda.capturing, "enqueue once before capturing"
        self._warm = True
        trt.enqueues += 1
        addresses, alive = dict(self._addresses), weakref.ref(self)

        def work():
            assert alive(), "the context was destroyed before its work ran"
            arrays = {
                name: array_at(addresses[name], shape, _NUMPY_TYPES[kind])
                for name, (shape, kind) in tensors.items()
            }
            assert all(trt.cuda.kind_of(addresses[name], a.nbytes) == "device" for name, a in arrays.items())
            image, *names = arrays
            trt.batches.append(len(arrays[image]))
            for name, output in zip(names, session.run(names, {image: arrays[image]}), strict=True):
                arrays[name][...] = trt.distort(output)
            time.sleep(trt.seconds_per_run)

        trt.cuda.submit(stream_handle, work)
        return True


class ICudaEngine:
    device_memory_size_v2 = SCRATCH_BYTES

    def __init__(self, trt, graph_path):
        self._trt = trt
        self._session = onnxruntime.InferenceSession(graph_path)
        specs = (*self._session.get_inputs(), *self._session.get_outputs())
        self._tensors = {
            spec.name: (tuple(n if isinstance(n, int) else -1 for n in spec.shape), DataType(spec.type))
            for spec in specs
        }
        weakref.finalize(self, trt.destroyed.append, "engine")

    @property
    def num_io_tensors(self):
        return len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_shape(self, name):
        return self._tensors[name][0]

    def get_tensor_dtype(self, name):
        return self._tensors[name][1]

    def create_runtime_config(self):
        return IRuntimeConfig()

    def create_execution_context(self, runtime_config=None):
        is_config = isinstance(runtime_config, IRuntimeConfig)  # or else the other overload's strategy
        cache = runtime_config._cache if is_config else IRuntimeCache()
        allocation = runtime_config._allocation if is_config else runtime_config or Allocation.STATIC
        if not cache._content:
            cache._content, self._trt.compiles = b"kernels", self._trt.compiles + 1
        return None if "context" in self._trt.failing else IExecutionContext(self, allocation)


class Runtime:
    engine_host_code_allowed = False

    def __init__(self, trt, logger):
        self._trt, self._logger = trt, logger
        weakref.finalize(self, trt.destroyed.append, "runtime")

    def deserialize_cuda_engine(self, serialized_engine):
        plan = json.loads(serialized_engine)
        for warning in self._trt.warnings:
            self._logger.log(ILogger.WARNING, warning)
        if (plan["host_code"] and not self.engine_host_code_allowed) or "engine" in self._trt.failing:
            return None
        return ICudaEngine(self._trt, plan["graph"])


class TensorRt:
    """Stands in for the `tensorrt` module, or for `tensorrt_rtx`."""

    __name__ = "tensorrt"
    __spec__ = ModuleSpec("tensorrt", None)
    ILogger = ILogger
    DataType = DataType
    ExecutionContextAllocationStrategy = Allocation
    DynamicShapesKernelSpecializationStrategy = Specialization
    ComputeCapability = enum.Enum("ComputeCapability", ["SM75", "SM80", "SM86", "SM89", "SM120"])

    def __init__(self, cuda):
        self.cuda = cuda
        self.__version__ = "10.3.0"
        self.destroyed, self.batches = [], []
        self.enqueues = self.compiles = 0
        self.failing = set()  # among runtime, engine, context, address, enqueue and captured enqueue
        self.warnings = []
        self.seconds_per_run = 0.0
        self.distort = lambda output: output

    def Runtime(self, logger):
        if "runtime" in self.failing:
            raise TypeError("pybind11::init(): factory function returned nullptr")
        return Runtime(self, logger)


def add_engines(bundle, folder=None, **changes):
    """A plan for the double, with a real record, for each of a bundle's portable graphs."""
    folder = Path(folder or bundle.root / "engines")
    folder.mkdir(exist_ok=True)
    plans = []
    for graph in (graph for graph in bundle.manifest.graphs if graph.target == "portable"):
        plan = folder / f"{Path(graph.path).stem}.plan"
        host_code = changes.get("version_compatible", False)
        plan.write_text(json.dumps({"graph": str(bundle.root / graph.path), "host_code": host_code}))
        fields = graph.model_dump(include={"k", "size", "precision", "attention_blocks"}) | {
            "graph": graph.path,
            "graph_digest": bundle.graph_digest(graph),
            "builder": "tensorrt",
            "version": "10.3.0",
            "platform": this_platform(),
            "gpu": "sm89",
            "gpu_name": "Double GPU",
            "version_compatible": False,
            "sha256": file_sha256(plan),
            "fused_attention": None,
            "kernels": None,
        }
        plan.with_suffix(".json").write_text(EngineRecord(**fields | changes).model_dump_json())
        plans.append(plan)
    return plans
