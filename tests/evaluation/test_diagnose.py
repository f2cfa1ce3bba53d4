import numpy as np
import pytest
from PIL import Image

from phasebake.evaluation.diagnose.diagnosis import diagnose
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.scenes import SIZE, save


def test_the_variance_is_the_one_that_the_graph_gives(depth_bundle):
    image = tiny.photo(SIZE)
    found = diagnose(Bundle(depth_bundle), image)
    result = Predictor.load(depth_bundle, backend="ort-cpu")(image, ["dense", "variance"])
    assert found.variance.max() > 1e-3
    assert relative_l2(found.variance, result.outputs["variance"]) < 1e-3
    assert relative_l2(found.mean, result.dense) < 1e-4


def test_k1_and_k4_are_the_bundles_own(segmentation_bundle):
    image = tiny.photo(SIZE)
    found = diagnose(Bundle(segmentation_bundle), image)
    for k, dense in [(1, found.single), (4, found.mean)]:
        assert relative_l2(dense, Predictor.load(segmentation_bundle, k, "ort-cpu")(image).dense) < 1e-4
    assert {0, 0.25, 0.5} <= set(np.unique(found.disagreement)) <= {0, 0.25, 0.5, 0.75, 1}


def test_a_frame_bundle_is_shown_what_its_graph_sees(frame_bundle):
    image = tiny.photo((51, 70))
    found = diagnose(Bundle(frame_bundle), image)
    assert found.image.shape == (51, 70, 3)
    dense = Predictor.load(frame_bundle, backend="ort-cpu")(image).dense
    assert relative_l2(found.mean, dense) < 0.02


def test_refinement_changes_the_map_only_where_its_tokens_are_shown(refined_bundle):
    image = tiny.photo(SIZE)
    found = diagnose(Bundle(refined_bundle), image)
    assert relative_l2(found.refined.dense, Predictor.load(refined_bundle, 1, "ort-cpu")(image).dense) < 1e-4
    change, weights = np.abs(found.refined.dense - found.single).max(axis=0), found.refined.weights
    at_centres = np.s_[3::7, 3::7]
    assert np.array_equal(change[at_centres] > 1e-4, weights[at_centres] > 0)
    assert found.refined.tokens == 35 and 0.1 < np.isfinite(weights).mean() < 0.35


@pytest.mark.slow
@pytest.mark.parametrize(
    "bundle", ["segmentation_bundle", "depth_bundle", "descriptor_bundle", "refined_bundle"]
)
def test_each_task_is_drawn_for_an_image_of_another_shape(cli, request, bundle, tmp_path):
    image = save(tmp_path / "photo.jpg", tiny.photo((101, 77)))
    finished = cli("diagnose", request.getfixturevalue(bundle), image, "--out", tmp_path / "phases.png")
    assert finished.status == 0, finished.err
    assert "Mean phase variance at K=4" in finished.out
    assert np.std(Image.open(tmp_path / "phases.png").convert("L")) > 20


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--out", "photo.png"), "the image itself"), (("--out", "x.png", "--k", 1), "phases to compare")],
)
def test_wrong_options_leave_the_image(cli, segmentation_bundle, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    before = save(tmp_path / "photo.png", tiny.photo(SIZE)).read_bytes()
    finished = cli("diagnose", segmentation_bundle, "photo.png", *options)
    assert (finished.status, (tmp_path / "photo.png").read_bytes()) == (2, before)
    assert message in finished.err
