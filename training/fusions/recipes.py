"""How each fusion trains, and the options that change that."""

from dataclasses import dataclass, replace

from phasebake.exporter.model.fusions.trained import TrainedFusion
from phasebake.runtime.errors import InputError

from ..segmentation import check_recipe, check_weight


@dataclass(frozen=True)
class Recipe:
    steps: int
    images_a_step: int
    pixels_an_image: int
    learning_rate: float
    tuned_share: float = 0.0
    """Of the learning rate, for weights of the backbone or head."""
    class_balance: float = 0.0
    """A class's pixels weigh as its frequency to minus this power."""
    boundary_weight: float = 0.0
    iou_weight: float = 0.0
    dropout: float = 0.0
    """The share of the features that a head in training does not see in an image."""


_ATTENTION = Recipe(150, 4, 256, 1e-3)
_TUNING = Recipe(100, 1, 1024, 1e-3, tuned_share=0.01)
RECIPES = {
    "lattice": Recipe(400, 4, 4096, 3e-3, tuned_share=0.3),
    "attention": _ATTENTION,
    "reliability": _ATTENTION,
    "tuned-attention": _TUNING,
    "tuned-spatial": _TUNING,
    "gated-residual": Recipe(400, 4, 2048, 3e-3),
}
# Chosen on held-out video: see docs/accuracy.md.
SEGMENTATION_LATTICE = Recipe(400, 2, 2048, 3e-3, tuned_share=3, class_balance=0.3, iou_weight=1, dropout=0.3)


@dataclass(frozen=True)
class Changes:
    """Options that replace a recipe's own values, where they are not None."""

    steps: int | None
    learning_rate: float | None = None
    class_balance: float | None = None
    boundary_weight: float = 0.0
    iou_weight: float | None = None
    dropout: float | None = None

    def __post_init__(self) -> None:
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise InputError(f"--learning-rate must be above 0 and at most 1; got {self.learning_rate:g}.")
        check_recipe(self.class_balance, self.iou_weight, self.dropout)
        check_weight("--boundary-loss", self.boundary_weight)


def recipe_for(fusion: TrainedFusion, changes: Changes) -> Recipe:
    segments = fusion.info.task == "segmentation"
    if not segments and (changes.boundary_weight or changes.iou_weight or changes.class_balance):
        raise InputError("--boundary-loss, --iou-loss and --class-balance need a segmentation head.")
    if changes.boundary_weight and len(fusion.phases) == 1:
        raise InputError("--boundary-loss compares phases, so it needs a K above 1.")
    recipe = (
        SEGMENTATION_LATTICE if segments and fusion.fusion_name == "lattice" else RECIPES[fusion.fusion_name]
    )
    if not (segments and fusion.settings.train_head):
        if changes.dropout:
            raise InputError("--dropout needs lattice, with a segmentation head that it trains.")
        recipe = replace(recipe, dropout=0.0)
    return replace(recipe, **{field: value for field, value in vars(changes).items() if value is not None})
