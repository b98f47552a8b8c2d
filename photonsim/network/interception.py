"""Taking over a model's multiplies as it runs.

A compiled model keeps its own modules and their code. While any of them runs, a torch function mode sees
each call of torch, and sends those that multiply by weights to the chip. So subclasses, parametrizations,
tied weights and calls of `F.linear` need no conversion of their own, and PyTorch's fused Transformer path,
which stands aside for such a mode, cannot skip the chip.
"""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from types import MethodType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from photonsim.chip.modulators import Modulators
from photonsim.errors import InputError
from photonsim.network.operations import OPERATIONS
from photonsim.network.origins import Origins, layer_name
from photonsim.network.runtime import Runtime
from photonsim.nn.activation import mzm
from photonsim.nn.geometry import Geometry
from photonsim.nn.modulated import modulated

_current: ContextVar["Interceptor | None"] = ContextVar("interceptor", default=None)


class Scope:
    """Stands in for the `forward` of each module of a compiled model."""

    def __init__(self, runtime: Runtime, name: str, module: nn.Module) -> None:
        self.runtime, self.name, self.module = runtime, name, module
        own = vars(module).get("forward")
        self._own: Callable[..., Any] | None = own._own if isinstance(own, Scope) else own

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self._own or MethodType(type(self.module).forward, self.module)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        interceptor = _current.get()
        if interceptor is None or interceptor.runtime is not self.runtime:
            if self.runtime.hardware.exact:
                return self.__wrapped__(*args, **kwargs)
            return Interceptor(self.runtime).run(self, *args, **kwargs)
        interceptor.scopes.append(self)
        try:
            interceptor.origins.enter(self.name, self.module)
            return self.__wrapped__(*args, **kwargs)
        finally:
            interceptor.scopes.pop()


def runtime_of(sim: nn.Module) -> Runtime:
    """The runtime of a compiled model, also through a wrapper such as DistributedDataParallel."""
    for module in sim.modules() if isinstance(sim, nn.Module) else ():
        if isinstance(scope := vars(module).get("forward"), Scope):
            return scope.runtime
    raise InputError(f"this {type(sim).__name__} is not compiled: pass the model that ps.compile returned")


class Interceptor(TorchFunctionMode):
    """One forward pass of a compiled model."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.origins = runtime, Origins(runtime.root)
        self.scopes: list[Scope] = []
        self.neuron_dim: int | None = None  # of the latest layer's output

    def run(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        token = _current.set(self)
        try:
            with self:
                return forward(*args, **kwargs)
        finally:
            _current.reset(token)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operation = OPERATIONS.get(func) if self.scopes else None
        if operation is not None and (result := operation(self, *args, **kwargs)) is not NotImplemented:
            return result
        result = func(*args, **kwargs)
        self.origins.record(func, args, kwargs, result)
        return result

    def name_of(self, weight: Tensor) -> str | None:
        """The photonic layer that `weight` makes, or None if it is no weight or is to stay digital."""
        scope, origin = self.scopes[-1], self.origins.of(weight)
        own = scope.module._parameters.get("weight")
        if origin is None and own is not None and own.shape == weight.shape:  # mixed with constants or noise
            origin = self.origins.of(own)
        if origin is None or not weight.is_floating_point() or scope.name in self.runtime.digital:
            return None
        return None if origin.name.rpartition(".")[0] in self.runtime.digital else layer_name(origin, weight)

    def multiply(
        self, name: str | None, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> Tensor:
        """Apply a weight on the chip, as the layer `name`; or digitally, if it has none."""
        self.neuron_dim = geometry.neuron_dim
        if name is None:
            return geometry.exact(x, weight, bias)
        return self.runtime.layer(name)(x, weight, bias, geometry, self.scopes[-1].module.training)

    def activate(self, u: Tensor, rectify: bool, saturate: bool, dim: int | None) -> Tensor:
        hardware = self.runtime.hardware
        if "modulator" not in hardware.impairments or self.scopes[-1].name in self.runtime.digital:
            return mzm(u, rectify, saturate)
        if dim is None:
            dim = (
                self.neuron_dim if self.neuron_dim and -self.neuron_dim <= u.ndim else 1 if u.ndim > 3 else -1
            )
        return modulated(
            u, self._activations(), Modulators.of(hardware.twin, "activation"), rectify, saturate, dim
        )

    def _activations(self) -> Modulators:
        return self.runtime.hardware.activations

    def same_light(self, source: Tensor, rearranged: Tensor) -> None:
        """An operation has padded or reshaped its input before multiplying; an observer takes note."""
