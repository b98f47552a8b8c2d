"""What a photonic layer keeps between its calls.

While it trains on an accelerator, the numbers that depend on its data are scalars on that device.
"""

from dataclasses import dataclass

from photonsim.kernels.scalars import Scalar, read
from photonsim.nn.ranges import Ranges


@dataclass
class Tally:
    """What a layer has done since it was compiled."""

    calls: int = 0  # also the counter of its noise
    passes: int = 0
    vectors: int = 0  # over all passes
    programmings: int = 0
    inputs: int = 0
    clipped_inputs: int = 0
    sums: int = 0
    clipped_sums: int = 0

    def add(self, **amounts: Scalar) -> None:
        counts = vars(self)
        for name, amount in amounts.items():
            counts[name] = counts[name] + amount  # `+=` would change a tensor that a copy shares


@dataclass
class LayerState:
    """All that decides a layer's next output, beside its weights, its controls and the hardware."""

    ranges: Ranges | None = None
    dropout_gain: float | None = None  # if an MZM's light is its input: what dropout multiplies that by
    steps: int = 0  # of training
    last_peak: float = 0.0  # the largest input of the last of them
    recent_peak: float = 0.0  # the largest input in training since the ranges were fitted
    recent_clipping: float = 0.0  # the share of sums that the ADC clipped in the last training call
    fingerprint: int | None = None  # of the weights that the controls were solved for
    solved_clip: float | None = None  # and their clip


def read_back(record: Tally | LayerState) -> None:
    """Bring its numbers to the host."""
    for name, value in vars(record).items():
        setattr(record, name, Ranges(*map(read, value)) if isinstance(value, Ranges) else read(value))
