"""How a checkpoint wants its pixels normalised: read from its settings, and checked by running them."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from phasebake.runtime.errors import InputError

from .download import DownloadNeeded
from .hub import Repository, home_of
from .library_errors import failing_as

logger = logging.getLogger("phasebake")

Rgb = tuple[float, float, float]

PROCESSOR_NAME = "preprocessor_config.json"
NESTED_PROCESSOR_NAME = "processor_config.json"
# Three colours show a curve as well as a gain and an offset, and their channels show a swap.
_PROBE_COLOURS = ((10, 120, 250), (200, 30, 90), (100, 220, 5))


class Normalisation(NamedTuple):
    """Of pixels that run from 0 to 1."""

    mean: Rgb
    std: Rgb

    @classmethod
    def of(cls, mean: Any, std: Any, white: float = 1) -> "Normalisation":
        """From one number or three each, for pixels that run from 0 to `white`."""
        try:
            both = [np.broadcast_to(np.ravel(np.asarray(one, np.float64)), 3) / white for one in (mean, std)]
        except (TypeError, ValueError):
            both = None
        if both is None or not np.isfinite(both).all() or not (both[1] > 0).all():
            raise InputError(
                f"The mean and deviation must be one number or three each, the deviation above 0; "
                f"got {mean!r} and {std!r}."
            )
        return cls(*(tuple(one.tolist()) for one in both))

    def is_like(self, other: "Normalisation") -> bool:
        return np.allclose(self, other, rtol=1e-3)

    def __str__(self) -> str:
        return f"mean {self.mean} and deviation {self.std}"


IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
OF_VITS = {"Google's ViTs": HALVES, "DINO and MAE": IMAGENET}


Usual = Normalisation | Mapping[str, Normalisation]
"""That of a family's published models; or, where they differ, each with the models that it is for."""


def named_normalisation(repository: Repository | None) -> Normalisation | None:
    """The one that the user added to the checkpoint's name."""
    given = repository.source.settings if repository else {}
    if ("mean" in given) != ("std" in given):
        raise InputError("Give both mean and std, or neither.")
    return Normalisation.of(given["mean"].split(","), given["std"].split(",")) if "mean" in given else None


def ask_for_normalisation(
    cause: str, repository: Repository | None, choices: Mapping[str, Normalisation]
) -> InputError:
    form = "add :mean={}:std={} to its name" if repository else "give --mean {} --std {}"
    typed = {models: [",".join(map("{:g}".format, rgb)) for rgb in one] for models, one in choices.items()}
    ways = (f"for {models}, {form.format(*values)}" for models, values in typed.items())
    return InputError(f"{cause}, so how its pixels are normalised is unknown: {'; '.join(ways)}.")


def home_with_processor(model: Any) -> Repository | None:
    """The checkpoint that a loaded model came from."""
    with suppress(DownloadNeeded):
        if (home := home_of(model)) and _has_processor(home):
            return home
    return None


def read_image_processor(model: Any, repository: Repository | None, usual: Usual) -> Normalisation:
    """A transformers checkpoint's. `usual` stands where it has no image processor."""
    holders = (repository.adapter, repository) if repository else (home_with_processor(model),)
    holder = next((one for one in holders if one and _has_processor(one)), None)
    if holder is None:
        cause = (
            f"{repository.location} has no {PROCESSOR_NAME}"
            if repository
            else "This model has no image processor"
        )
        if not isinstance(usual, Normalisation):
            raise ask_for_normalisation(cause, repository, usual)
        way_out = "add :mean=R,G,B:std=R,G,B to its name" if repository else "give --mean and --std"
        logger.warning("%s, so its family's %s is assumed. For others, %s.", cause, usual, way_out)
        return usual

    with failing_as(f"Cannot use the image preprocessing of {holder.location}"):
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        # It fills in whatever the file leaves out, which differs from one class to the next.
        own: Any = AutoImageProcessor.from_pretrained(holder.folder, trust_remote_code=False)
        white = 255 * own.rescale_factor if own.do_rescale else 255
        mean, std = (own.image_mean, own.image_std) if own.do_normalize else (0, 1)

        def process(image: Image.Image) -> Any:
            # Some cannot normalise bytes that they have not rescaled.
            return own(image if own.do_rescale else np.asarray(image, np.float32))["pixel_values"][0]

        return _checked(holder.location, Normalisation.of(mean, std, white), process)


def read_timm_config(model: Any, repository: Repository | None) -> Normalisation:
    if not getattr(model, "pretrained_cfg", None):
        raise ask_for_normalisation("This timm model has no pretrained_cfg", repository, OF_VITS)
    location = repository.location if repository else type(model).__name__
    with failing_as(f"Cannot use the image preprocessing of {location}"):
        from timm.data.config import resolve_model_data_config
        from timm.data.transforms_factory import create_transform

        own = resolve_model_data_config(model)
        transform: Any = create_transform(**own)
        return _checked(location, Normalisation.of(own["mean"], own["std"]), transform)


def _has_processor(repository: Repository) -> bool:
    if repository.optional_json(PROCESSOR_NAME):
        return True
    return "image_processor" in repository.optional_json(NESTED_PROCESSOR_NAME)


def _checked(location: str, normalisation: Normalisation, process: Callable[[Any], Any]) -> Normalisation:
    """The reference shares these numbers with the graph, so only the library can show them wrong."""
    # A flat image is the same however it is resized, and its centre is clear of any padding.
    images = [np.asarray(process(Image.new("RGB", (64, 64), colour))) for colour in _PROBE_COLOURS]
    centres = np.array([image[:, image.shape[1] // 2, image.shape[2] // 2] for image in images])
    levels = 255 * (centres * normalisation.std + normalisation.mean)
    if not np.allclose(levels, _PROBE_COLOURS, rtol=0, atol=0.05):
        raise InputError(
            f"The image processor of {location} does more to a pixel than normalise it with {normalisation}, "
            "which is all that a bundle can do."
        )
    return normalisation
