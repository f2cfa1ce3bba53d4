"""Models in the real architectures, with every parameter randomised so that a converter's slip shows."""

import json
import shutil
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import save_file
from skimage import data
from torch import Tensor, nn

from phasebake.exporter.calibration import fill_size
from phasebake.runtime.base.sizes import Size

WIDTH = 32
_SMALL = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
_TIMM_SMALL = {"embed_dim": WIDTH, "depth": 2, "num_heads": 2}
_PLAIN = {"patch_size": 16, "image_size": 64, "intermediate_size": 64}
# Plain ViTs differ in their normalisation, so one must come with an image processor.
_VIT_PROCESSOR = Path(__file__).parent / "vit" / "preprocessor_config.json"

TRANSFORMERS_KINDS = {
    "dinov2": ("Dinov2", {"patch_size": 14, "image_size": 70}),
    "dinov2-swiglu": ("Dinov2", {"patch_size": 14, "image_size": 70, "use_swiglu_ffn": True}),
    "dinov2-registers": (
        "Dinov2WithRegisters",
        {"patch_size": 14, "image_size": 70, "num_register_tokens": 4},
    ),
    "dinov3": ("DINOv3ViT", {"intermediate_size": 64, "num_register_tokens": 4, "key_bias": True}),
    "dinov3-no-registers": ("DINOv3ViT", {"intermediate_size": 64}),
    "dinov3-swiglu": (
        "DINOv3ViT",
        {"intermediate_size": 64, "num_register_tokens": 4, "use_gated_mlp": True, "hidden_act": "silu"},
    ),
    "vit": ("ViT", _PLAIN),
    "vit-relu": ("ViT", _PLAIN | {"hidden_act": "relu", "qkv_bias": False}),
    "deit": ("DeiT", _PLAIN),
    "mae": ("ViTMAE", _PLAIN),
    "clip": ("CLIPVision", _PLAIN),
    "siglip": ("SiglipVision", _PLAIN),
}
TIMM_KINDS = {
    "timm-dinov2": ("vit_small_patch14_dinov2", {"img_size": 70}),
    "timm-dinov2-registers": ("vit_small_patch14_reg4_dinov2", {"img_size": 70}),
    "timm-dinov2-swiglu": ("vit_giant_patch14_reg4_dinov2", {"img_size": 70}),
    "timm-dinov3": ("vit_small_patch16_dinov3", {}),
    "timm-dinov3-qkv-bias": ("vit_small_patch16_dinov3_qkvb", {}),
    "timm-dinov3-swiglu": ("vit_small_plus_patch16_dinov3", {}),
    "timm-vit": ("vit_tiny_patch16_224", {"img_size": 64}),
    "timm-vit-no-final-norm": ("vit_tiny_patch16_224", {"img_size": 64, "global_pool": "avg"}),
    "timm-deit": ("deit_tiny_distilled_patch16_224", {"img_size": 64}),
    "timm-deit3": ("deit3_small_patch16_224", {"img_size": 64}),
    "timm-clip": ("vit_base_patch16_clip_quickgelu_224", {"img_size": 64}),
    "timm-siglip": ("vit_base_patch16_siglip_224", {"img_size": 64}),
    "timm-eva02": ("eva02_tiny_patch14_224", {"img_size": 70}),
    "timm-eva02-base": ("eva02_base_patch14_224", {"img_size": 70}),
}
KINDS = (*TRANSFORMERS_KINDS, *TIMM_KINDS)


@torch.no_grad()
def randomise(model: Any, seed: int = 0) -> Any:
    """Values that keep activations near 1 at any width, with no parameter left at 0 or 1."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if any(word in name for word in ("lambda", "gamma")):
            parameter.copy_(0.4 + 0.1 * noise)
        elif name.endswith("weight"):
            parameter.copy_(1 + 0.2 * noise if noise.ndim == 1 else noise / parameter[0].numel() ** 0.5)
        else:
            parameter.copy_(0.2 * noise)
    return model.eval()


def make_backbone(kind: str, **sizes: Any) -> Any:
    """`sizes` override the library's own arguments, to make the architecture at its real size."""
    if kind in TIMM_KINDS:
        architecture, arguments = TIMM_KINDS[kind]
        arguments = _TIMM_SMALL | arguments | sizes
        model: Any = timm.create_model(architecture, **arguments)
        model.saved_config = {"architecture": architecture, "model_args": arguments}
        return randomise(model)
    family, arguments = TRANSFORMERS_KINDS[kind]
    config = getattr(transformers, f"{family}Config")(**(_SMALL | arguments | sizes))
    if family == "ViT":
        config.name_or_path = str(_VIT_PROCESSOR.parent)
    return randomise(getattr(transformers, f"{family}Model")(config))


