"""Running a chain of stock modules straight through. Their code is known, so torch need not be watched.

Watching it, and looking for the weights among a model's tensors, is a fifth of a small network's time.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torchs

from photonsim.network.operations.products import DENSE
from photonsim.network.origins import Origin, Source
from photonsim.nn.activation import MZM, Driver

if TYPE_CHECKING:
    from photonsim.network.interception import Interceptor, Scope

Link = Callable[["Interceptor", "Scope", Tensor], Tensor]


def _linear(chip: "Interceptor", scope: "Scope", x: Tensor) -> Tensor:
    own: Any = scope.module._parameters
    weight = own["weight"]
    name = chip.name_of(weight, Origin(Source.PARAMETER, f"{scope.name}.weight", weight))
    return chip.multiply(name, x, weight, own["bias"], DENSE)


def _modulator(chip: "Interceptor", scope: "Scope", u: Tensor) -> Tensor:
    module: Any = scope.module
    return chip.activate(u, Driver(module.rectify, module.saturate), module.dim)


def _digital(chip: "Interceptor", scope: "Scope", x: Tensor) -> Tensor:
    output: Tensor = scope.__wrapped__(x)
    return output


_DIGITAL = nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.Flatten, nn.Dropout
_LINKS: dict[type, Link] = {nn.Linear: _linear, MZM: _modulator, **dict.fromkeys(_DIGITAL, _digital)}
_STOCK: dict[type, object] = {kind: vars(kind)["forward"] for kind in (nn.Sequential, *_LINKS)}


def _is_stock(scope: "Scope") -> bool:
    kind = type(scope.module)
    return _STOCK.get(kind) is kind.forward and scope.own is None and not scope.makes_weights


def _is_plain(x: Any) -> bool:
    return type(x) in (Tensor, nn.Parameter) and x.layout is torch.strided and not x.is_nested


def _has_hooks(module: nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


def _has_own_matrix(layer: nn.Module) -> bool:
    own: Any = layer._parameters
    return "bias" in own and _is_plain(own.get("weight")) and own["weight"].ndim == 2


def links(root: "Scope", args: tuple[Any, ...]) -> list[tuple["Scope", Link]] | None:
    """What to run in place of `root`, or None if any code but that of the stock modules would run."""
    if type(root.module) is not nn.Sequential or not (
        _is_stock(root) and len(args) == 1 and _is_plain(*args)
    ):
        return None
    found = []
    for module in root.module:
        if (link := _LINKS.get(type(module))) is None or _has_hooks(module):
            return None
        scope = vars(module).get("forward")
        if not (isinstance(scope, type(root)) and scope.runtime is root.runtime and _is_stock(scope)):
            return None
        if link is _linear and not _has_own_matrix(module):
            return None
        found.append((scope, link))
    return None if torchs._has_any_global_hook() else found
