"""Bundles that take any batch, or planar floats, on each backend."""

import shutil
import sys

import numpy as np
import pytest

from phasebake.runtime import InputError, Predictor
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.backends.ort.on_gpu import profile_settings
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from phasebake.runtime.verify.first_load import check_session, stored_reference
from tests.runtime.test_device_arrays import on_device, on_host
from tests.support import doubles
from tests.support.models import tiny

PHOTOS = tiny.photos((60, 90), 8)


@pytest.fixture(scope="module")
def expected(segmentation_bundle):
    """From the fixed graph of the same model."""
    with Predictor.load(segmentation_bundle, backend="ort-cpu") as predictor:
        return [predictor(photo).dense for photo in PHOTOS]


def worst(results, expected):
    return max(relative_l2(result.dense, own) for result, own in zip(results, expected, strict=False))


@pytest.fixture
def on_engine(gpu_double, tmp_path):
    def load(path, **record):
        bundle = Bundle(shutil.copytree(path, tmp_path / "bundle"))
        doubles.add_engines(bundle, **record)
        return Predictor.load(bundle, backend="tensorrt")

    return load


@pytest.mark.parametrize("backend", ["ort-cpu", "openvino"])
@pytest.mark.parametrize("exported", ["any_batch_bundle", "planar_bundle"])
def test_each_image_gets_the_fixed_graphs_result(request, exported, backend, expected):
    with Predictor.load(request.getfixturevalue(exported), backend=backend) as predictor:
        for count in (1, 3, 8, 1):
            results = predictor.batch(PHOTOS[:count])
            assert len(results) == count and worst(results, expected) < 1e-5


def test_a_part_batch_runs_at_its_own_size_with_one_cuda_graph(
    on_engine, gpu_double, any_batch_bundle, expected
):
    with on_engine(any_batch_bundle) as predictor:
        assert set(gpu_double.batches) == {1, 3, 8}  # the check at first load
        predictor.batch(PHOTOS[:5])
        before = gpu_double.enqueues, gpu_double.cuda.allocations
        gpu_double.batches.clear()
        for count in (5, 1, 8, 3):
            assert worst(predictor.batch(PHOTOS[:count]), expected) < 1e-2
            assert gpu_double.cuda.copies[-1][2] == count * 60 * 90
        assert gpu_double.batches == [5, 1, 8, 3]
        assert (gpu_double.enqueues, gpu_double.cuda.allocations) == before
        assert [size for _, size, _ in gpu_double.cuda.memory.values()].count(doubles.SCRATCH_BYTES) == 1
    assert gpu_double.destroyed == [*["context"] * 4, "engine", "runtime"]
    assert not gpu_double.cuda.memory and not gpu_double.cuda.handles


def test_rtx_compiles_each_batch_size_before_it_is_captured(
    on_engine, gpu_double, any_batch_bundle, expected, monkeypatch
):
    monkeypatch.delitem(sys.modules, "tensorrt")
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", gpu_double)
    made, create = [], doubles.ICudaEngine.create_execution_context

    def watched(engine, config):
        made.append(config.dynamic_shapes_kernel_specialization_strategy)
        return create(engine, config)

    monkeypatch.setattr(doubles.ICudaEngine, "create_execution_context", watched)
    with on_engine(any_batch_bundle, builder="rtx", gpu="sm80+", gpu_name=None) as predictor:
        assert worst(predictor.batch(PHOTOS[:5]), expected) < 1e-2
    assert made == [doubles.Specialization.EAGER] * 4


def test_device_arrays_come_in_the_graphs_own_form(on_engine, planar_bundle, expected):
    planes = np.ascontiguousarray(PHOTOS.transpose(0, 3, 1, 2), np.float32)
    with on_engine(planar_bundle) as predictor:
        assert worst([predictor(PHOTOS[0])], expected) < 1e-5
        one, two = predictor(on_device(planes[0])), predictor(on_device(planes[:2]))
        assert relative_l2(on_host(one.dense), expected[0]) < 1e-5
        assert relative_l2(on_host(two.dense), np.stack(expected[:2])) < 1e-5
        for wrong in (PHOTOS[0], planes[:3]):
            with pytest.raises(InputError, match=r"float32 \(3, 60, 90\), or up to 2"):
                predictor(on_device(wrong))


def test_the_tensorrt_provider_is_given_the_range(any_batch_bundle, segmentation_bundle):
    settings = profile_settings(Bundle(any_batch_bundle).manifest.graphs[0])
    assert settings["trt_profile_min_shapes"] == "image:1x60x90x3"
    assert settings["trt_profile_max_shapes"] == settings["trt_profile_opt_shapes"] == "image:8x60x90x3"
    assert not profile_settings(Bundle(segmentation_bundle).manifest.graphs[0])


@pytest.mark.parametrize("count", [1, 3, 8])
def test_a_fault_at_one_batch_size_fails(any_batch_bundle, count):
    class Faulty(OrtCpuSession):
        def run(self, images, outputs):
            maps = super().run(images, outputs)
            maps["dense"][-1] *= 1.01 if len(images) == count else 1
            return maps

    bundle = Bundle(any_batch_bundle)
    graph = bundle.exact_graph(4, (60, 90))
    assert "relative L2" in check_session(Faulty(bundle, graph), stored_reference(bundle, graph)).failures[0]


def test_an_image_that_affects_another_fails(cli, leaky_bundle):
    checked = cli("validate", leaky_bundle, "--backend", "ort-cpu", "--json")
    assert checked.status == 1
    assert {tuple(check["failures"]) for check in checked.json["checks"]} == {
        ("one image of a batch affects another",)
    }


@pytest.mark.slow
def test_the_other_commands_take_such_a_bundle(cli, planar_bundle, tmp_path):
    assert "float-nchw, in batches of 1 to 2" in cli("inspect", planar_bundle).out
    assert "--input-shapes 'image:[2,3,60,90]'" in cli("references", planar_bundle, "--out", tmp_path).out
    bundle = shutil.copytree(planar_bundle, tmp_path / "bundle")
    timed = cli("bench", bundle, "--rounds", 2, "--no-baseline")
    assert timed.status == 0 and "2 images of 60x90" in timed.out, timed.err
