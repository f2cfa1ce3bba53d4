"""Each fusion's reference, baked form and training form are one function."""

import pytest
import torch

from phasebake.exporter.model.fusions.catalogue import TRAINED
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.precision.arithmetic import TrueArithmetic
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP16, FP32
from phasebake.runtime.verify.agreement import relative_l2
from phasebake.training.cache import ActivationCache
from tests.support.fusion_cases import EVERY_TASK, SIZE, disturbed, fresh, photos, variant_for
from tests.support.models import tiny


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def error(actual, expected):
    assert actual.shape == expected.shape
    return relative_l2(actual.numpy(), expected.numpy())


def baked_error(fusion, variant, images):
    (dense,) = fusion.bake(variant, Plan(FP32))(images)
    return error(dense, fusion.reference(images, variant)["dense"])


@pytest.mark.parametrize(("name", "task"), EVERY_TASK)
@pytest.mark.parametrize(("k", "changes"), [(4, {"phase_chunk": 3}), (2, {"stride": 3, "scale": 1.3})])
def test_baked_matches_reference(tiny_backbone, heads, name, task, k, changes):
    model = load_model(tiny_backbone, heads[task])
    fusion, images = disturbed(model, name, k), photos("chelsea", "rocket")
    variant = variant_for(model, k, batch=2, **changes)
    assert baked_error(fusion, variant, images) < 1e-5
    uniform = model.reference(images, variant)["dense"]
    assert error(fusion.reference(images, variant)["dense"], uniform) > 1e-3


@pytest.mark.parametrize("name", ["lattice", "tuned-spatial", "local-variance", "embedding-average"])
@pytest.mark.parametrize("kind", ["dinov3", "timm-dinov3", "timm-dinov2-registers"])
def test_other_backbones(tmp_path, tiny_head, name, kind):
    model = load_model(tiny.save_backbone(tiny.make_backbone(kind), tmp_path), tiny_head)
    assert baked_error(disturbed(model, name, 4), variant_for(model, 4), photos()) < 1e-5


@pytest.mark.parametrize(("name", "task"), [case for case in EVERY_TASK if case[1] == "depth"])
def test_head_that_averages_logits(tiny_backbone, depth_head, name, task):
    model = load_model(tiny_backbone, depth_head, depth_average="logits")
    assert baked_error(disturbed(model, name, 2), variant_for(model, 2), photos()) < 1e-5


@pytest.mark.parametrize(("k", "settings"), [(1, {}), (2, {"kernel": 1}), (4, {"train_head": False})])
def test_lattice_settings(tiny_backbone, tiny_head, k, settings):
    model = load_model(tiny_backbone, tiny_head)
    assert baked_error(disturbed(model, "lattice", k, **settings), variant_for(model, k), photos()) < 1e-5


@pytest.mark.parametrize("name", ["lattice", "attention", "local-variance", "embedding-average"])
def test_labels_alone(tiny_backbone, tiny_head, name):
    model = load_model(tiny_backbone, tiny_head)
    fusion, variant = disturbed(model, name, 2), variant_for(model, 2, outputs=("labels",))
    (labels,) = fusion.bake(variant, Plan(FP32))(photos())
    assert (labels == fusion.reference(photos(), variant)["dense"].argmax(dim=1)).float().mean() > 0.999


@pytest.mark.parametrize(
    ("name", "task", "k"),
    [
        *(("lattice", task, k) for task in ("segmentation", "depth") for k in (1, 2, 4)),
        ("gated-residual", "depth", 4),
        ("local-variance", "segmentation", 1),
        ("embedding-average", "segmentation", 1),
    ],
)
def test_starts_as_the_uniform_mean(tiny_backbone, heads, name, task, k):
    model = load_model(tiny_backbone, heads[task])
    variant = variant_for(model, k)
    (dense,) = fresh(model, name, k).bake(variant, Plan(FP32))(photos())
    assert error(dense, model.reference(photos(), variant)["dense"]) < 1e-5