def make_eomt(on: str = "dinov2", **changes: Any) -> Any:
    name, own = {"dinov2": ("Eomt", {}), "dinov3": ("EomtDinov3", {"intermediate_size": 64})}[on]
    fields = {"num_hidden_layers": 3, "num_blocks": 2, "num_queries": 6, "num_labels": 4, "image_size": 64}
    config = getattr(transformers, f"{name}Config")(**_SMALL | fields | own | changes)
    model = randomise(getattr(transformers, f"{name}ForUniversalSegmentation")(config))
    for layer in (model.query, model.class_predictor):  # so that the queries, and so the labels, differ
        layer.weight.data *= 8
    model.attn_mask_probs.zero_()  # as at the end of training
    return model


def save_backbone(model: Any, folder: Path) -> Path:
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(folder)
        if model.config.model_type == "vit":
            shutil.copy(_VIT_PROCESSOR, folder)
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    preprocessing = {key: model.pretrained_cfg[key] for key in ("mean", "std", "input_size", "classifier")}
    config = model.saved_config | {"num_classes": model.num_classes, "pretrained_cfg": preprocessing}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")
    return folder


def save_meta_head(path: Path, width: int = WIDTH, classes: int = 5, layout: str = "dinov2") -> Path:
    """A linear segmentation head, laid out as in Meta's checkpoints."""
    generator = torch.Generator().manual_seed(1)

    def noise(*shape: int) -> Tensor:
        return torch.randn(*shape, generator=generator)

    wrapper, conv, norm = {
        "dinov2": ("state_dict", "decode_head.conv_seg", "decode_head.bn"),
        "dinov3": ("model", "segmentation_model.1.conv", "segmentation_model.1.batchnorm_layer"),
    }[layout]
    state = {
        f"{conv}.weight": noise(classes, width, 1, 1) / width**0.5,
        f"{conv}.bias": 0.1 * noise(classes),
        f"{norm}.weight": 1 + 0.2 * noise(width),
        f"{norm}.bias": 0.2 * noise(width),
        f"{norm}.running_mean": 0.2 * noise(width),
        f"{norm}.running_var": 1 + noise(width).square(),
        f"{norm}.num_batches_tracked": torch.tensor(7),
    }
    torch.save({wrapper: state, "meta": {"score": np.float64(0.5)}}, path)
    return path


class PatchMean(nn.Module):
    """Each patch's mean colour: exact on a ramp, so any offset in the alignment shows."""

    def __init__(self, patch: int) -> None:
        super().__init__()
        self.patch = patch

    def forward(self, images: Tensor) -> Tensor:
        return F.avg_pool2d(images, self.patch)


def photo(size: Size, name: str = "chelsea") -> np.ndarray:
    """A real photo that exports do not calibrate on."""
    return fill_size(_decoded(name), size)


@cache
def _decoded(name: str) -> np.ndarray:
    return getattr(data, name)()


def photos(size: Size, count: int) -> np.ndarray:
    """That many, all different."""
    names = ("chelsea", "coffee", "astronaut", "rocket")
    return np.stack([np.roll(photo(size, names[index % 4]), 5 * index, axis=1) for index in range(count)])


def full_size(kind: str) -> Any:
    """Real DINOv2-S for "dinov2"; else the architecture of DINOv3 ViT-S, randomised."""
    if kind == "dinov2":
        return transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    if kind in TIMM_KINDS:
        return make_backbone(kind, embed_dim=384, depth=12, num_heads=6)
    return make_backbone(
        kind, hidden_size=384, num_hidden_layers=12, num_attention_heads=6, intermediate_size=1536
    )
