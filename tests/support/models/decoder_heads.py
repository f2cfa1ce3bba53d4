"""A decoder head with every weight randomised, for any backbone."""

import torch

from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.decoder import DecoderHead
from phasebake.exporter.model.heads.decoder_layers import DecoderLayers
from phasebake.exporter.model.heads.segmentation import SegmentationHead
from phasebake.exporter.vit.layers import Taps
from tests.support.models import tiny


def with_decoder(source, classes=5):
    backbone, generator = load_backbone(source), torch.Generator().manual_seed(3)
    features = 2 * backbone.width
    weight = torch.randn(classes, features, generator=generator) / features**0.5
    batch_norm = 0.5 + torch.rand(4, features, generator=generator)
    linear = SegmentationHead(weight, weight[:, 0].clone(), batch_norm, Taps((0, backbone.depth - 1)))
    return HeadedBackbone(backbone, DecoderHead(linear, tiny.randomise(DecoderLayers(features, classes))))
