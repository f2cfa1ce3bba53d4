"""A backbone from transformers with a small convolutional decoder, as a user would write one."""

from typing import Any

from torch import Tensor, nn

from tests.support.models.tiny import randomise


def decoder(width: int, classes: int, seed: int = 0) -> nn.Module:
    layers = nn.Sequential(
        *(nn.Conv2d(width, 128, 3, padding=1), nn.BatchNorm2d(128), nn.ReLU()),
        *(nn.ConvTranspose2d(128, 64, 2, stride=2), nn.GroupNorm(8, 64), nn.GELU()),
        nn.Conv2d(64, classes, 1),
    )
    return randomise(layers, seed)


class Decoded(nn.Module):
    def __init__(self, backbone: Any, classes: int, seed: int = 0) -> None:
        super().__init__()
        self.backbone, self.patch = backbone, backbone.config.patch_size
        self.decoder = decoder(backbone.config.hidden_size, classes, seed)

    def forward(self, views: Tensor) -> Tensor:
        rows, columns = (side // self.patch for side in views.shape[2:])
        tokens = self.backbone(pixel_values=views).last_hidden_state[:, -rows * columns :]
        return self.decoder(tokens.mT.unflatten(2, (rows, columns)))
