"""Frames and results that stay on the GPU, against the doubles."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from phasebake.evaluation.bench.frames import Camera
from phasebake.runtime import InputError, Predictor
from phasebake.runtime.backends.tensorrt.device_array import DeviceArray, Pool
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.bundle import Bundle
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


def viewed(array, index):
    """Part of a device array, uncopied."""
    view = on_host(array)[index].__array_interface__
    return SimpleNamespace(owner=array, __cuda_array_interface__=view | {"version": 3})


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


def test_rows_may_have_gaps_between_them_and_nothing_else_may(predictor):
    wide = on_device(np.pad(IMAGE, ((2, 0), (5, 33), (0, 0))))
    result = predictor(viewed(wide, np.s_[2:, 5:95]))
    np.testing.assert_array_equal(on_host(result.dense), predictor(IMAGE).dense)
    for index in (np.s_[:1:-1, :90], np.s_[:60, :90, ::-1], np.s_[:60, 90:0:-1]):
        with pytest.raises(InputError, match="evenly spaced"):
            predictor(viewed(wide, index))


def test_a_decoders_frames_stay_on_the_device(frame_bundle, gpu_double, tmp_path):
    doubles.add_engines(Bundle(root := shutil.copytree(frame_bundle, tmp_path / "bundle")))
    frames = Camera((126, 224), PixelForm("nv12", "bt709")).frames([IMAGE, IMAGE[::-1]])
    pitched = on_device(np.pad(frames, ((0, 0), (0, 0), (0, 32))))
    with Predictor.load(root, backend="tensorrt") as predictor:
        expected = np.stack([predictor(frame, pixels="nv12").labels for frame in frames])
        gpu_double.cuda.copies.clear()
        for given, labels in (
            (on_device(frames[1]), expected[1]),
            (viewed(pitched, np.s_[1, :, :224]), expected[1]),
            (viewed(pitched, np.s_[..., :224]), expected),
        ):
            result = predictor(given, pixels="nv12")
            np.testing.assert_array_equal(on_host(result.labels), labels)
        assert {copy[:2] for copy in gpu_double.cuda.copies} == {("device", "device")}
        for given, form, message in (
            (on_device(frames[0]), {}, "given as rgb"),
            (on_device(frames[0]), {"pixels": "nv12", "yuv": "bt601"}, "given as nv12 .bt601"),
            (pitched, {"pixels": "nv12"}, r"must be uint8 \(189, 224\)"),
            (viewed(pitched, np.s_[::-1, :, :224]), {"pixels": "nv12"}, "evenly spaced"),
        ):
            with pytest.raises(InputError, match=message):
                predictor(given, **form)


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
