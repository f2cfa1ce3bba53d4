"""`fit-fusion`: its loop, cache, losses and refusals."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from phasebake.data.datasets import VOID, DepthData, Example, SegmentationData
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.catalogue import TRAINED, apply_fusion
from phasebake.exporter.model.fusions.trained import Prediction
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.errors import InputError
from phasebake.training import fit_fusion
from phasebake.training.fusions import examples, losses
from phasebake.training.segmentation import IouLoss
from tests.support.fusion_cases import fresh, photos, variant_for
from tests.support.models import tiny


@pytest.fixture
def fit(tiny_backbone, heads, labelled, tmp_path):
    def run(name="lattice", task="segmentation", **options):
        options = {"k": 2, "steps": 3, "device": "cpu"} | options
        out = tmp_path / "fusion.safetensors"
        return fit_fusion(
            tiny_backbone, heads[task], name, labelled / "images", labelled / task, out, **options
        )

    return run


@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("lattice", "segmentation", {}),
        ("lattice", "depth", {"train_head": True}),
        ("attention", "depth", {}),
        ("reliability", "segmentation", {}),
        ("tuned-spatial", "segmentation", {"tuned_blocks": 1}),
        ("gated-residual", "depth", {}),
    ],
)
def test_training_moves_every_weight(fit, tiny_backbone, heads, name, task, settings):
    trained = load_file(fit(name, task, **settings).path)
    start = fresh(load_model(tiny_backbone, heads[task]), name, 2, **settings)
    moving = [*dict(start.learned.named_parameters()), *start.tuned()]
    assert [key for key in moving if torch.equal(trained[key], start.stored()[key])] in ([], ["last.bias"])


@pytest.mark.parametrize(("name", "task"), [("lattice", "segmentation"), ("gated-residual", "depth")])
def test_a_longer_run_fits_better(fit, name, task):
    assert fit(name, task, steps=40).loss < 0.9 * fit(name, task, steps=1).loss


@pytest.mark.parametrize(
    ("task", "train_head", "trained"),
    [("segmentation", None, True), ("segmentation", False, False), ("depth", None, False)],
)
def test_lattice_trains_a_segmentation_head_unless_it_is_frozen(fit, task, train_head, trained):
    assert ("head.weight" in load_file(fit("lattice", task, train_head=train_head).path)) == trained


def test_seed_decides_the_file_and_memory_does_not(fit, monkeypatch):
    first = fit("reliability").path.read_bytes()
    monkeypatch.setattr(examples, "MEMORY_BYTES", 0)
    assert fit("reliability").path.read_bytes() == first
    assert not torch.equal(*(load_file(fit(seed=seed).path)["conv.weight"].clone() for seed in (0, 1)))


def test_backbone_runs_once_for_each_view(fit, tmp_path, monkeypatch):
    passes, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda *arguments: passes.append(1) or forward(*arguments))
    fit(k=4, cache_dir=tmp_path / "cache")
    assert len(passes) == 4 * 4
    fit("reliability", k=2, cache_dir=tmp_path / "cache")
    assert len(passes) == 4 * 4
    fit(k=2, size="40x50", cache_dir=tmp_path / "cache")
    assert len(passes) == 4 * 4 + 4 * 2


def test_a_full_disk_is_refused_unless_the_activations_are_there(fit, tmp_path, monkeypatch):
    fit(cache_dir=tmp_path / "filled")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert fit(cache_dir=tmp_path / "filled").images == 4
    with pytest.raises(InputError, match="another --cache-dir"):
        fit(cache_dir=tmp_path / "empty")
    assert not any((tmp_path / "empty").iterdir())


@pytest.mark.parametrize("name", ["lattice", "reliability"])
@pytest.mark.parametrize("loss", ["boundary_loss", "iou_loss"])
def test_each_loss_changes_what_is_learned(fit, name, loss):
    plain, changed = (
        {k: t.clone() for k, t in load_file(fit(name, **{loss: w}).path).items()} for w in (0, 10)
    )
    assert any(not torch.equal(plain[key], changed[key]) for key in plain)


def test_a_dropped_feature_does_not_train_its_column_of_the_head(fit, tiny_backbone, tiny_head):
    start = load_model(tiny_backbone, tiny_head).head.weight

    def untrained_columns(dropout):
        moved = load_file(fit(steps=1, dropout=dropout).path)["head.weight"] - start
        return int((moved.abs().amax(dim=0) < 1e-3).sum())  # weight decay alone moves less

    assert untrained_columns(0) == 0 < tiny.WIDTH // 2 < untrained_columns(0.9) < tiny.WIDTH


def test_iou_loss_is_the_soft_iou_of_recent_images():
    classes = torch.tensor([0, 1]).repeat_interleave(5000)
    right = 20.0 * torch.nn.functional.one_hot(classes)
    assert IouLoss()(right, classes) == pytest.approx(0, abs=2e-3)
    assert IouLoss()(right[:1].expand_as(right), classes) == pytest.approx(0.75, abs=2e-3)
    loss, unsure = IouLoss(), torch.zeros_like(right, requires_grad=True)
    loss(right, classes)
    later = loss(unsure, classes)
    assert 0.01 < later < 0.1, "alone, this image would give 2/3"
    later.backward()
    assert torch.equal(unsure.grad.argmin(dim=1), classes)


@pytest.mark.parametrize("option", ["boundary_loss", "iou_loss", "class_balance", "dropout"])
def test_depth_refuses_the_options_of_segmentation(fit, option):
    with pytest.raises(InputError, match="segmentation head"):
        fit("lattice", "depth", train_head=True, **{option: 0.5})


def test_class_balance_raises_the_rarest_class(fit, tiny_backbone, tiny_head, labelled):
    data = SegmentationData(labelled / "images", labelled / "segmentation")
    rarest = np.bincount(np.concatenate([t[t != VOID] for _, t in map(data.__getitem__, range(4))])).argmin()
    model = load_model(tiny_backbone, tiny_head)

    def probability(balance):
        fusion = apply_fusion(model, fit(class_balance=balance, steps=30).path, [])
        return fusion.reference(photos(), variant_for(model, 2))["dense"].softmax(dim=1)[:, rarest].mean()

    assert probability(1) > probability(0)


def test_boundary_loss_prefers_the_confident_phase():
    by_phase, logits = torch.eye(2)[:, None], torch.tensor([[[5.0, 0]], [[0.1, 0]]])

    def loss(fused, in_band=True):
        return losses.boundary_loss(Prediction(fused, fused, by_phase, logits), torch.tensor([in_band]))

    assert loss(by_phase[0]) == 0 < loss(by_phase.mean(dim=0)) < loss(by_phase[1])
    assert loss(by_phase[1], in_band=False) == 0


def test_band_lies_between_classes_and_not_along_void():
    classes = torch.tensor([0] * 8 + [1] * 8 + [VOID] * 4).expand(3, -1)
    pixels = torch.stack([torch.arange(16), torch.ones(16, dtype=torch.long)], dim=1)
    assert losses.near_boundary(pixels, classes).nonzero().flatten().tolist() == [5, 6, 7, 8, 9, 10]


def test_depth_loss_skips_unknown_depths_and_sees_gradients():
    metres = torch.tensor([2.0, 2, 2, 0])
    assert losses.depth_loss(torch.tensor([2.0, 2, 2, 9]), metres) < 1e-3
    level, stepped = (losses.depth_loss(torch.tensor([4.0, 2, far, 9]), metres) for far in (4.0, 1.0))
    assert stepped - level == pytest.approx(losses.GRADIENT_WEIGHT * np.log(4), rel=1e-4)


def test_padding_has_no_labels():
    image, target = examples.resized_example(
        Example(np.zeros((20, 20, 3), np.uint8), np.ones((20, 20), np.int32)),
        Variant(((0, 0),), (40, 60), 14),
    )
    assert image.shape == (40, 60, 3)
    assert (target[:, :40] == 1).all() and (target[:, 40:] == VOID).all()


def test_held_out_images_are_scored_as_the_reference_is(fit, tiny_backbone, depth_head, labelled):
    fitted = fit("lattice", "depth", hold_out=0.25, steps=20)
    assert (fitted.images, fitted.held_out.images) == (3, 1)
    model = load_model(tiny_backbone, depth_head)
    image, metres = DepthData(labelled / "images", labelled / "depth")[2]
    scores = {model: fitted.held_out.uniform, apply_fusion(model, fitted.path, []): fitted.held_out.fused}
    for scored, score in scores.items():
        depths = scored.reference(torch.tensor(image[None]), variant_for(model, 2))["dense"][0, 0].numpy()
        errors = (depths - metres)[4::3, 1::3]  # the rows above are void
        assert score == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fusion", "latice"], ", ".join(TRAINED)),
        (["--fusion", "local-variance"], "nothing to train"),
        (["--k", "8"], "K for lattice must be among 1, 2, 4"),
        (["--fusion", "attention", "--k", "1"], "K for attention"),
        (["--fusion", "gated-residual"], "needs a head for depth"),
        (["--kernel", "4"], "must be odd"),
        (["--kernel", "99"], "from 1 to 15"),
        (["--fusion", "attention", "--train-head"], "--train-head does not apply"),
        (["--fusion", "attention", "--freeze-head"], "--freeze-head does not apply"),
        (["--fusion", "tuned-spatial"], "--tuned-blocks must be under 2"),
        (["--boundary-loss", "1", "--k", "1"], "K above 1"),
        (["--boundary-loss", "nan"], "weight of 0 or more"),
        (["--class-balance", "2"], "from 0 to 1"),
        (["--iou-loss", "-1"], "weight of 0 or more"),
        (["--dropout", "1"], "from 0 to under 1"),
        (["--dropout", "nan"], "from 0 to under 1"),
        (["--dropout", "0.3", "--freeze-head"], "a segmentation head that it trains"),
        (["--dropout", "0.3", "--fusion", "attention"], "--dropout needs lattice"),
        (["--learning-rate", "0"], "above 0"),
        (["--hold-out", "20"], "share of the images"),
        (["--hold-out", "0.95"], "leaves none"),
        (["--size", "8x8"], "too small"),
        (["--depth-scale", "1000"], "goes with a depth head"),
        (["--cache-dir", "HEAD"], "must be a folder"),
        (["--out", "HEAD"], "would overwrite the head"),
    ],
)
def test_refusals(cli, tiny_backbone, tiny_head, labelled, tmp_path, arguments, message):
    finished = cli(
        *("fit-fusion", "--backbone", tiny_backbone, "--head", tiny_head, "--fusion", "lattice"),
        *("--images", labelled / "images", "--labels", labelled / "segmentation", "--out", tmp_path / "out"),
        *(tiny_head if argument == "HEAD" else argument for argument in arguments),
    )
    assert finished.status == 2 and message in finished.err
    assert not any(tmp_path.iterdir())
