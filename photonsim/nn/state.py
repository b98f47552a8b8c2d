"""What a photonic layer keeps between its calls, and how its encoding follows training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from photonsim.kernels import streams
from photonsim.nn.encoding import Encoding, Extremes, Ranges, restored

_REFIT_AFTER = (4, 16)  # training steps
_SHORTEST_GAP, _LONGEST_GAP = 64, 512  # between later fits
_ADC_GROWTH = 1.3


def call_key(seed: int, name: str, call: int) -> int:
    """Of the noise of one call of a layer or an activation. Each rank has its own."""
    return streams.key(
        seed, name, dist.get_rank() if dist.is_available() and dist.is_initialized() else 0, call
    )


def _gap(steps: int) -> int:
    """Two fits for each doubling of the steps, since weights change ever more slowly. For a small layer, a
    fit takes as long as thirty steps."""
    return min(max(_SHORTEST_GAP, (1 << steps.bit_length()) // 4), _LONGEST_GAP)


@dataclass
class LayerState:
    """All that decides a layer's next output, beside its weights, its controls and the hardware."""

    encoding: Encoding | None = None
    dropout_gain: float | None = None  # if an MZM's light is its input: what dropout multiplies that by
    first_core: int = 0
    steps: int = 0  # of training
    last_peak: float = 0.0  # the largest input of the last of them
    recent_peak: float = 0.0  # the largest input in training since the ranges were fitted
    recent_clipping: float = 0.0  # the share of sums that the ADC clipped in the last training call
    shared: bool = False  # whether all ranks have had the same encoding since it was fitted
    fingerprint: int | None = None  # of the weights that the controls were solved for
    solved_for: float | None = None  # and their encoding's `control_key`

    def saved(self) -> dict[str, Any]:
        return vars(self) | {"encoding": self.encoding and self.encoding.saved()}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "LayerState":
        return replace(cls(**saved), encoding=saved["encoding"] and restored(saved["encoding"]))

    def follow(
        self, extremes: Extremes | None, changed: bool, refit: Callable[[float], None], device: torch.device
    ) -> None:
        """In training, ranges grow at once, and are fitted afresh every so many steps."""
        peak = 0.0 if extremes is None else extremes.peak
        stepped = changed or peak != self.last_peak  # if the layer is frozen, by its inputs
        self.steps += stepped
        self.recent_peak, self.last_peak = max(self.recent_peak, peak), peak
        if (changed and self.steps in _REFIT_AFTER) or (stepped and self.steps % _gap(self.steps) == 0):
            refit(self.recent_peak)
        assert self.encoding is not None
        if extremes is not None and self.dropout_gain is None:
            self.encoding = self.encoding.holding(extremes)
        if self.recent_clipping > 2 * (ranges := self.encoding.ranges).adc_clipping + 0.002:
            self.encoding = self.encoding.with_ranges(adc=ranges.adc * _ADC_GROWTH)
        if (ddp := DistributedDataParallel._get_active_ddp_module()) is not None:
            self.encoding = self._agreed(self.encoding, ddp.process_group, device)

    def _agreed(self, encoding: Encoding, group: dist.ProcessGroup, device: torch.device) -> Encoding:
        """The widest ranges of all ranks. After a fit, all else is taken from the first rank."""
        widest = torch.tensor([*encoding.ranges, not self.shared], dtype=torch.float64, device=device)
        dist.all_reduce(widest, dist.ReduceOp.MAX, group)
        *ranges, unshared = widest.tolist()
        if unshared:
            sent = [encoding.saved()]
            dist.broadcast_object_list(sent, group=group, device=device, group_src=0)
            encoding, self.shared = restored(sent[0]), True
        return encoding.with_ranges(**dict(zip(Ranges._fields, ranges, strict=True)))
