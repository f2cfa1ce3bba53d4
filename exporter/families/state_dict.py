"""Take a library's weights by name, leaving none unnoticed."""

from torch import Tensor

from ...runtime.errors import InputError
from ..vit.weights import Linear, Norm

WAY_OUT = "From Python, `export` takes any nn.Module that returns a dense map."


class StateDict:
    """A state dict that a converter empties, so that a weight it does not know cannot go unnoticed."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors

    def has(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise InputError(f"This backbone's layout is not supported: it has no {name}. {WAY_OUT}")
        return self._tensors.pop(name)

    def optional(self, name: str) -> Tensor | None:
        return self._tensors.pop(name, None)

    def linear(self, name: str) -> Linear:
        weight, bias = self.take(f"{name}.weight").flatten(1), self.optional(f"{name}.bias")
        return Linear(weight, weight.new_zeros(len(weight)) if bias is None else bias)

    def norm(self, name: str, eps: float) -> Norm:
        return Norm(self.take(f"{name}.weight"), self.take(f"{name}.bias"), eps)

    def check_empty(self) -> None:
        if self._tensors:
            unknown = ", ".join(list(self._tensors)[:3])
            raise InputError(
                f"This backbone has weights that the converter does not know: {unknown}. {WAY_OUT}"
            )