@pytest.mark.parametrize("patch", [14, 16])
def test_lattice_puts_each_sample_where_it_lies(tiny_head, patch):
    """Fed each patch's own centre, an identity filter must give each pixel's."""
    model = load_model(tiny.make_backbone("dinov2", patch_size=patch, image_size=5 * patch), tiny_head)
    learned, variant = fresh(model, "lattice", 4, kernel=1).learned, variant_for(model, 4)
    learned.conv.weight[:, :, 0, 0] = torch.eye(5)
    ys, xs = torch.meshgrid(*(torch.arange(patch / 2, side, patch) for side in variant.canvas), indexing="ij")
    maps = [torch.stack([xs - dx, ys - dy, xs, xs, xs])[None] for dx, dy in variant.phases]
    pixels = torch.cartesian_prod(torch.arange(SIZE[1]), torch.arange(SIZE[0]))
    torch.testing.assert_close(learned(maps, variant, pixels)[0, :2].T, pixels + 0.5)


@pytest.mark.parametrize(
    ("name", "task", "kind"),
    [
        *((name, task, "dinov2") for name, task in EVERY_TASK if name in TRAINED),
        ("tuned-spatial", "segmentation", "dinov3"),
        ("tuned-spatial", "segmentation", "timm-dinov3"),
    ],
)
def test_training_sees_what_the_reference_gives(tmp_path, heads, name, task, kind):
    model = load_model(tiny.save_backbone(tiny.make_backbone(kind), tmp_path / "backbone"), heads[task])
    fusion, variant = disturbed(model, name, 4), variant_for(model, 4)
    cache = ActivationCache(tmp_path, model.backbone, torch.device("cpu"))
    cached = fusion.condense(
        cache.streams(cache.fill(photos()[0].numpy(), variant, fusion.cached_layers)), variant
    )
    pixels = torch.cartesian_prod(*map(torch.arange, SIZE))[::7]
    expected = fusion.fuse(photos(), variant)[0, :, pixels[:, 0], pixels[:, 1]].T
    # Attention trains on pixels but runs at stride 4, which blurs it a little.
    gate = 1e-5 if name in ("lattice", "gated-residual") else 0.06
    prediction = fusion.at_pixels(cached, variant, pixels.flip(1))
    assert error(prediction.values, expected) < gate
    if task == "segmentation" and not fusion.tuned():
        uniform = model.reference(photos(), variant)["dense"][0, :, pixels[:, 0], pixels[:, 1]].T
        assert error(prediction.logits_by_phase.mean(dim=0), uniform) < 1e-5


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("attention", (1024, 256)), ("tuned-attention", (1024, 256)), ("tuned-spatial", (512, 128))],
)
def test_attention_has_the_papers_sizes(tiny_backbone, tiny_head, name, sizes):
    scorer = fresh(load_model(tiny_backbone, tiny_head), name, 4).learned
    shapes = [layer.weight.shape for layer in (scorer.first, scorer.second, scorer.last)]
    assert shapes == [(sizes[0], 2 * tiny.WIDTH + 16), sizes[::-1], (1, sizes[1])]


@pytest.mark.parametrize(
    ("name", "layer", "factor"),
    [("lattice", "conv", 1e5), ("attention", "first", 1e5), ("attention", "first", 1)],
)
def test_fusion_leaves_fp16_only_where_it_would_overflow(tiny_backbone, tiny_head, name, layer, factor):
    model = load_model(tiny_backbone, tiny_head)
    fusion, variant = disturbed(model, name, 2), variant_for(model, 2)
    getattr(fusion.learned, layer).weight *= factor
    plan = fusion.plans([FP32, FP16], [(variant, photos().numpy())])[FP16]

    def is_finite(plan):
        baked = fusion.bake(variant, plan)
        with TrueArithmetic():
            return bool(baked(photos("rocket"))[0].isfinite().all())

    assert is_finite(plan)
    assert is_finite(Plan(FP16)) == (factor == 1)
    assert any(change.where == "head and fusion" for change in plan.changes) == (factor > 1)
