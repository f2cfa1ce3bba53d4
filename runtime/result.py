"""What a prediction returns."""

from collections.abc import Mapping, Sequence
from typing import Any

from .errors import InputError


class Result:
    """One image's outputs: NumPy arrays, or device arrays if the image was one. It owns their memory."""

    def __init__(self, outputs: Mapping[str, Any]) -> None:
        self.outputs = dict(outputs)

    @property
    def dense(self) -> Any:
        """float32 C x H x W: logits, depth or descriptors."""
        return self._output("dense")

    @property
    def labels(self) -> Any:
        """H x W class indices: uint8, or int32 past 256 classes."""
        return self._output("labels")

    @property
    def variance(self) -> Any:
        """float32 H x W: how far the phases disagree."""
        return self._output("variance")

    def _output(self, name: str) -> Any:
        if name not in self.outputs:
            raise MissingOutput(f"This result has no {name}; it has {', '.join(self.outputs)}.")
        return self.outputs[name]


class MissingOutput(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr(result, "labels")` answers."""


def choose_outputs(asked: Sequence[str] | None, held: tuple[str, ...]) -> tuple[str, ...]:
    names = held if asked is None else (asked,) if isinstance(asked, str) else tuple(dict.fromkeys(asked))
    if not names or not set(names) <= set(held):
        raise InputError(f"The outputs here are {', '.join(held)}; got {list(names)}.")
    return names
