from dataclasses import replace

import numpy as np
import pytest
import torch

from phasebake.data.datasets import SegmentationData
from phasebake.evaluation.accuracy.scoring import SegmentationScorer
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP32
from phasebake.training import fit
from phasebake.training.cache import ActivationCache
from phasebake.training.examples import TrainingSet
from phasebake.training.heads.decoder_learner import DecoderLearner
from phasebake.training.held_out import held_out_statistics
from phasebake.training.recipes import TrainingRecipe
from tests.support.models import tiny
from tests.support.models.decoder_heads import with_decoder
from tests.support.scenes import SIZE, save, write_scenes


@pytest.mark.parametrize(("size", "corner"), [(SIZE, (20, 30)), ((300, 400), (150, 200))])
@torch.no_grad()
def test_a_crop_trains_on_what_the_finished_head_gives(size, corner, tiny_backbone, tiny_head, tmp_path):
    """Only a small square is labelled, so the crop must find it, and its own edges are far from there."""
    labels, (top, left) = np.full(size, 255, np.uint8), corner
    labels[top : top + 9, left : left + 9] = np.arange(9) % 2
    save(tmp_path / "images/0.png", tiny.photo(size))
    save(tmp_path / "labels/0.png", labels)
    model, data = (
        load_model(tiny_backbone, tiny_head),
        SegmentationData(tmp_path / "images", tmp_path / "labels"),
    )
    learner, variant = DecoderLearner(model, seed=0), Variant(((7, 3),), size, 14)
    images = TrainingSet(
        learner, data, ActivationCache(tmp_path / "cache", model.backbone, torch.device("cpu"))
    )
    images.add([0], lambda _: variant, print)
    step = [images[0]], TrainingRecipe(1, 1, 200, 0), np.random.default_rng(0)
    tiny.randomise(learner.network).train()
    learner.predict_step(*step)  # moves the BatchNorms' statistics
    learner.network.eval()
    ((pixels, prediction),) = learner.predict_step(*step)
    whole = HeadedBackbone(model.backbone, learner.head()).reference(
        torch.tensor(data[0].image[None]), variant
    )
    x, y = pixels.T
    assert (labels[y, x] != 255).all()
    assert (prediction.values - whole["dense"][0][:, y, x].T).norm() < 1e-3 * prediction.values.norm()


@pytest.mark.slow
def test_the_default_head_finds_edges_that_its_linear_stage_cannot(cli, tiny_backbone, scenes, tmp_path):
    finished = cli(
        *("fit", "--backbone", tiny_backbone, "--task", "segmentation", "--steps", 40),
        *("--images", scenes / "images", "--labels", scenes / "labels", "--out", tmp_path / "head"),
    )
    assert "a decoder head for 3 classes, from 6 images" in finished.out, finished.err
    assert "mIoU on 2 held-out images" in finished.out and "with a linear head" in finished.out
    folder, model = write_scenes(tmp_path / "unseen", 1, seed=9), load_model(tiny_backbone, tmp_path / "head")
    image, truth = SegmentationData(folder / "images", folder / "labels")[0]

    def wrong(head):
        dense = HeadedBackbone(model.backbone, head).reference(
            torch.tensor(image[None]), Variant(UNSHIFTED, SIZE, 14)
        )
        return np.mean(dense["dense"][0].argmax(dim=0).numpy() != truth)

    assert wrong(model.head) < 0.5 * wrong(model.head.on_tokens)


@pytest.mark.slow
def test_a_decoder_that_does_worse_on_held_out_images_is_left_out(tiny_backbone, tmp_path, caplog):
    """Only a decoder can learn the thin stripes, and the held-out image's labels leave them out."""
    columns = np.tile(np.arange(SIZE[1]), (SIZE[0], 1))
    half, stripes = columns >= 42, columns % 14 < 4
    for index in range(3):
        save(tmp_path / f"images/{index}.png", 255 * (half | stripes).astype(np.uint8))
        save(tmp_path / f"labels/{index}.png", (half | stripes & (index != 1)).astype(np.uint8))
    fitted = fit(
        tiny_backbone, "segmentation", tmp_path / "images", tmp_path / "labels", tmp_path / "h", steps=20
    )
    assert fitted.held_out.decoder <= fitted.held_out.linear and fitted.images == 3
    assert fitted.kind == "linear" and not load_model(tiny_backbone, fitted.path).head.decodes
    assert "did no better on the held-out images" in caplog.text


@pytest.mark.slow
def test_very_many_classes_are_scored_by_their_labels_alone(tiny_backbone, tmp_path):
    folder = write_scenes(tmp_path, 1, size=(360, 380))
    model, data = with_decoder(tiny_backbone, 1000), SegmentationData(folder / "images", folder / "labels")
    variant, scorer = Variant(UNSHIFTED, (360, 380), 14), SegmentationScorer(data, 1000)
    cache = ActivationCache(tmp_path / "cache", model.backbone, torch.device("cpu"))
    model.head.layers.out.bias[9:12] += 100  # so that it predicts the classes that are labelled
    (labels,) = model.bake(replace(variant, outputs=("labels",)), Plan(FP32))(
        torch.tensor(data[0].image[None])
    )
    expected = scorer.score(scorer.measure(labels[0].numpy(), data[0].target)[None])
    found = scorer.score(held_out_statistics(model, variant, scorer, [0], cache, print))
    assert found == pytest.approx(expected, abs=0.05) and found > 1


def test_one_image_gives_a_linear_head_and_says_why(tiny_backbone, tmp_path, caplog):
    folder = write_scenes(tmp_path, 1)
    fitted = fit(tiny_backbone, "segmentation", folder / "images", folder / "labels", folder / "h", steps=1)
    assert (fitted.kind, fitted.held_out) == ("linear", None) and "a second labelled image" in caplog.text
