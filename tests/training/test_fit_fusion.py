"""`fit-fusion`: its training, cache, held-out scores and refusals."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from phasebake.data.datasets import VOID, DepthData, SegmentationData
from phasebake.exporter.model.fusions.catalogue import TRAINED, apply_fusion
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.errors import InputError
from phasebake.training import fit_fusion
from tests.support.fusion_cases import SIZE, fresh, photos, variant_for
from tests.support.models import tiny
from tests.support.scenes import save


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


def test_the_seed_decides_the_file(fit):
    assert fit("reliability").path.read_bytes() == fit("reliability").path.read_bytes()
    assert not torch.equal(*(load_file(fit(seed=seed).path)["conv.weight"].clone() for seed in (0, 1)))


def test_each_view_is_cached_once_and_a_damaged_file_is_named(fit, tmp_path):
    def written(name="lattice", **options):
        fit(name, cache_dir=tmp_path / "cache", **options)
        return {(path, path.stat().st_mtime_ns) for path in (tmp_path / "cache").glob("*-block*")}

    first = written(k=4)
    assert len(first) == 4 * 4 and written("reliability", k=2) == first
    assert len(written(k=2, size="40x50") - first) == 4 * 2
    for path, _ in first:
        path.write_bytes(b"cut short")
    with pytest.raises(InputError, match="are damaged"):
        written(k=4)


def test_a_full_disk_is_refused_unless_the_activations_are_there(fit, tmp_path, monkeypatch):
    fit(cache_dir=tmp_path / "filled")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert fit(cache_dir=tmp_path / "filled").images == 4
    with pytest.raises(InputError, match="another --cache-dir"):
        fit(cache_dir=tmp_path / "empty")
    assert not any((tmp_path / "empty").iterdir())


@pytest.mark.parametrize(
    ("name", "loss"),
    [("lattice", "boundary_loss"), ("reliability", "boundary_loss"), ("lattice", "iou_loss")],
)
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


@pytest.mark.parametrize(("name", "settings"), [("lattice", {}), ("tuned-spatial", {"tuned_blocks": 1})])
def test_held_out_images_are_scored_as_the_reference_is(
    fit, tiny_backbone, depth_head, labelled, name, settings
):
    fitted = fit(name, "depth", hold_out=0.25, steps=10, **settings)
    assert (fitted.images, fitted.held_out.images) == (3, 1)
    model = load_model(tiny_backbone, depth_head)
    image, metres = DepthData(labelled / "images", labelled / "depth")[1]
    scores = {model: fitted.held_out.uniform, apply_fusion(model, fitted.path, []): fitted.held_out.fused}
    for scored, score in scores.items():
        depths = scored.reference(torch.tensor(image[None]), variant_for(model, 2))["dense"][0, 0].numpy()
        assert score == pytest.approx(np.sqrt(np.mean((depths - metres)[metres > 0] ** 2)), rel=1e-5)


def test_only_images_with_labels_are_held_out(tiny_backbone, tiny_head, labelled, tmp_path):
    shutil.copytree(labelled / "segmentation", tmp_path / "labels")
    for path in sorted((tmp_path / "labels").iterdir())[1:3]:
        save(path, np.full(SIZE, 255, np.uint8))
    given = tiny_backbone, tiny_head, "lattice", labelled / "images", tmp_path / "labels", tmp_path / "out"
    fitted = fit_fusion(*given, k=1, steps=1, hold_out=0.25)
    assert fitted.images == 1 and fitted.held_out.fused > 0
    with pytest.raises(InputError, match="leaves none to train on: 2 of the 4"):
        fit_fusion(*given, hold_out=0.8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fusion", "latice"], ", ".join(TRAINED)),
        (["--fusion", "local-variance"], "nothing to train"),
        (["--k", "8"], "K for lattice must be among 1, 2, 4"),
        (["--fusion", "attention", "--k", "1"], "K for attention"),
        (["--fusion", "gated-residual"], "needs a head for depth"),
        (["--depth-range", "0.001,10"], "are for depth"),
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
        (["--depth-scale", "1000"], "are for depth"),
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
