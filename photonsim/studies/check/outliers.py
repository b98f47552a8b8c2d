"""Outlier weights whose harm shows in the next layer."""

from collections.abc import Mapping
from itertools import pairwise

from photonsim.network.observation import Use

_STANDS_OUT = 2.0  # times the largest output of the layer without that one weight


def spills(uses: Mapping[str, Use]) -> dict[str, str]:
    """For each layer whose largest weight alone sets the size of its outputs, the layer after it.

    Those outputs take up that layer's input range, and leave its other inputs in the noise.
    """
    return {name: following for name, following in pairwise(uses) if _stands_out(uses[name])}


def _stands_out(use: Use) -> bool:
    weights = use.weights.cpu()
    without = weights.flatten().index_fill(0, weights.abs().argmax(), 0).view_as(weights)
    whole, rest = ((use.seen.vectors.transpose(0, 1) @ each.mT).abs().max() for each in (weights, without))
    return bool(whole > _STANDS_OUT * rest)
