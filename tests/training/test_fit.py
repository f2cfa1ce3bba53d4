import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from phasebake.data.datasets import SegmentationData
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.vit.layers import Taps
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError
from phasebake.training import fit
from phasebake.training.heads.features import FeatureStore
from phasebake.training.heads.loop import correction_of, sample
from tests.released.frozen import FROZEN
from tests.support.models import tiny
from tests.support.scenes import MILLIMETRES, SIZE, save, write_scenes


@pytest.fixture
def unseen(tmp_path):
    folder = write_scenes(tmp_path / "unseen", 1, seed=9)
    return SegmentationData(folder / "images", folder / "labels")[0]


def test_a_fitted_head_segments_an_unseen_image(cli, tiny_backbone, scenes, unseen, tmp_path):
    (tmp_path / "classes.txt").write_text("red\ngreen\nblue\nabsent\n")
    finished = cli(
        *("fit", "--backbone", tiny_backbone, "--task", "segmentation", "--steps", 40, "--layers", 2),
        *("--images", scenes / "images", "--labels", scenes / "labels", "--size", "120x180"),
        *("--classes", tmp_path / "classes.txt", "--out", tmp_path / "head.safetensors"),
    )
    assert finished.status == 0, finished.err
    assert "step 40 of 40" in finished.err
    assert "will not learn them: 3 (absent)" in finished.err
    model = load_model(tiny_backbone, tmp_path / "head.safetensors")
    assert model.info.class_names == ("red", "green", "blue", "absent")
    logits = model.reference(torch.tensor(unseen.image[None]), Variant(((0, 0),), SIZE, 14))["dense"]
    assert np.mean(logits[0].argmax(dim=0).numpy() == unseen.target) > 0.8

    other = tiny.randomise(tiny.make_backbone("dinov2"), seed=1)
    with pytest.raises(InputError, match="was fitted on"):
        load_model(other, tmp_path / "head.safetensors")


def test_with_refine_the_head_trains_on_what_the_graph_will_give(tiny_backbone, tiny_head, scenes, tmp_path):
    model, data = load_model(tiny_backbone, tiny_head), SegmentationData(scenes / "images", scenes / "labels")
    store = FeatureStore(tmp_path, model.backbone, model.head.taps, torch.device("cpu"), scale=0.8)
    store.add(data, 0, np.random.default_rng(0))
    store.add_zoomed(data, 0, model, 1.5)
    tokens, points, _, (zoomed, *choice) = store[0]
    weight, bias = model.head.folded().weight.float(), model.head.folded().bias.float()
    logits = F.linear(tokens, weight, bias)
    trained_on = sample(logits, points) + sample(
        correction_of(logits, F.linear(zoomed, weight, bias), *choice), points
    )

    variant = Variant(((0, 0),), SIZE, 14, scale=0.8, refine=1.5)
    dense = model.reference(torch.tensor(data[0].image[None]), variant)["dense"][0]
    x, y = ((points + 1) / 2 * torch.tensor(variant.canvas[::-1]) / 0.8).long().T
    # The graph resamples twice, and training once.
    assert (trained_on - dense[:, y, x].T).norm() < 0.03 * trained_on.norm()


def test_each_part_of_the_recipe_changes_the_head(cli, tiny_backbone, scenes, tmp_path):
    def fitted(*options):
        finished = cli(
            *("fit", "--backbone", tiny_backbone, "--task", "segmentation", "--out", tmp_path / "head"),
            *("--images", scenes / "images", "--labels", scenes / "labels", "--steps", 3, *options),
        )
        assert finished.status == 0, finished.err
        return (tmp_path / "head").read_bytes()

    changes = [
        (),
        ("--dropout", 0),
        ("--iou-loss", 0),
        ("--class-balance", 0),
        ("--refine", 1),
        ("--scale", 2),
    ]
    assert len({fitted(*options) for options in changes}) == len(changes)


def test_a_fitted_depth_head_carries_its_range_and_beats_any_constant(depth_bundle, unseen):
    assert Bundle(depth_bundle).manifest.model.depth.range == (0.001, 5.5)
    truth = MILLIMETRES[unseen.target] / 1000
    depth = Predictor.load(depth_bundle, backend="ort-cpu")(unseen.image).dense[0]
    assert np.sqrt(np.mean((depth - truth) ** 2)) < 0.8 * truth.std()


def test_a_seed_fixes_the_file_and_features_are_computed_once(tiny_backbone, scenes, tmp_path, monkeypatch):
    calls, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda *given: calls.append(1) or forward(*given))

    def fitted(seed):
        data = scenes / "images", scenes / "labels"
        return fit(tiny_backbone, "segmentation", *data, tmp_path / "h", steps=3, seed=seed).path.read_bytes()

    assert fitted(0) == fitted(0) != fitted(1)
    assert len(calls) == 3 * 6


def test_training_reads_each_label_where_the_graph_will_put_its_logit(tiny_backbone, tmp_path):
    """The label is the pixel's own number, so any slip between labels and tokens shows."""
    save(tmp_path / "images/a.png", tiny.photo((30, 45)))
    save(tmp_path / "labels/a.png", np.arange(30 * 45, dtype=np.uint16).reshape(30, 45))
    store = FeatureStore(tmp_path, load_backbone(tiny_backbone), Taps((1,)), torch.device("cpu"))
    store.add(SegmentationData(tmp_path / "images", tmp_path / "labels"), 0, np.random.default_rng(0))
    tokens, points, pixels, _ = store[0]
    aligned = F.interpolate(tokens.permute(2, 0, 1)[None], (42, 56), mode="bilinear")[0, :, :30, :45]
    torch.testing.assert_close(sample(tokens, points).T, aligned.flatten(1)[:, pixels], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--task", "normals"), 2, "segmentation or depth"),
        (("--depth-range", "1,5"), 2, "go with --task depth"),
        (("--task", "depth", "--ignore-index", 1), 2, "go with --task segmentation"),
        (("--layers", 3), 2, "from 1 to 2"),
        (("--steps", 0), 2, "--steps"),
        (("--dropout", 1), 2, "--dropout is a share"),
        (("--refine", 5), 2, "at most 4"),
        (("--task", "depth", "--refine", 1), 2, "go with --task segmentation"),
        (("--out", "."), 2, "is a folder"),
        (("--labels", "absent"), 2, "no folder"),
        (("--device", "cuda:99"), 1, "has no cuda:99"),
    ],
)
def test_wrong_options_leave_an_earlier_head(cli, tiny_backbone, scenes, tmp_path, options, status, message):
    earlier = shutil.copy(next(FROZEN.glob("bundles/*/head.safetensors")), tmp_path / "head").read_bytes()
    finished = cli(
        *("fit", "--backbone", tiny_backbone, "--task", "segmentation", "--out", tmp_path / "head"),
        *("--images", scenes / "images", "--labels", scenes / "labels", *options),
    )
    assert (finished.status, (tmp_path / "head").read_bytes()) == (status, earlier)
    assert message in finished.err
