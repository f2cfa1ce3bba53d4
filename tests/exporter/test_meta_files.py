import os

import pytest
import torch
import torch.nn.functional as F

from phasebake.exporter.families.from_transformers import rotary_frequencies
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.exporter.options import ExportOptions
from phasebake.exporter.pipeline import load
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.models.meta_names import meta_tensors


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def checked(backbone, **keywords):
    """The model, once it has passed an export's rules."""
    options = ExportOptions(backbone, **keywords)
    options.variants(model := load(options))
    return model


def saved(content, folder, name="weights.pth"):
    torch.save(content, folder / name)
    return folder / name


def assert_gives(model, library, grid=(3, 7), gate=1e-5):
    patch = model.info.patch_size
    views = torch.randn(2, 3, grid[0] * patch, grid[1] * patch, generator=torch.Generator().manual_seed(0))
    expected = library(views).last_hidden_state[:, -grid[0] * grid[1] :].mT.unflatten(2, grid).numpy()
    for run in (model, model.bake_map(tuple(views.shape[2:]), Plan(FP32))):
        assert relative_l2(run(views).numpy(), expected) < gate


def with_metas_resize(library):
    """Meta's DINOv2 scales its positions by (side + 0.1) / 37, where transformers gives the size."""

    def resized(_, height, width):
        table = library.embeddings.position_embeddings
        side = round((table.shape[1] - 1) ** 0.5)
        factors = [(length // 14 + 0.1) / side for length in (height, width)]
        patches = F.interpolate(table[:, 1:].mT.unflatten(2, (side, side)), None, factors, "bicubic")
        return torch.cat([table[:, :1], patches.flatten(2).mT], dim=1)

    library.embeddings.interpolate_pos_encoding = resized
    return library


@pytest.mark.parametrize("kind", [kind for kind in tiny.TRANSFORMERS_KINDS if kind.startswith("dinov")])
def test_the_tensors_tell_the_architecture_and_the_name_does_not(kind, tmp_path):
    library = tiny.make_backbone(kind)
    path = saved(meta_tensors(library), tmp_path, "dinov2_vitg14_reg4_pretrain.pth")
    model = load_model(f"{path}:heads=2" if kind.startswith("dinov2") else path)
    assert_gives(model, with_metas_resize(library) if kind in ("dinov2", "dinov2-swiglu") else library)


@pytest.mark.slow
def test_real_dinov2_under_metas_names(tmp_path):
    library = tiny.full_size("dinov2")
    path = saved(meta_tensors(library), tmp_path)
    assert_gives(load_model(f"{path}:offset=0"), library, gate=1e-4)
    with pytest.raises(AssertionError):
        assert_gives(load_model(path), library, gate=1e-4)
    assert_gives(load_model(path), with_metas_resize(library), gate=1e-4)


def test_dinov3s_stored_periods_and_bias_mask_are_used(tmp_path):
    library = tiny.make_backbone("dinov3")
    tensors = meta_tensors(library)
    tensors["rope_embed.periods"] = tensors["rope_embed.periods"].bfloat16()
    rotary_frequencies(library).copy_(1 / tensors["rope_embed.periods"].float())
    for name, bias in library.named_parameters():
        if name.endswith("k_proj.bias"):
            bias.zero_()
    mask = torch.tensor([1.0, 0.0, 1.0]).repeat_interleave(tiny.WIDTH)
    tensors |= {f"blocks.{index}.attn.qkv.bias_mask": mask for index in range(2)}
    assert_gives(load_model(saved(tensors, tmp_path)), library)


def test_a_training_checkpoint_gives_its_teacher_and_loads_again(recorded, tmp_path, caplog):
    library = tiny.make_backbone("dinov2-registers")

    def as_trained(model):
        chunked = {n.replace("blocks.", "blocks.0."): t for n, t in meta_tensors(model).items()}
        return {f"backbone.{n}": t for n, t in chunked.items()} | {"dino_head.mlp.0.weight": torch.eye(2)}

    student = tiny.randomise(tiny.make_backbone("dinov2-registers"), seed=1)
    state = {"optimizer": {"state": {0: {"exp_avg": torch.eye(2)}}}, "pixel_mean": torch.ones(3, 1, 1)}
    path = saved(
        {"student": as_trained(student), "teacher": as_trained(library), "step": 9} | state, tmp_path
    )
    bundle = recorded(checked(f"{path}:heads=2"))
    assert "student.backbone" in caplog.text and "teacher.dino_head" in caplog.text
    assert_gives(model_of(bundle), library)


def under(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("backbone", "head", "way_out"),
    [
        ("pretrained", "depth_head.projects.0", "--backbone depth-anything/Depth-Anything-V2-Small-hf"),
        ("model.module.pretrained", "model.module.depth_head.scratch", "Depth-Anything-V2-Small-hf"),
        ("state_dict.backbone", "state_dict.decode_head.conv_seg", "as --head too"),
        ("teacher.backbone", "teacher.decoder.0", "FILE.py:FUNCTION"),
        ("model_ema.backbone", "model_ema.decoder.0", "FILE.py:FUNCTION"),
        ("encoder.vit", "classifier", "FILE.py:FUNCTION"),
    ],
)
def test_a_files_decoder_is_not_dropped(backbone, head, way_out, cli, tmp_path):
    tensors = under(backbone, meta_tensors(tiny.make_backbone("dinov2")))
    path = saved(tensors | {f"{head}.weight": torch.ones(4, tiny.WIDTH, 1, 1)}, tmp_path)
    finished = cli("export", "--backbone", f"{path}:heads=2", "--size", "28x42", "--out", tmp_path / "b")
    assert finished.status == 2 and way_out in finished.err and "--task descriptors" in finished.err
    assert not (tmp_path / "b").exists()


def test_a_decoder_is_left_out_for_descriptors_by_name_or_for_another_head(tiny_head, tmp_path):
    library = tiny.make_backbone("dinov2-registers")
    path = saved(under("pretrained", meta_tensors(library)) | {"depth_head.weight": torch.eye(2)}, tmp_path)
    assert_gives(checked(f"{path}:heads=2", task="descriptors"), library)
    assert checked(f"{path}:heads=2", head=tiny_head).info.task == "segmentation"


def test_a_whole_segmenter_as_the_head_needs_its_own_backbone_and_no_neck(tiny_backbone, tiny_head, tmp_path):
    head, library = torch.load(tiny_head, weights_only=False)["state_dict"], tiny.make_backbone("dinov2")
    load_model(tiny_backbone, saved(under("backbone", meta_tensors(library)) | head, tmp_path))
    tuned = under("backbone", meta_tensors(library))
    tuned["backbone.blocks.1.attn.qkv.weight"] += 1e-3
    path = saved(tuned | head, tmp_path)
    with pytest.raises(InputError, match="Give this file as both"):
        load_model(tiny_backbone, path)
    assert load_model(f"{path}:heads=2", path).info.task == "segmentation"
    with pytest.raises(InputError, match=r"also holds neck\.weight"):
        load_model(tiny_backbone, saved(head | {"neck.weight": torch.eye(tiny.WIDTH)}, tmp_path))


def test_a_model_that_may_be_for_satellites_is_given_no_guessed_normalisation(tmp_path):
    tensors = meta_tensors(tiny.make_backbone("dinov3")) | {"local_cls_norm.weight": torch.ones(tiny.WIDTH)}
    path, way_out = saved(tensors, tmp_path), ":mean=0.43,0.411,0.296:std=0.213,0.156,0.143"
    with pytest.raises(InputError, match=way_out):
        load_model(path)
    assert load_model(f"{path}{way_out}").info.std == (0.213, 0.156, 0.143)


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_is_never_run(tmp_path):
    path = saved(meta_tensors(tiny.make_backbone("dinov3")) | {"extra": Runs(tmp_path / "ran")}, tmp_path)
    with pytest.raises(InputError, match="never runs a pickle"):
        load_model(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "more", "message"),
    [
        ("", {}, "do not tell the number of heads"),
        (":heads=5", {}, "heads=5 does not suit"),
        (":head=2", {}, "has no setting head"),
        (":heads=2:mean=0.5", {}, "both mean and std"),
        (":heads=2", {"blocks.0.attn.lora_a": torch.ones(1)}, "does not know: blocks.0.attn.lora_a"),
    ],
)
def test_what_the_file_leaves_open_is_asked_for(settings, more, message, tmp_path):
    path = saved(meta_tensors(tiny.make_backbone("dinov2")) | more, tmp_path)
    with pytest.raises(InputError, match=message):
        load_model(f"{path}{settings}")


def test_a_file_of_another_vit_is_not_taken_for_metas(tmp_path):
    with pytest.raises(InputError, match="not one of Meta's"):
        load_model(saved(tiny.make_backbone("timm-deit3").state_dict(), tmp_path))


def test_metas_head_on_another_librarys_copy_is_told(tiny_backbone, tiny_head, tmp_path, caplog):
    path = saved(meta_tensors(tiny.make_backbone("dinov2")), tmp_path)
    model = load_model(f"{path}:heads=2", tiny_head)
    assert "Meta" not in caplog.text
    load_model(tiny_backbone, tiny_head)
    assert "Meta" in caplog.text
    refined, image = (
        Variant(phase_set(1, 14), (42, 70), 14, refine=1),
        torch.tensor(tiny.photo((42, 70))[None]),
    )
    (baked,) = model.bake(refined, Plan(FP32))(image)
    assert relative_l2(baked.numpy(), model.reference(image, refined)["dense"].numpy()) < 1e-5
