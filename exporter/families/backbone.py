"""A backbone as its own library runs it, with the preprocessing and provenance of its weights."""

import hashlib
import os
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...runtime.bundle.manifest import Source
from ...runtime.errors import InputError, PhasebakeError
from ..checkpoints.hub import Repository, locate
from ..quiet import quiet_libraries
from ..vit.layers import Features, Taps
from ..vit.weights import VitWeights
from . import from_timm, from_transformers

Rgb = tuple[float, float, float]
IMAGENET_MEAN: Rgb = (0.485, 0.456, 0.406)
IMAGENET_STD: Rgb = (0.229, 0.224, 0.225)
DINOV2_LICENCE = "Apache-2.0"
DINOV3_LICENCE = "DINOv3 License (Meta), https://github.com/facebookresearch/dinov3/blob/main/LICENSE.md"


class Backbone(nn.Module):
    """Holds the unmodified transformers or timm model."""

    def __init__(self, model: Any, repository: Repository | None, mean: Rgb, std: Rgb) -> None:
        super().__init__()
        self.model: Any = model.eval().requires_grad_(False)
        self.mean, self.std = mean, std
        self.library = "transformers" if hasattr(model, "config") else "timm"
        weights = self.weights()
        self.patch, self.width, self.heads = weights.patch, weights.width, weights.heads
        self.depth, self.prefix = len(weights.blocks), len(weights.prefix)
        licence = DINOV2_LICENCE if weights.rotary_frequencies is None else DINOV3_LICENCE
        self.source = describe_source(model, repository, self.library, licence)

    def weights(self) -> VitWeights:
        return (from_transformers if self.library == "transformers" else from_timm).convert(self.model)

    @property
    def blocks(self) -> nn.ModuleList | nn.Sequential:
        return next(m for m in self.model.modules() if isinstance(m, nn.ModuleList | nn.Sequential))

    @property
    def final_norm(self) -> nn.Module:
        return self.model.layernorm if hasattr(self.model, "layernorm") else self.model.norm

    def forward(self, views: Tensor, taps: Taps) -> list[Features]:
        """The library's own features for normalised [B, 3, H, W] views."""
        outputs: dict[nn.Module, Tensor] = {}

        def keep(block: nn.Module, _: Any, output: Any) -> None:
            outputs[block] = output[0] if isinstance(output, tuple) else output

        tapped = [self.blocks[index] for index in taps.layers]
        hooks = [block.register_forward_hook(keep) for block in tapped]
        try:
            if self.library == "transformers":
                last = self.model(pixel_values=views).last_hidden_state
            else:
                last = self.model.forward_features(views)
        finally:
            for hook in hooks:
                hook.remove()
        tokens = [outputs[block] for block in tapped]
        if taps.normed:
            by_layer = zip(taps.layers, tokens, strict=True)
            tokens = [last if layer == self.depth - 1 else self.final_norm(t) for layer, t in by_layer]
        grid = (views.shape[2] // self.patch, views.shape[3] // self.patch)
        return [Features(t[:, self.prefix :].unflatten(1, grid), t[:, 0]) for t in tokens]


def load_backbone(name: str | os.PathLike[str] | Repository) -> Backbone:
    repository = name if isinstance(name, Repository) else locate(name)
    config = repository.read_json("config.json")
    if config.get("model_type") in from_transformers.MODEL_TYPES:
        return Backbone(load_transformers(repository, "AutoModel"), repository, *preprocessing(repository))
    if from_timm.is_supported(str(config.get("architecture"))):
        folder = repository.fetch_weights()
        with _loading(repository):
            import timm

            model: Any = timm.create_model(
                f"local-dir:{folder}", pretrained=True, num_classes=0, dynamic_img_size=True
            )
        return Backbone(
            model, repository, tuple(model.pretrained_cfg["mean"]), tuple(model.pretrained_cfg["std"])
        )
    kind = config.get("model_type") or config.get("architecture")
    raise InputError(
        f"{repository.location} is a {kind} model, not a DINOv2 or DINOv3 ViT. "
        "From Python, `export` takes any nn.Module that returns a dense map."
    )


def load_transformers(repository: Repository, auto_class: str) -> Any:
    folder = repository.fetch_weights()
    with _loading(repository):
        import transformers

        model, report = getattr(transformers, auto_class).from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
    # transformers fills a missing weight with random values, and only logs it.
    if missing := sorted(key for key in report["missing_keys"] if "mask_token" not in key):
        raise InputError(f"{repository.location} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return model.eval()


def preprocessing(repository: Repository) -> tuple[Rgb, Rgb]:
    """A transformers checkpoint's mean and deviation. DINO's own are ImageNet's."""
    name = "preprocessor_config.json"
    settings = repository.read_json(name) if (repository.folder / name).is_file() else {}
    return tuple(settings.get("image_mean", IMAGENET_MEAN)), tuple(settings.get("image_std", IMAGENET_STD))


def describe_source(
    model: nn.Module, repository: Repository | None, library: Any, licence: str | None
) -> Source:
    # Sorted digests of the values alone, since libraries rename and reorder their weights.
    tensors = [t for t in model.state_dict().values() if isinstance(t, Tensor)]
    digests = sorted(
        hashlib.sha256(t.detach().float().cpu().contiguous().numpy().data).digest() for t in tensors
    )
    return Source(
        origin=repository.origin if repository else "module",
        location=repository.location if repository else type(model).__name__,
        revision=repository.revision if repository else None,
        library=library,
        licence=licence,
        weights_sha256=hashlib.sha256(b"".join(digests)).hexdigest(),
    )


@contextmanager
def _loading(repository: Repository) -> Generator[None]:
    try:
        with quiet_libraries():
            yield
    except PhasebakeError:
        raise
    except Exception as error:  # the libraries raise many kinds for a damaged checkpoint
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"Cannot load the weights of {repository.location}: {cause}") from error
