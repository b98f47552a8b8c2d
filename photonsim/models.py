"""The networks of Passalis et al. (ICASSP 2019), and a multilayer perceptron.

Each is a plain `nn.Sequential` of stock layers. The weights are PyTorch's defaults until an
initializer from `photonsim.init` replaces them.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from torch import nn

from photonsim.errors import InputError
from photonsim.nn import MZM

Activation = Literal["mzm", "relu"]


def cnn4(
    activation: Activation = "mzm", *, input_shape: Sequence[int] = (1, 28, 28), classes: int = 10
) -> nn.Sequential:
    """The paper's 4-layer network: 32 and 64 filters, each pooled, then 512 neurons."""
    return _cnn([[32], [64]], 512, activation, input_shape, classes)


def cnn6(
    activation: Activation = "mzm", *, input_shape: Sequence[int] = (1, 28, 28), classes: int = 10
) -> nn.Sequential:
    """The paper's 6-layer network: 32, 64, 128 and 256 filters, pooled in pairs, then 1024."""
    return _cnn([[32, 64], [128, 256]], 1024, activation, input_shape, classes)


def mlp(sizes: Sequence[int], activation: Activation = "mzm") -> nn.Sequential:
    """Dense layers of the given widths, from inputs to classes. Images are flattened first."""
    if len(sizes) < 2 or min(sizes) < 1:
        raise InputError(f"mlp needs two or more positive sizes, such as [784, 128, 10], not {list(sizes)}")
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), _activation(activation)]
    return nn.Sequential(*layers[:-1])


def _cnn(
    blocks: list[list[int]],
    neurons: int,
    activation: Activation,
    input_shape: Sequence[int],
    classes: int,
) -> nn.Sequential:
    """Blocks of unpadded 3x3 convolutions, each block average-pooled, then two dense layers."""
    smallest = 1
    for block in reversed(blocks):
        smallest = 2 * smallest + 2 * len(block)
    if len(input_shape) != 3 or min(input_shape[1:]) < smallest:
        raise InputError(
            "this network needs images of shape (channels, height, width), at least "
            f"{smallest} pixels a side, not {tuple(input_shape)}; use mlp for other inputs"
        )
    channels, height, width = input_shape
    layers: list[nn.Module] = []
    for block in blocks:
        for filters in block:
            layers += [nn.Conv2d(channels, filters, 3), _activation(activation)]
            channels, height, width = filters, height - 2, width - 2
        layers.append(nn.AvgPool2d(2))
        height, width = height // 2, width // 2
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(channels * height * width, neurons),
        _activation(activation),
        nn.Dropout(0.5),
        nn.Linear(neurons, classes),
    )


def _activation(name: Activation) -> nn.Module:
    if name == "mzm":
        return MZM()
    if name == "relu":
        return nn.ReLU()
    raise InputError(f"activation must be 'mzm' or 'relu', not {name!r}")
