import shutil

import numpy as np
import pytest
import torch

from phasebake.data.datasets import SegmentationData
from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.errors import InputError
from phasebake.training import fit
from phasebake.training.cache import ActivationCache
from phasebake.training.examples import TrainingSet
from phasebake.training.heads.linear import LinearLearner, untrained_head
from phasebake.training.heads.options import HeadOptions
from phasebake.training.recipes import TrainingRecipe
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
        *("--kind", "linear"),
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


@pytest.mark.parametrize(("scale", "refine", "gate"), [(1, None, 1e-5), (0.8, 1.5, 0.03)])
def test_a_head_trains_on_what_the_graph_will_give(
    tiny_backbone, tiny_head, scenes, tmp_path, scale, refine, gate
):
    model, data = load_model(tiny_backbone, tiny_head), SegmentationData(scenes / "images", scenes / "labels")
    variant = Variant(UNSHIFTED, SIZE, 14, scale=scale, refine=refine)
    learner = LinearLearner(model, 1, model if refine else None)
    images = TrainingSet(learner, data, ActivationCache(tmp_path, model.backbone, torch.device("cpu")))
    images.add([0], lambda _: variant, print)
    pixels, prediction = learner.predict(images[0], TrainingRecipe(1, 1, 2000, 0), np.random.default_rng(0))
    dense = model.reference(torch.tensor(data[0].image[None]), variant)["dense"]
    # At another scale the graph resamples twice, and training once.
    on_view = torch.nn.functional.interpolate(dense, variant.view_size, mode="bilinear")[0]
    (x, y), trained_on = pixels[-2000:].T, prediction.values[-2000:]
    assert (trained_on - on_view[:, y, x].T).norm() < gate * trained_on.norm()


def test_each_part_of_the_recipe_changes_the_head(cli, tiny_backbone, scenes, tmp_path):
    def fitted(*options):
        finished = cli(
            *("fit", "--backbone", tiny_backbone, "--task", "segmentation", "--out", tmp_path / "head"),
            *("--images", scenes / "images", "--labels", scenes / "labels", "--steps", 3, *options),
            *("--kind", "linear"),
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


def test_a_fitted_depth_head_carries_its_range_and_beats_any_constant(
    tiny_backbone, scenes, unseen, tmp_path
):
    fitted = fit(tiny_backbone, "depth", scenes / "images", scenes / "depth", tmp_path / "head", steps=40)
    model, truth = load_model(tiny_backbone, fitted.path), MILLIMETRES[unseen.target] / 1000
    assert model.info.depth.range == (0.001, 5.5)
    depth = model.reference(torch.tensor(unseen.image[None]), Variant(UNSHIFTED, SIZE, 14))["dense"]
    assert np.sqrt(np.mean((depth[0, 0].numpy() - truth) ** 2)) < 0.8 * truth.std()


def test_a_seed_fixes_the_file(tiny_backbone, scenes, tmp_path):
    def fitted(seed):
        data = scenes / "images", scenes / "labels"
        return fit(tiny_backbone, "segmentation", *data, tmp_path / "h", steps=3, seed=seed).path.read_bytes()

    assert fitted(0) == fitted(0) != fitted(1)


def test_images_of_any_size_and_shape_train_together(tiny_backbone, tmp_path):
    for index, size in enumerate([(60, 90), (90, 30), (5, 200), (4, 4)]):
        save(tmp_path / f"images/{index}.png", tiny.photo(size))
        save(tmp_path / f"labels/{index}.png", np.full(size, index % 2, np.uint8))
    data = tmp_path / "images", tmp_path / "labels"
    assert fit(tiny_backbone, "segmentation", *data, tmp_path / "head", steps=1).images == 4


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--task", "normals"), 2, "segmentation or depth"),
        (("--depth-range", "1,5"), 2, "are for depth"),
        (("--task", "depth", "--ignore-index", 1), 2, "are for segmentation"),
        (("--layers", 3), 2, "from 1 to 2"),
        (("--kind", "deep"), 2, "--kind must be"),
        (("--kind", "decoder", "--refine", 1), 2, "which train a linear head"),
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


@pytest.mark.parametrize(
    ("depth", "layers", "read"), [(12, None, (2, 5, 8, 11)), (2, None, (0, 1)), (6, 2, (4, 5))]
)
def test_a_head_reads_the_end_of_each_quarter_or_the_last_blocks(depth, layers, read, scenes):
    backbone = load_backbone(tiny.make_backbone("dinov2", num_hidden_layers=depth))
    data = SegmentationData(scenes / "images", scenes / "labels")
    assert untrained_head(backbone, data, HeadOptions(layers=layers)).taps.layers == read
