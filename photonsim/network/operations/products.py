"""Matrix products."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from photonsim.network.origins import Source
from photonsim.nn.geometry import Dense

if TYPE_CHECKING:
    from photonsim.network.interception import Interceptor


DENSE = Dense()


def _plain(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.layout is torch.strided and not tensor.is_nested


def linear(chip: "Interceptor", input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if weight.ndim != 2 or not (_plain(input) and _plain(weight)):
        return NotImplemented
    return chip.multiply(chip.name_of(weight), input, weight, bias, DENSE)


def _applies(chip: "Interceptor", weight: Tensor, x: Tensor) -> bool:
    """Whether `weight` is a matrix from parameters, and `x` is neither that nor from a buffer."""
    if weight.ndim != 2 or x.ndim == 0 or chip.origins.weight(weight) is None:
        return False
    return (other := chip.origins.of(x)) is None or other.source < Source.BUFFER


def _product(chip: "Interceptor", left: Tensor, right: Tensor, bias: Tensor | None = None) -> Any:
    """`left @ right + bias`, if one of the two is a weight for the chip."""
    if not (_plain(left) and _plain(right)):
        return NotImplemented
    if _applies(chip, right, left):
        x, weight, by_column = left, right.T, False
    elif _applies(chip, left, right):
        x, weight, by_column = right, left, right.ndim > 1
    else:
        return NotImplemented
    name = chip.name_of(weight, chip.origins.of(left if weight is left else right))
    if name is None:
        return NotImplemented
    per_output = not by_column and bias is not None and bias.shape == weight.shape[:1]
    if by_column:
        chip.same_light(right, x := right.mT)
    output = chip.multiply(name, x, weight, bias if per_output else None, DENSE)
    if by_column:
        output, chip.neuron_dim = output.mT.contiguous(), -2
    return output if bias is None or per_output else output + bias.to(output.dtype).expand_as(output)


def matmul(chip: "Interceptor", input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Any:
    return _product(chip, input, other) if out is None else NotImplemented


def mm(chip: "Interceptor", input: Tensor, mat2: Tensor, *others: Any, **options: Any) -> Any:
    usual = input.ndim == mat2.ndim == 2 and not (others or options)
    return _product(chip, input, mat2) if usual else NotImplemented


def mv(chip: "Interceptor", input: Tensor, vec: Tensor, **options: Any) -> Any:
    return _product(chip, input, vec) if (input.ndim, vec.ndim) == (2, 1) and not options else NotImplemented


def addmm(
    chip: "Interceptor",
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    *others: Any,
    beta: float = 1,
    alpha: float = 1,
    **options: Any,
) -> Any:
    if others or options or not mat1.ndim == mat2.ndim == 2:
        return NotImplemented
    if beta == alpha == 1:
        return _product(chip, mat1, mat2, input)
    if (output := _product(chip, mat1, mat2)) is NotImplemented:
        return NotImplemented
    return alpha * output + beta * input.to(output.dtype).expand_as(output) if beta else alpha * output
