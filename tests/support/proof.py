"""What the tests of heads and of whole dense models both ask of an export."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from phasebake.exporter import export
from phasebake.runtime import Predictor
from phasebake.runtime.base.extras import is_installed
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.tensorrt_rules import assert_keeps_the_rules

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@torch.no_grad()
def mean_of_four_phases(model, image, patch, normalisation=IMAGENET):
    """K=4 around a plain call, with no code of phasebake's."""
    mean, std = map(torch.tensor, normalisation)
    pixels = ((torch.tensor(image) / 255 - mean) / std).permute(2, 0, 1)[None]
    height, width = image.shape[:2]
    canvas = [-(-(side + patch // 2) // patch) * patch for side in (height, width)]
    maps = []
    for dy, dx in np.ndindex(2, 2):
        dy, dx = dy * patch // 2, dx * patch // 2
        view = F.pad(pixels, (dx, canvas[1] - width - dx, dy, canvas[0] - height - dy), mode="reflect")
        output = model(view)[0]
        full = F.interpolate(output.reshape(1, -1, *output.shape[-2:]), canvas, mode="bilinear")
        maps.append(full[0, :, dy : dy + height, dx : dx + width])
    return torch.stack(maps).mean(dim=0).numpy()


def assert_exports_as(expect, backbone, size, folder, **options):
    """The FP32 graph gives `expect(image)` within 1e-4, and the FP16 graph builds an engine."""
    gpu = "sm89" if is_installed("tensorrt_rtx") else None
    exported = export(backbone, size=size, out=folder / "bundle", gpu=gpu, engines=bool(gpu), **options)
    image = tiny.photo(size)
    expected = expect(image)
    assert expected.std() > 0.01
    assert relative_l2(Predictor.load(exported.path, backend="ort-cpu")(image).dense, expected) < 1e-4
    assert_keeps_the_rules(exported)
    if not gpu:
        pytest.skip("the export is right; building its engine needs tensorrt-rtx")
    assert [engine.record.precision for engine in exported.engines] == ["fp16"]
    return exported
