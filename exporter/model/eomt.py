"""transformers' EoMT, on DINOv2 or DINOv3, as a semantic segmenter."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import InputError

from ..checkpoints.hub import Repository
from ..checkpoints.preprocessing import Normalisation
from ..checkpoints.pretrained import load_transformers
from ..families import dinov2, dinov3, from_transformers
from ..families.backbone import Backbone
from ..vit.layers import Features, Taps
from ..vit.weights import Queries, VitWeights
from .dense import DenseModel
from .headed import HeadedBackbone
from .heads.head import Head

MODEL_TYPES = ("eomt", "eomt_dinov3")
CLASSES = ("EomtForUniversalSegmentation", "EomtDinov3ForUniversalSegmentation")
_LICENCES = (dinov2.LICENCE, dinov3.LICENCE)
_BESIDE_THE_VIT = (
    "attn_mask_probs",
    "query.",
    "upscale_block.",
    "mask_head.",
    "class_predictor.",
    "criterion.",
)


def read_dense_model(repository: Repository) -> Any:
    kind = MODEL_TYPES.index(repository.config["model_type"])
    return load_transformers(repository, CLASSES[kind], ["mask_token", "criterion."])


def as_dense_model(
    model: Any,
    repository: Repository | None,
    depth_range: tuple[float, float] | None,
    normalisation: Normalisation | None = None,
) -> DenseModel:
    if model.attn_mask_probs.any():
        raise InputError(
            f"This EoMT still masks its attention: attn_mask_probs is {model.attn_mask_probs.tolist()}, and "
            "training should bring it to 0. To run it unmasked, call model.attn_mask_probs.zero_(), check "
            "its accuracy, and export that."
        )
    licence = _LICENCES[MODEL_TYPES.index(model.config.model_type)]
    family = from_transformers.family("EoMT", MODEL_TYPES, _last_tokens, convert=_convert, licence=licence)
    return _Eomt(Backbone(family, model, repository, normalisation), _QueryHead(model))


def _convert(model: Any) -> VitWeights:
    weights = from_transformers.convert(model, antialias_positions=True, apart=_BESIDE_THE_VIT)
    first_block = len(weights.blocks) - model.config.num_blocks
    return replace(weights, queries=Queries(first_block, model.query.weight))


def _run(model: Any, views: Tensor) -> Any:
    """transformers' own forward pass. It knows one grid only, so it is told this one."""
    config = model.config
    side = config.image_size // config.patch_size
    model.grid_size = grid = (views.shape[2] // config.patch_size, views.shape[3] // config.patch_size)
    if grid == (side, side) or not hasattr(model.embeddings, "position_embeddings"):
        return model(pixel_values=views)

    def resize(_: nn.Module, __: object, table: Tensor) -> Tensor:
        square = table.mT.unflatten(2, (side, side)).to(torch.promote_types(table.dtype, torch.float32))
        return F.interpolate(square, grid, mode="bicubic", antialias=True).flatten(2).mT.to(table.dtype)

    with model.embeddings.position_embeddings.register_forward_hook(resize):
        return model(pixel_values=views)


def _last_tokens(model: Any, views: Tensor) -> Tensor:
    return _run(model, views).last_hidden_state


def _class_scores(class_logits: Tensor, mask_logits: Tensor, canvas: Size) -> Tensor:
    """As transformers' post-processing. The masks are enlarged before the sigmoid, which sharpens them."""
    masks = F.interpolate(mask_logits, canvas, mode="bilinear").sigmoid()
    classes = class_logits.softmax(dim=-1)[..., :-1]  # the last is "no object"
    return (classes.mT @ masks.flatten(2)).unflatten(2, canvas)


class _Eomt(HeadedBackbone):
    def forward(self, views: Tensor) -> Tensor:
        result, canvas = _run(self.backbone.model, views), (views.shape[2], views.shape[3])
        return _class_scores(result.class_queries_logits, result.masks_queries_logits, canvas)


class _QueryHead(Head):
    task = "segmentation"

    def __init__(self, model: Any) -> None:
        super().__init__()
        config = model.config
        self.taps, self.channels = Taps((config.num_hidden_layers - 1,)), config.num_labels
        if self.channels < 2:
            raise InputError(
                "This EoMT has one class, so as a semantic segmenter it gives one label everywhere."
            )
        self.class_names = tuple(config.id2label[index] for index in range(self.channels))
        self.patch: int = config.patch_size
        self.classify, self.embed_masks = model.class_predictor, model.mask_head
        self.upscale = model.upscale_block

    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor:
        patches, queries = (tokens.to(self.classify.weight.dtype) for tokens in features[0])
        pixels = self.upscale(patches.permute(0, 3, 1, 2))
        masks = (self.embed_masks(queries) @ pixels.flatten(2)).unflatten(2, pixels.shape[2:])
        return _class_scores(
            self.classify(queries), masks, self.map_size((patches.shape[1], patches.shape[2]))
        )

    def map_size(self, grid: Size) -> Size:
        return grid[0] * self.patch, grid[1] * self.patch
