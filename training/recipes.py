"""How a head or fusion trains, and the options that change that."""

import math
from dataclasses import dataclass, replace

from phasebake.exporter.option_values import check_count
from phasebake.runtime.errors import InputError


@dataclass(frozen=True)
class TrainingRecipe:
    steps: int
    images_a_step: int
    pixels_an_image: int
    learning_rate: float
    warm_up: float = 0.05
    """The share of the steps over which the learning rate rises."""
    tuned_share: float = 0.0
    """Of the learning rate, for the weights of a backbone or head that are tuned."""
    dropout: float = 0.0
    """The share of the features that a head in training does not see in an image."""
    class_balance: float = 0.0
    """A class's pixels weigh as its frequency to minus this power."""
    iou_weight: float = 0.0
    boundary_weight: float = 0.0
    scale_forgiven: float = 0.0
    """The share of an image's overall scale error that the depth loss forgives."""
    gradient_weight: float = 0.0
    """Of the error in the differences between neighbouring depths."""
    seed: int = 0


@dataclass(frozen=True)
class RecipeChanges:
    """The user's options. Each replaces a recipe's own value, unless it is None."""

    steps: int | None = None
    seed: int = 0
    class_balance: float | None = None
    iou_weight: float | None = None
    dropout: float | None = None
    boundary_weight: float | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        check_count("--steps", self.steps, 10**7)
        if not 0 <= self.seed < 2**32:
            raise InputError(f"--seed must be from 0 to {2**32 - 1}; got {self.seed}.")
        if not 0 <= (self.class_balance or 0) <= 1:
            raise InputError(f"--class-balance must be from 0 to 1; got {self.class_balance:g}.")
        if not 0 <= (self.dropout or 0) < 1:
            raise InputError(f"--dropout is a share from 0 to under 1, such as 0.3; got {self.dropout:g}.")
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise InputError(f"--learning-rate must be above 0 and at most 1; got {self.learning_rate:g}.")
        for flag, weight in (("--iou-loss", self.iou_weight), ("--boundary-loss", self.boundary_weight)):
            if not 0 <= (weight or 0) < math.inf:
                raise InputError(f"{flag} is a weight of 0 or more, such as 1; got {weight:g}.")

    def applied_to(self, recipe: TrainingRecipe) -> TrainingRecipe:
        return replace(recipe, **{field: value for field, value in vars(self).items() if value is not None})
