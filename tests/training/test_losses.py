import numpy as np
import pytest
import torch

from phasebake.data.datasets import VOID
from phasebake.exporter.model.fusions.trained import Prediction
from phasebake.training import losses
from phasebake.training.losses import IouLoss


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
    assert losses.depth_loss(torch.tensor([2.0, 2, 2, 9]), metres, 0, 0.5) < 1e-3
    level, stepped = (losses.depth_loss(torch.tensor([4.0, 2, far, 9]), metres, 0, 0.5) for far in (4.0, 1.0))
    assert stepped - level == pytest.approx(0.5 * np.log(4), rel=1e-4)


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_depth_loss_forgives_its_share_of_a_scale_error_in_any_unit(unit):
    metres = unit * torch.tensor([1.0, 2, 3])
    assert losses.depth_loss(2 * metres, metres, 0.75, 0) == pytest.approx(np.log(2) / 2, rel=1e-4)
    assert losses.depth_loss(-metres, metres, 0, 0).isfinite()
