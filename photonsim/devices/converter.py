"""DACs and ADCs: uniform steps, and saturation. Gradients pass straight through the rounding."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def _rounded(codes: "Tensor") -> "Tensor":
    return codes.detach().round() + (codes - codes.detach()) if codes.requires_grad else codes.round()


def dac_steps(bits: int) -> int:
    """Steps between 0 and full scale."""
    return (1 << bits) - 1


def dac(*, level: "Tensor", bits: int) -> "Tensor":
    """The nearest of 2^bits levels from 0 to 1."""
    return _rounded(level.clamp(0, 1) * dac_steps(bits)) / dac_steps(bits)


def adc_steps(bits: int) -> int:
    """Steps between 0 and negative full scale. The positive side has one fewer, as in two's complement."""
    return 1 << (bits - 1)


def adc(*, signal: "Tensor", full_scale: float, bits: int) -> "Tensor":
    """The nearest of 2^bits levels from −full_scale up to one step short of +full_scale."""
    steps = adc_steps(bits)
    return _rounded((signal * (steps / full_scale)).clamp(-steps, steps - 1)) * (full_scale / steps)
