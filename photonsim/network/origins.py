"""Telling weights from activations while a model runs, and naming them."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor, nn

# Their other arguments lend only a dtype, a device or a shape.
_FIRST_ARGUMENT_ONLY = {Tensor.to, Tensor.type_as, Tensor.expand_as, Tensor.view_as, Tensor.reshape_as}
_REPARAMETRIZED = re.compile(r"parametrizations\.(\w+)\.original\d*$")


class Origin(NamedTuple):
    name: str  # of the parameter or buffer
    tensor: Tensor
    trained: bool  # whether a parameter, rather than buffers alone, went into it


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for entry in value:
            yield from tensors_in(entry)


class Origins:
    """For one forward pass: the tensors that come from parameters and buffers alone."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._known: dict[
            int, tuple[Tensor, Origin]
        ] = {}  # each tensor is held, so that its id stays its own

    @cached_property
    def _parameter_names(self) -> dict[int, str]:
        return {id(parameter): name for name, parameter in self._root.named_parameters()}

    def enter(self, name: str, module: nn.Module) -> None:
        """A module's own tensors take its name, so that a tied weight is a layer of each module that uses it."""
        prefix = f"{name}." if name else ""
        pruned = {"weight": vars(module).get("weight")}  # pruning and the older norms leave a plain attribute
        for tensors, trained in ((module._buffers, False), (module._parameters, True), (pruned, True)):
            for key, tensor in tensors.items():
                if isinstance(tensor, Tensor):
                    self._known[id(tensor)] = tensor, Origin(prefix + key, tensor, trained)

    def of(self, tensor: Tensor) -> Origin | None:
        if known := self._known.get(id(tensor)):
            return known[1]
        if isinstance(tensor, nn.Parameter) and (name := self._parameter_names.get(id(tensor))):
            return Origin(name, tensor, True)
        return None

    def record(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        """Follow one call of torch."""
        results = list(tensors_in(args[0] if function is Tensor.__setitem__ else result))
        if not results:
            return
        best = None
        for tensor in tensors_in(args[:1] if function in _FIRST_ARGUMENT_ONLY else (args, *kwargs.values())):
            if (origin := self.of(tensor)) is None:
                for changed in results:
                    self._known.pop(id(changed), None)
                return
            if best is None or (origin.trained, origin.tensor.numel()) > (best.trained, best.tensor.numel()):
                best = origin
        if best is not None:
            self._known.update({id(tensor): (tensor, best) for tensor in results})


def layer_name(origin: Origin, weight: Tensor) -> str:
    """`fc` for the weight `fc.weight`, however it is parametrized; parts and transposes are marked."""
    name = _REPARAMETRIZED.sub(r"\1", origin.name).removesuffix(".weight")
    whole = origin.tensor
    if weight is whole or weight.untyped_storage().data_ptr() != whole.untyped_storage().data_ptr():
        return name
    if weight.numel() != whole.numel():
        row, column = divmod(weight.storage_offset() - whole.storage_offset(), whole.stride(0))
        rows, columns = (len(weight), weight[0].numel())[:: -1 if _transposed(weight) else 1]
        part = f", {column}:{column + columns}" if columns != whole[0].numel() else ""
        name += f"[{row}:{row + rows}{part}]"
    return f"{name}.T" if _transposed(weight) != _transposed(whole) else name


def _transposed(tensor: Tensor) -> bool:
    return tensor.ndim == 2 and tensor.stride(0) < tensor.stride(1)
