"""A product in INT8, as the quantize and dequantize operators that every runtime fuses into it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .weights import Linear

# Seven bits: on a CPU without VNNI, pairs of products are summed in 16 bits, and eight would saturate.
WEIGHT_LIMIT = 63
INPUT_LIMIT = 127


@dataclass(frozen=True)
class InputRounding:
    """A product's input `x` is rounded as `x * gain + offset`, to whole numbers within `INPUT_LIMIT`."""

    gain: Tensor
    """One for each channel, as is the mean."""
    offset: int
    mean: Tensor


class QuantizedAffine(nn.Module):
    """`Affine` with both factors in INT8. The weights and the bias undo the input's gain and offset.

    A CPU is fastest on `unsigned` inputs, whose zero point is the offset. TensorRT takes neither.
    """

    gain: Tensor
    offset: Tensor | None
    zero_point: Tensor
    weight: Tensor
    weight_step: Tensor
    bias: Tensor

    def __init__(self, linear: Linear, dtype: torch.dtype, rounding: InputRounding, unsigned: bool) -> None:
        super().__init__()
        self.dtype = dtype
        exact, gain, mean = linear.weight.double().T, rounding.gain.double(), rounding.mean.double()
        scaled, at_mean = exact / gain[:, None], linear.bias + mean @ exact
        # A CPU adds the bias as a whole number of steps, in 32 bits, so no step is far below it.
        step = torch.maximum(scaled.abs().amax(dim=0) / WEIGHT_LIMIT, at_mean.abs() / 2**24 + 1e-30).float()
        weight = (scaled / step).round()
        # The mean input then gives the exact result, however the weights were rounded.
        bias = at_mean - (mean * gain + (0 if unsigned else rounding.offset)) @ (weight * step)
        zero_point = rounding.offset + INPUT_LIMIT + 1 if unsigned else 0
        self.register_buffer("gain", gain.float())
        self.register_buffer("offset", None if unsigned else torch.tensor(float(rounding.offset)))
        self.register_buffer(
            "zero_point", torch.tensor(zero_point).to(torch.uint8 if unsigned else torch.int8)
        )
        self.register_buffer("weight", weight.to(torch.int8).contiguous())
        self.register_buffer("weight_step", step)
        self.register_buffer("bias", bias.float())

    def forward(self, x: Tensor) -> Tensor:
        return self.full(x).to(self.dtype)

    def full(self, x: Tensor) -> Tensor:
        # OpenVINO rounds a tensor with three axes four times as fast as one with two.
        x = x.float().unflatten(1, (1, -1)) * self.gain
        if self.offset is not None:
            x = x + self.offset
        if torch.onnx.is_in_onnx_export():
            unit, zeros = torch.tensor(1.0), torch.zeros_like(self.weight_step, dtype=torch.int8)
            rounded = _node("QuantizeLinear", self.zero_point.dtype, x, unit, self.zero_point).flatten(1)
            x = _node("DequantizeLinear", torch.float32, rounded, unit, self.zero_point)
            # ONNX's default axis is 1, but TensorRT 10.3's is 0.
            weight = _node("DequantizeLinear", torch.float32, self.weight, self.weight_step, zeros, axis=1)
        else:
            limits = torch.iinfo(self.zero_point.dtype)
            x = (x.flatten(1).round() + self.zero_point).clamp(limits.min, limits.max) - self.zero_point
            weight = self.weight * self.weight_step
        return torch.addmm(self.bias, x, weight)


def _node(operator: str, dtype: torch.dtype, *inputs: Tensor, **attributes: int) -> Tensor:
    return torch.onnx.ops.symbolic(operator, inputs, dict(attributes), dtype=dtype, shape=inputs[0].shape)
