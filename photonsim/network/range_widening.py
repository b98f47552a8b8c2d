"""Widening the ranges that a die far from its twin overflows.

Ranges are fitted on a digital pass. Such a die gives other activations, above all with weights that were
trained in situ to undo it, so the pass is repeated on the hardware, as a laboratory would check its gains.
"""

import warnings

from torch import Tensor

from photonsim.network.interception import Interceptor
from photonsim.network.observation import as_deployed
from photonsim.network.runtime import Runtime
from photonsim.nn.encoding import Observed
from photonsim.nn.geometry import Geometry, matrices
from photonsim.nn.tally import ClippingWarning

_OVERFLOWING = 0.025  # the share of inputs or sums, beyond those that were meant to clip
_ADC_GROWTH, _TRIES = 1.5, 12


class _Widener(Interceptor):
    """It changes nothing of a layer but its ranges."""

    def _activation_key(self) -> int:
        return 0  # the same draw for every seed, and it leaves no mark

    def multiply(
        self, name: str | None, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> Tensor:
        exact = super().multiply(None, x, weight, bias, geometry)
        if name is None or name not in self.runtime.observation.uses or not exact.numel():
            return exact
        layer, windows = self.runtime.layer(name), geometry.windows(x)
        if not layer.lit and layer.encoding.overflowing(windows) > _OVERFLOWING:
            layer.fit(Observed.of(windows), matrices(weight, geometry.groups))
        for _ in range(_TRIES):
            stand_in, ranges = layer.copied(), layer.encoding.ranges
            output = stand_in(x, weight, bias, geometry, training=False, with_gradients=False)
            clipped = stand_in.tally.clipped_sums - layer.tally.clipped_sums
            if clipped <= (2 * ranges.adc_clipping + _OVERFLOWING) * (stand_in.tally.sums - layer.tally.sums):
                break
            layer.state.encoding = layer.encoding.with_ranges(adc=ranges.adc * _ADC_GROWTH)
        return output


def widen_ranges(runtime: Runtime) -> None:
    args, kwargs = runtime.inputs.suited_to(runtime.root)
    with as_deployed(runtime.root), warnings.catch_warnings(action="ignore", category=ClippingWarning):
        _Widener(runtime).run(runtime.root, *args, **kwargs)
