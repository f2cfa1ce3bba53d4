"""Refinement for depth and descriptors, where the map's local change stands in for the doubt."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.evaluation.accuracy.scoring import Scorer
from phasebake.exporter.method.reference import resized
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.depth import DepthHead
from phasebake.exporter.model.sources import model_of
from phasebake.exporter.vit.layers import Features
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.selection import Selection

from .refinement_lab import Lab, Seen

# K, scale and share. After K=1, each pair of rows takes about the same time.
SETTINGS = {
    "K=1": (1, 1.0, 0.0),
    "K=1 scale 1.2": (1, 1.2, 0.0),
    "K=1 refine 0.5": (1, 1.0, 0.5),
    "K=2": (2, 1.0, 0.0),
    "K=1 refine 1": (1, 1.0, 1.0),
}


def steadiness(maps: Tensor, grid: Size) -> Tensor:
    """Lowest where log depth, or unit descriptors, vary most over 3x3 patches."""
    maps = maps.log() if maps.shape[1] == 1 else F.normalize(maps, dim=1)
    mean, mean_square = (F.avg_pool2d(x, 3, 1, 1, count_include_pad=False) for x in (maps, maps.square()))
    change = resized((mean_square - mean.square()).sum(dim=1, keepdim=True).clamp(min=0).sqrt(), grid)
    return (change.max() - change).flatten()


class LabSession(Session):
    backend = where = identity = "torch"

    def __init__(self, bundle: Bundle, model: HeadedBackbone, k: int, scale: float, share: float) -> None:
        self.graph, self._head, self._lab = (
            bundle.exact_graph(1, bundle.sizes[0]),
            model.head,
            Lab(model.backbone),
        )
        self._k, self._scale, self._share = k, scale, share

    def head(self, tokens: Tensor) -> Tensor:
        """A depth at each token, since zoomed ones have no neighbours to upsample with."""
        if not isinstance(self._head, DepthHead):
            return tokens
        return self._head.to_depth(
            self._head.logits([Features(tokens.permute(0, 2, 3, 1), tokens[..., 0, 0])])
        )

    @torch.no_grad()
    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        seen = Seen(self._lab, images[0], self._k, self._scale)
        maps = [self.head(seen.tokens[0]) if self._k == 1 else seen.mean(self.head)]
        if self._share:
            certainty = steadiness(maps[0], seen.variant.zoomed_grid)
            maps.append(seen.correction(self.head, maps[0], certainty, self._share))
        height, width = self.graph.outputs[0].shape[2:]
        return {"dense": resized(seen.on_image(*maps)[None], (height, width)).numpy()}

    def close(self) -> None:
        del self._lab


def statistics_by_setting(bundle: Bundle, scorer: Scorer) -> dict[str, list[list[float]]]:
    model = model_of(bundle)
    assert isinstance(model, HeadedBackbone)
    predictors = {
        name: Predictor(bundle, Selection(LabSession(bundle, model, *s))) for name, s in SETTINGS.items()
    }
    return {name: [row.tolist() for row in scorer.statistics(one)] for name, one in predictors.items()}
