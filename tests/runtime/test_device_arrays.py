"""Frames and results that stay on the GPU, against the doubles."""

import numpy as np
import pytest

from phasebake.runtime import InputError, Predictor
from phasebake.runtime.backends.tensorrt.device_array import DeviceArray, Pool
from tests.support import doubles
from tests.support.models import tiny

IMAGE = tiny.photo((60, 90))


def on_host(array):
    interface = array.__cuda_array_interface__
    return doubles.array_at(interface["data"][0], interface["shape"], interface["typestr"])


def on_device(image):
    array = DeviceArray(image.shape, image.dtype.name, Pool())
    on_host(array)[...] = image
    return array


class NamesItsStream:
    """As CuPy's arrays do."""

    def __init__(self, cuda, array, stream):
        self.cuda, self.stream = cuda, stream
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": stream}


class OrdersThroughDlpack(NamesItsStream):
    """As torch's tensors do."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        del self.__cuda_array_interface__["stream"]

    def __dlpack__(self, *, stream):
        event = self.cuda.cudaEventCreate()[1]
        self.cuda.cudaEventRecord(event, self.stream)
        self.cuda.cudaStreamWaitEvent(stream, event, 0)


@pytest.fixture
def predictor(engine_bundle):
    with Predictor.load(engine_bundle.root, backend="tensorrt") as loaded:
        yield loaded


def test_they_go_in_and_out_without_touching_the_host(predictor, gpu_double):
    expected = predictor(IMAGE).dense
    gpu_double.cuda.copies.clear()
    result = predictor(on_device(IMAGE))
    assert {copy[:2] for copy in gpu_double.cuda.copies} == {("device", "device")}
    predictor(on_device(np.zeros_like(IMAGE)))
    with pytest.raises(InputError, match="must be uint8"):
        predictor(on_device(np.zeros((3, 60, 90), np.float32)))
    predictor.close()
    np.testing.assert_array_equal(on_host(result.dense), expected)


@pytest.mark.parametrize("kind", [None, NamesItsStream, OrdersThroughDlpack])
def test_a_frame_that_is_still_being_written_is_waited_for(predictor, gpu_double, kind):
    cuda, frame = gpu_double.cuda, on_device(np.zeros_like(IMAGE))
    side = cuda.cudaStreamCreateWithFlags(1)[1]
    (cuda.handles[side] if kind else cuda.default_stream).append(lambda: np.copyto(on_host(frame), IMAGE))
    result = predictor(kind(cuda, frame, side) if kind else frame)
    np.testing.assert_array_equal(on_host(result.dense), predictor(IMAGE).dense)


def test_a_dropped_result_is_used_again_once_it_has_been_read(predictor, gpu_double):
    cuda, frames, read = gpu_double.cuda, [on_device(IMAGE), on_device(IMAGE[::-1])], []
    result = predictor(frames[0])
    view, expected = on_host(result.dense), on_host(result.dense).copy()
    cuda.default_stream.append(lambda: read.append(view.copy()))
    del result
    before = cuda.allocations, cuda.frees
    for _ in range(5):
        predictor(frames[1])
    assert (cuda.allocations, cuda.frees) == before
    np.testing.assert_array_equal(read[0], expected)
    predictor.close()
    assert set(cuda.memory) == {frame.address for frame in frames}
