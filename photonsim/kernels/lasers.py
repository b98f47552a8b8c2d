"""When the lasers' noise needs no fresh draw for each channel of each tile.

**Folded.** Where a group has one output, as in a depthwise convolution, a tile's light reaches one detector.
Its channels' noise then adds a Gaussian current, whose variance is RIN times the sum of the squares of the
channels' currents. So the detector's own draw takes on that variance, ahead of the ADC. Shot noise follows
the mean light, which leaves its variance as it is.

**Reused.** Row blocks that each have their own light may take their noise from one set of draws.
Row block b then gives tile c the draws of the first row block's tile c + b, counted round the row, and
each draw a random sign of its own. No draw comes twice in a row block, so its outputs have exactly the
distribution that fresh draws would give them, with the ADC's rounding and clipping. The signs leave the
noise of different row blocks uncorrelated. Only the noise's magnitudes are related: the correlation of its
squares, averaged over the row blocks, is at most one part in the number of tiles in a row.
"""

from photonsim.kernels.job import Optics, Scaling

_LEAST_TILES = 64  # in a row. A sum over row blocks then has its fourth moment to 2/64, with any input.
SLIGHT_RIN = 0.01  # a relative variance at which no laser's power reaches zero, so its noise is symmetric


def _plain(optics: Optics, scaling: Scaling) -> bool:
    """Whether each channel has a laser of its own, whose noise is slight and is not filtered."""
    return 0 < optics.rin <= SLIGHT_RIN and len(scaling.blur.noise.weights) == 1 and not scaling.coherent


def folded(optics: Optics, scaling: Scaling) -> bool:
    return scaling.gain.shape[1] == 1 and scaling.by_tile and _plain(optics, scaling)


def reused(optics: Optics, scaling: Scaling) -> bool:
    long = optics.tiles.shape[2] >= _LEAST_TILES and not optics.shared_light
    return long and _plain(optics, scaling) and not folded(optics, scaling)
