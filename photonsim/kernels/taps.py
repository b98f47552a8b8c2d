"""Filters over the vectors of a pass, in the order in which they are sent."""

from typing import NamedTuple

import torch
from torch import Tensor


class Taps(NamedTuple):
    """Output number n is the sum of `weights[j]` times input number `n + first + j`."""

    weights: tuple[float, ...] = (1.0,)
    first: int = 0

    @property
    def lags(self) -> range:
        return range(self.first, self.first + len(self.weights))

    @property
    def before(self) -> int:
        """How many earlier inputs reach an output."""
        return max(0, -self.first)

    @property
    def after(self) -> int:
        return max(0, self.lags[-1])

    @property
    def main(self) -> float:
        """The weight of an output's own input."""
        return self.weights[-self.first] if 0 in self.lags else 0.0

    @property
    def error(self) -> float:
        """Rms of output minus input, for independent inputs of unit variance."""
        return float(max(0.0, sum(weight**2 for weight in self.weights) - 2 * self.main + 1) ** 0.5)

    def shifted(self, lag: int) -> "Taps":
        """Whose output n is this one's `n + lag`."""
        return self._replace(first=self.first + lag)

    def __call__(self, values: Tensor, rest: Tensor | float = 0.0) -> Tensor:
        """Along the first axis. Inputs before and after the run are `rest`, as is a NaN to its neighbours."""
        if self == SHARP:
            return values
        above, count = (values - rest).nan_to_num(0, 0, 0), len(values)
        edges = (above.new_zeros(size, *above.shape[1:]) for size in (self.before, self.after))
        padded, total = torch.cat([next(edges), above, next(edges)]), values.detach() * 0 + rest
        for start, weight in enumerate(self.weights, self.before + self.first):
            total = total.add(padded[start : start + count], alpha=weight)
        return total


SHARP = Taps()


class Blur(NamedTuple):
    """How the reading of each vector of a pass depends on its neighbours.

    Vector n is read at the instant `n · stride`. `noise` filters independent draws, one for each instant.
    """

    light: Taps = SHARP
    noise: Taps = SHARP  # its squares add up to 1
    stride: int = 1
    equalizer: Taps = SHARP  # on each tile's readings, ahead of their scaling; its weights add up to 1

    def by_tap(self) -> list["Read"]:
        """Readings with no equalizer that add up to this one. The vector's own comes first."""
        taps = sorted(
            zip(self.equalizer.lags, self.equalizer.weights, strict=True), key=lambda tap: abs(tap[0])
        )
        return [
            Read(
                Blur(self.light.shifted(lag), self.noise.shifted(lag * self.stride), self.stride),
                weight,
                not i,
            )
            for i, (lag, weight) in enumerate(taps)
        ]


class Read(NamedTuple):
    """One reading for each vector of a pass, and its share in that vector's result."""

    blur: Blur
    share: float
    own: bool = True  # whether it is of the vector itself, and not of a neighbour for the equalizer
