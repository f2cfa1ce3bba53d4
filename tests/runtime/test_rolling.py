"""One phase a frame."""

from pathlib import Path

import numpy as np
import pytest

from phasebake.runtime import InputError, Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from tests.support import doubles
from tests.support.model_runs import after_each_run
from tests.support.models import tiny
from tests.support.rolling import SCENE, make_rolling_bundle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rolling_bundle(made_once, tiny_backbone, tiny_head):
    return make_rolling_bundle(made_once, tiny_backbone, tiny_head)


@pytest.fixture(scope="module")
def predictor(rolling_bundle):
    return Predictor.load(rolling_bundle, backend="ort-cpu")


@pytest.fixture
def runs(predictor, monkeypatch):
    """The phase and the map of each graph that runs."""
    phases, recorded = {Path(g.path).name: g.rolling_phase for g in predictor.bundle.manifest.graphs}, []

    def record(graph, _images, maps):
        recorded.append((phases[graph.name], maps["dense"][0].copy()))

    after_each_run(monkeypatch, record)
    return recorded


@pytest.mark.parametrize("size", [(84, 168), (100, 131)])
def test_a_still_scene_matches_k_4_from_the_fourth_frame_at_one_phase_each(predictor, runs, size):
    scene, stream = tiny.photo(size), predictor.rolling()
    results = [stream(scene) for _ in range(7)]
    assert [phase for phase, _ in runs] == [0, 1, 2, 3, 0, 1, 2]
    expected = predictor(scene)
    errors = [np.abs(result.dense - expected.dense).max() for result in results]
    assert max(errors[3:]) < 1e-4 < 1e-2 < min(errors[:3])
    assert np.mean(stream(scene, ["labels"]).labels == expected.labels) > 0.999


def test_sensor_noise_is_not_taken_for_motion(predictor, runs):
    random, stream = np.random.default_rng(0), predictor.rolling()
    for _ in range(4):
        result = stream((SCENE + random.normal(0, 4, SCENE.shape)).clip(0, 255).astype(np.uint8))
    np.testing.assert_allclose(result.dense, np.mean([dense for _, dense in runs], axis=0), atol=1e-5)


def test_a_moving_object_leaves_no_trail_while_the_rest_is_averaged(predictor, runs):
    stream = predictor.rolling()
    for left in (0, 16, 32, 48):
        frame = SCENE.copy()
        frame[30:46, left : left + 16] = (0, 255, 255)
        result = stream(frame)
    maps = np.stack([dense for _, dense in runs])
    # An earlier frame counts only well away from where the object was then and is now.
    np.testing.assert_allclose(result.dense[:, 30:46, 48:64], maps[-1][:, 30:46, 48:64], atol=1e-5)
    np.testing.assert_allclose(result.dense[:, 30:46, :2], maps[2:].mean(axis=0)[:, 30:46, :2], atol=1e-5)
    np.testing.assert_allclose(result.dense[..., 100:], maps.mean(axis=0)[..., 100:], atol=1e-5)


@pytest.mark.parametrize("after", [tiny.photo((84, 168), "rocket"), tiny.photo((42, 84))])
def test_a_cut_or_a_new_size_forgets_the_earlier_frames(predictor, after):
    stream = predictor.rolling()
    for _ in range(3):
        stream(SCENE)
    np.testing.assert_array_equal(stream(after).dense, predictor.rolling()(after).dense)


def test_it_rolls_on_the_tensorrt_backend(predictor, rolling_bundle, gpu_double, tmp_path):
    doubles.add_engines(Bundle(rolling_bundle), tmp_path)
    with Predictor.load(rolling_bundle, backend="tensorrt", cache_dir=tmp_path) as on_gpu:
        stream = on_gpu.rolling()
        results = [stream(SCENE) for _ in range(4)]
    assert relative_l2(results[-1].dense, predictor(SCENE).dense) < 1e-4


def test_a_bundle_without_single_phases_cannot_roll(segmenter):
    with pytest.raises(InputError, match="Export with --rolling"):
        segmenter.rolling()
