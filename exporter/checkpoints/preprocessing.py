"""How a checkpoint wants its pixels normalised."""

from typing import Any, NamedTuple

from .hub import Repository

Rgb = tuple[float, float, float]


class Normalisation(NamedTuple):
    """Of pixels that run from 0 to 1."""

    mean: Rgb
    std: Rgb


IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def read_image_processor(repository: Repository | None, usual: Normalisation) -> Normalisation:
    """A transformers checkpoint's. `usual` stands where it gives none."""
    settings = repository.optional_json("preprocessor_config.json") if repository else {}
    # Meta's DPT checkpoints normalise pixels that run to 255.
    white = 255 if settings.get("do_rescale") is False else 255 * (settings.get("rescale_factor") or 1 / 255)

    def channels(values: Any) -> Rgb:
        red, green, blue = [values] * 3 if isinstance(values, int | float) else values
        return red / white, green / white, blue / white

    if settings.get("do_normalize") is False:
        return Normalisation(channels(0), channels(1))
    return Normalisation(
        channels(settings.get("image_mean", usual.mean)), channels(settings.get("image_std", usual.std))
    )
