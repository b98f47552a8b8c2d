"""Taking over a model's multiplies as it runs.

A compiled model keeps its own modules and their code. While any of them runs, a torch function mode sees
each call of torch, and sends those that multiply by weights to the chip. So subclasses, parametrizations,
tied weights and calls of `F.linear` need no conversion of their own, and PyTorch's fused Transformer path,
which stands aside for such a mode, cannot skip the chip.
"""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import CodeType, FrameType, MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.kernels.threads import eager
from photonsim.network import chains, checkpoints
from photonsim.network.inputs import Inputs
from photonsim.network.operations import OPERATIONS
from photonsim.network.origins import Origin, Origins, Source
from photonsim.network.runtime import Runtime
from photonsim.nn.geometry import Geometry
from photonsim.nn.modulated import Activations, Curve
from photonsim.nn.state import call_key

_current: ContextVar["Interceptor | None"] = ContextVar("interceptor", default=None)


class Scope:
    """Stands in for the `forward` of each module of a compiled model."""

    def __init__(self, runtime: Runtime, name: str, module: nn.Module) -> None:
        self.runtime, self.name, self.module = runtime, name, module
        self.makes_weights = "parametrizations" in name.split(".")
        own = vars(module).get("forward")
        self.own: Callable[..., Any] | None = own.own if isinstance(own, Scope) else own
        vars(module).update(
            _replicate_for_data_parallel=_refuse_replica, __prepare_scriptable__=_refuse_graph
        )
        if module is runtime.root:
            vars(module)["extra_repr"] = self._extra_repr

    def _extra_repr(self) -> str:
        """So that a compiled model prints where it runs."""
        hardware, own = self.runtime.hardware, type(self.module).extra_repr(self.module)
        where = f"simulated die {hardware.target.seed}" if isinstance(hardware.target, Die) else "a bench"
        chip = f"chip={hardware.datasheet.name} ({where}), encoding={self.runtime.scheme}"
        return f"{own}, {chip}" if own else chip

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.own or MethodType(type(self.module).forward, self.module)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    @property
    def __code__(self) -> CodeType:
        return self.__wrapped__.__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        interceptor = None if torch.compiler.is_dynamo_compiling() else _current.get()
        if interceptor is not None and interceptor.runtime is self.runtime:
            return interceptor.within(self, self.__wrapped__, args, kwargs)
        return self._outermost(*args, **kwargs)

    @eager
    def _outermost(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch._C._is_tracing() or torch.compiler.is_exporting():
            _refuse_graph()
        if self.runtime.pending:
            self.runtime.refitted(Inputs(args, kwargs) if self.module is self.runtime.root else None)
        if self.runtime.hardware.exact and not self.runtime.metered:
            return self.__wrapped__(*args, **kwargs)
        interceptor = Interceptor(self.runtime)
        if not kwargs and (links := chains.links(self, args)) is not None:
            return interceptor.through(links, *args)
        return interceptor.run(interceptor.within, self, self.__wrapped__, args, kwargs)


def _refuse_graph() -> NoReturn:
    raise InputError(
        "a model on a chip cannot be traced, scripted or exported, since a graph would not hold the chip "
        "or its noise; use the model from before ps.compile"
    )


def _refuse_replica() -> NoReturn:
    raise InputError(
        "nn.DataParallel cannot copy a model on a chip to several GPUs; use DistributedDataParallel"
    )


def is_compiled(model: nn.Module) -> bool:
    return any(isinstance(vars(module).get("forward"), Scope) for module in model.modules())


def runtime_of(sim: nn.Module) -> Runtime:
    """The runtime of a compiled model, also through a wrapper such as DistributedDataParallel."""
    for module in sim.modules() if isinstance(sim, nn.Module) else ():
        if isinstance(scope := vars(module).get("forward"), Scope):
            return scope.runtime
    raise InputError(f"this {type(sim).__name__} is not compiled: pass the model that ps.compile returned")


class Interceptor(TorchFunctionMode):
    """One forward pass of a compiled model."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.scopes: list[Scope] = []
        self.neuron_dim: int | None = None  # of the latest layer's output

    def run(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.origins = Origins(self.runtime.root, self.runtime.names.stored)
        token = _current.set(self)
        try:
            with self:
                return forward(*args, **kwargs)
        finally:
            _current.reset(token)
            self.origins.keep_cached()

    def through(self, links: list[tuple[Scope, chains.Link]], x: Tensor) -> Tensor:
        """In place of `run`."""
        for scope, link in links:
            self.scopes = [scope]
            x = link(self, scope, x)
        return x

    def within(self, scope: Scope, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.scopes.append(scope)
        try:
            self.origins.enter(scope.name, scope.module)
            return function(*args, **kwargs)
        finally:
            self.scopes.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operation = OPERATIONS.get(func)
        if operation is not None and self.scopes and not self.scopes[-1].makes_weights:
            result = operation(self, *args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        self.origins.record(getattr(func, "__name__", ""), args, kwargs, result)
        return result

    def name_of(self, weight: Tensor, origin: Origin | None = None, groups: int = 1) -> str | None:
        """The photonic layer that `weight` makes, or None if it is no weight or is to stay digital.
        An operation that has rearranged a weight gives its `origin`."""
        origin, digital = origin or self.origins.of(weight), self.runtime.digital
        if origin is None:  # it may be the module's own, mixed with an outside tensor
            own = self.scopes[-1].module._parameters.get("weight")
            origin = self.origins.of(own) if own is not None and own.shape == weight.shape else None
        if origin is None or origin.source == Source.CONSTANT or not weight.is_floating_point():
            return None
        name = self.runtime.names.of(origin, weight, groups)
        if digital and (self.scopes[-1].name in digital or origin.name.rpartition(".")[0] in digital):
            return None
        return name

    def multiply(
        self, name: str | None, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> Tensor:
        """Apply a weight on the chip, as the layer `name`; or digitally, if it has none."""
        recomputations = checkpoints.in_progress(self._resumed)
        self.neuron_dim = geometry.neuron_dim
        if name is None:
            return geometry.exact(x, weight, bias)
        layer = checkpoints.as_first_called(self.runtime.layer(name))
        with_gradients = torch.is_grad_enabled() or bool(recomputations)  # a checkpoint takes them later
        output = layer(x, weight, bias, geometry, self.scopes[-1].module.training, with_gradients)
        for recomputation in recomputations:
            recomputation.remember(layer)
        return output

    def _resumed(self, frame: FrameType | None, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, to be run later in the module that was running at `frame`."""
        while frame is not None and frame.f_code is not Interceptor.within.__code__:
            frame = frame.f_back
        return (
            function
            if frame is None
            else partial(_resume, frame.f_locals["scope"], self.neuron_dim, function)
        )

    def activate(self, u: Tensor, curve: Curve, dim: int | None) -> Tensor:
        recomputations, hardware = checkpoints.in_progress(self._resumed), self.runtime.hardware
        ideal = "modulator" not in hardware.impairments and hardware.activations.readout is None
        if ideal or self.scopes[-1].name in self.runtime.digital or not u.numel():
            return curve.forward(u)
        if dim is None:
            dim = (
                self.neuron_dim if self.neuron_dim and -self.neuron_dim <= u.ndim else 1 if u.ndim > 3 else -1
            )
        key = checkpoints.first_key(self._activation_key)
        for recomputation in recomputations:
            recomputation.remember_key(key)
        return self._activations()(u, curve, dim, key)

    def _activation_key(self) -> int:
        """Of the noise of the next activation in this module."""
        name, calls = self.scopes[-1].name, self.runtime.activation_calls
        calls[name] += 1
        return call_key(self.runtime.noise, f"{name} (activation)", calls[name])

    def _activations(self) -> Activations:
        return self.runtime.hardware.activations

    def same_light(self, source: Tensor, rearranged: Tensor) -> None:
        """An operation has padded or reshaped its input before multiplying; an observer takes note."""

    def note_batch(self, samples: int | None, length: int | None) -> None:
        """An operation knows its input's layout: `samples` sequences of this `length`, or with no samples, an
        unbatched input whose first axis has this length. An observer takes note."""


def _resume(scope: Scope, neuron_dim: int | None, function: Callable[..., Any], /, *args: Any) -> Any:
    interceptor = Interceptor(scope.runtime)
    interceptor.neuron_dim = neuron_dim
    return interceptor.run(interceptor.within, scope, function, args, {})
