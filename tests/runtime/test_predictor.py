"""The Python interface."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from phasebake.runtime import InputError, PhasebakeError, Predictor
from phasebake.runtime.backends.tensorrt.device_array import DeviceArray, Pool
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.latencies import Latency, store_latency
from tests.support import doubles
from tests.support.model_runs import after_each_run
from tests.support.models import tiny

IMAGE = tiny.photo((60, 90))


def test_an_image_of_the_graph_s_size_is_not_copied_in_or_out(segmenter, monkeypatch):
    calls = []
    after_each_run(monkeypatch, lambda _, *call: calls.append(call))
    image = np.ascontiguousarray(IMAGE)
    for outputs in (["dense", "labels"], ["labels"]):
        result = segmenter(image, outputs)
        given, returned = calls.pop()
        assert np.shares_memory(given, image) and list(returned) == outputs
        assert all(np.shares_memory(getattr(result, name), returned[name]) for name in outputs)


def test_a_later_call_changes_neither_a_result_nor_its_image(segmenter):
    image = IMAGE.copy()
    result = segmenter(image)
    kept = result.dense.copy()
    assert not np.array_equal(segmenter(image[::-1]).dense, kept)
    np.testing.assert_array_equal(result.dense, kept)
    np.testing.assert_array_equal(image, IMAGE)


def test_an_output_that_was_not_asked_for_is_named(segmenter):
    result = segmenter(IMAGE, outputs="labels")
    assert not hasattr(result, "dense")
    with pytest.raises(InputError, match="no dense; it has labels"):
        _ = result.dense
    with pytest.raises(InputError, match="outputs here are dense, labels"):
        segmenter(IMAGE, outputs=["depth"])


def test_a_batch_of_mixed_sizes_keeps_its_order(ramp_bundle):
    predictor = Predictor.load(ramp_bundle, backend="ort-cpu")
    sizes = [(112, 126), (50, 160), (100, 100), (56, 168), (90, 90)]
    images = [np.full((*size, 3), 10 * index, np.uint8) for index, size in enumerate(sizes)]
    assert {predictor.framing(size).graph for size in sizes} == {(112, 126), (56, 168)}
    for result, image in zip(predictor.batch(iter(images)), images, strict=True):
        np.testing.assert_allclose(result.dense, image.transpose(2, 0, 1), atol=1e-3)
    assert predictor.batch([]) == []


def test_a_batch_takes_a_stack_but_not_one_image(segmenter):
    assert len(segmenter.batch(np.stack([IMAGE] * 3))) == 3
    for one in (IMAGE, "photo.jpg"):
        with pytest.raises(InputError, match="takes a list"):
            segmenter.batch(one)


def test_threads_get_their_own_results(ramp_bundle):
    images = [np.full((56, 100 + 10 * level, 3), level, np.uint8) for level in range(12)]
    with Predictor.load(ramp_bundle, backend="ort-cpu") as predictor, ThreadPoolExecutor(4) as pool:
        assert [round(result.dense.mean()) for result in pool.map(predictor, images)] == list(range(12))
    with pytest.raises(PhasebakeError, match="closed"):
        predictor(IMAGE)


def test_a_list_of_device_images_stays_on_the_device(own_bundle, gpu_double):
    doubles.add_engines(Bundle(own_bundle))
    photos, images = [IMAGE, IMAGE[::-1]], [DeviceArray(IMAGE.shape, "uint8", Pool()) for _ in range(2)]
    for image, photo in zip(images, photos, strict=True):
        doubles.array_at(image.address, IMAGE.shape, np.uint8)[...] = photo
    with Predictor.load(own_bundle, backend="tensorrt") as predictor:
        expected = predictor.batch(photos)
        gpu_double.cuda.copies.clear()
        results = predictor.batch(images, ["labels"])
        assert gpu_double.cuda.copies == [("device", "device", n) for n in (IMAGE.nbytes, 60 * 90) * 2]
        with pytest.raises(InputError, match="is not resized"):
            predictor(DeviceArray((61, 90, 3), "uint8", Pool()))
    for result, on_host in zip(results, expected, strict=True):
        labels = doubles.array_at(result.labels.address, result.labels.shape, np.uint8)
        np.testing.assert_array_equal(labels, on_host.labels)
    with pytest.raises(InputError, match="Only the tensorrt backend"):
        Predictor.load(own_bundle, backend="ort-cpu")(images[0])


def test_a_latency_budget_takes_the_largest_k_that_fits(segmentation_bundle):
    def load(**options):
        return Predictor.load(segmentation_bundle, backend="ort-cpu", **options)

    with pytest.raises(InputError, match="phasebake bench"):
        load(max_latency_ms=100)
    for k in (1, 4):
        timed = load(k=k)
        store_latency(timed.bundle, timed.selection.session, Latency(median_ms=9 * k, p95_ms=10 * k))
    assert [load(max_latency_ms=budget).k for budget in (40, 39, 10)] == [4, 1, 1]
    assert load(max_latency_ms=39)(IMAGE).labels.shape == (60, 90)
    with pytest.raises(InputError, match="either K or a latency budget"):
        load(k=4, max_latency_ms=100)


def test_each_label_has_a_name_and_the_colour_that_predict_draws(segmenter, descriptor_bundle):
    assert [name for name, _ in segmenter.classes] == [*"01234"]
    assert segmenter.classes[1].colour == (0xFF, 0x9A, 0x2E)
    assert Predictor.load(descriptor_bundle, backend="ort-cpu").classes == ()
