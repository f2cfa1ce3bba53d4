"""Name the weights that a checkpoint holds and the result does not depend on."""

import logging
import re
from collections.abc import Iterable

logger = logging.getLogger("phasebake")

_LAYERS_SHOWN = 12


def report_unused(location: str, keys: Iterable[str]) -> None:
    """By layer: a name is cut after its first number, or else before its last part."""
    layers = sorted({re.sub(r"(\.\d+)\..*|\.(weight|bias)$", r"\1", key) for key in keys})
    if layers:
        more = f" and {len(layers) - _LAYERS_SHOWN} more" * (len(layers) > _LAYERS_SHOWN)
        logger.warning(
            "These weights of %s are NOT used, and have no part in the result: %s%s.",
            *(location, ", ".join(layers[:_LAYERS_SHOWN]), more),
        )
