"""Watching one digital pass of a compiled model: what each layer is given, and what stays off the chip."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from photonsim.kernels.placement import device_of, forked
from photonsim.network.digital_macs import MacCounter
from photonsim.network.inputs import Inputs
from photonsim.network.interception import Interceptor
from photonsim.network.light_tracing import Light
from photonsim.network.model_checks import modes_kept, taking
from photonsim.network.origins import Origin, Origins
from photonsim.network.runtime import Runtime
from photonsim.nn.encoding import Observed
from photonsim.nn.encoding.choice import may_fix_a_range
from photonsim.nn.geometry import Geometry, matrices
from photonsim.nn.modulated import Activations, Curve


@dataclass
class Use:
    """Of one photonic layer, over all its calls."""

    weight: Tensor  # no view of it, which `weight_changes` would take for a way to write to it
    groups: int
    seen: Observed
    dropout_gain: float | None  # as in `LayerState`
    vectors: int
    calls: int = 1

    @property
    def weights(self) -> Tensor:
        return matrices(self.weight, self.groups)


class DigitalWork(NamedTuple):
    module: str
    operation: str
    uses_weights: bool


@dataclass
class Observation:
    samples: int
    modules: list[nn.Module]  # that the model then had
    uses: dict[str, Use] = field(default_factory=dict)
    digital_macs: Counter[DigitalWork] = field(default_factory=Counter)
    activations: int = 0  # values that photonic activations put out


class _Observer(Interceptor):
    """Computes exactly but for the twin's activations: ranges owe nothing to the die or to the seed."""

    def __init__(self, runtime: Runtime, inputs: Inputs) -> None:
        super().__init__(runtime)
        self.observation, self._light = Observation(inputs.samples, [*runtime.root.modules()]), Light()
        self._inputs: Inputs | None = inputs  # until an operation has shown their layout
        self._function: str | None = None  # of torch, in progress; None in TorchScript
        self._on_chip = False

    def count(self, operator: str, macs: int, weight: Origin | None) -> None:
        if macs and not self._on_chip:
            module = self._module_name
            if self._function is None and weight is not None and weight.name:  # a script has no scopes
                module = weight.name.rpartition(".")[0]
            work = DigitalWork(module, self._function or operator, weight is not None)
            self.observation.digital_macs[work] += macs

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outer, self._function = self._function, getattr(func, "__name__", "?").strip("_")
        try:
            result = super().__torch_function__(func, types, args, kwargs)
        finally:
            self._function = outer
        self._light.record(func, args, kwargs or {}, result)
        return result

    def note_batch(self, samples: int | None, length: int | None) -> None:
        if self._inputs is not None:
            self.observation.samples, self._inputs = self._inputs.samples_given(samples, length), None

    @property
    def _module_name(self) -> str:
        return self.scopes[-1].name if self.scopes else ""

    def same_light(self, source: Tensor, rearranged: Tensor) -> None:
        self._light.mark(rearranged, self._light.gain(source))

    def multiply(
        self, name: str | None, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> Tensor:
        self._on_chip = name is not None
        output = super().multiply(None, x, weight, bias, geometry)
        self._on_chip = False
        if name is not None and x.numel() and weight.numel():
            windows, uses = geometry.windows(x), self.observation.uses
            # This is no work of the model's, and is slow to watch. Another device may itself be a mode.
            with torch._C._DisableTorchDispatch() if x.is_cpu else nullcontext():
                seen = Observed.of(windows, may_fix_a_range(self.runtime.scheme, self.runtime.hardware.chip))
            kept = weight if isinstance(weight, nn.Parameter) else weight.detach()
            use = Use(kept, geometry.groups, seen, self._light.gain(x), windows.count)
            if earlier := uses.get(name):
                use.seen, use.vectors, use.calls = (
                    earlier.seen + use.seen,
                    earlier.vectors + use.vectors,
                    earlier.calls + 1,
                )
                use.dropout_gain = use.dropout_gain if use.dropout_gain == earlier.dropout_gain else None
            uses[name] = use
        return output

    def activate(self, u: Tensor, curve: Curve, dim: int | None) -> Tensor:
        light = super().activate(u, curve, dim)
        if self._module_name not in self.runtime.digital:
            self.observation.activations += light.numel()
            self._light.mark(light, 1.0 if self.runtime.hardware.chip.readout == "analog" else None)
        return light

    def _activation_key(self) -> int:
        return 0  # the same draw for every seed, and it leaves no mark

    def _activations(self) -> Activations:
        return self.runtime.hardware.believed_activations


@contextmanager
def as_deployed(model: nn.Module) -> Iterator[None]:
    """In `eval()`, with no gradients. The model's modes and buffers and torch's generator are left alone."""
    with modes_kept(model), torch.inference_mode(False), torch.no_grad(), forked(device_of(model)):
        for module in model.modules():
            module.training = False
        yield


def observe(runtime: Runtime, inputs: Inputs) -> Observation:
    model, observer = runtime.root, _Observer(runtime, inputs)
    args, kwargs = inputs.suited_to(model)
    counter = MacCounter(Origins(model, runtime.names.stored), observer.count)
    with taking(inputs.shapes), as_deployed(model), counter:
        observer.run(model, *args, **kwargs)
    observer.origins.keep_attributes()
    return observer.observation
