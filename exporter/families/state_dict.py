"""Take a library's weights by name, leaving none unnoticed."""

from torch import Tensor

from phasebake.runtime.errors import InputError

from ..vit.weights import Linear, Norm

WAY_OUT = "Any module that returns a dense map can be given as --backbone FILE.py:FUNCTION."


class Unsupported(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"This backbone is not supported: {reason}. {WAY_OUT}")
        self.reason = reason


class StateDict:
    """A state dict that a converter empties, so that a weight it does not know cannot go unnoticed."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors

    def has(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise Unsupported(f"it has no {name}")
        return self._tensors.pop(name)

    def optional(self, name: str) -> Tensor | None:
        return self._tensors.pop(name, None)

    def drop(self, *prefixes: str) -> None:
        """For what has no part in the patch tokens."""
        self._tensors = {name: t for name, t in self._tensors.items() if not name.startswith(prefixes)}

    def linear(self, name: str) -> Linear:
        weight, bias = self.take(f"{name}.weight").flatten(1), self.optional(f"{name}.bias")
        return Linear(weight, weight.new_zeros(len(weight)) if bias is None else bias)

    def scaled_linear(self, name: str, layer_scale: str) -> Linear:
        linear, scale = self.linear(name), self.optional(layer_scale)
        return linear if scale is None else linear.times(scale)

    def norm(self, name: str, eps: float) -> Norm:
        return Norm(self.take(f"{name}.weight"), self.take(f"{name}.bias"), eps)

    def check_empty(self) -> None:
        if self._tensors:
            unknown = ", ".join(list(self._tensors)[:3])
            raise Unsupported(f"it has weights that the converter does not know: {unknown}")
