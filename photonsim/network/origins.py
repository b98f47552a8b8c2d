"""Telling weights from activations while a model runs."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.utils import parametrize

# Their other arguments lend only a dtype, a device or a shape.
_FIRST_ARGUMENT_ONLY = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
_BLANK = {
    form.format(kind)
    for kind in ("empty", "zeros", "ones", "full", "rand", "randn", "tensor")
    for form in ("new_{}", "{}_like")
} | {"new", "lift_fresh"}


class Source(IntEnum):
    """A tensor computed from several takes the highest."""

    CONSTANT = 0  # made in the pass from no tensor, as zeros or noise are
    ATTRIBUTE = 1
    BUFFER = 2
    PARAMETER = 3


class Origin(NamedTuple):
    source: Source
    name: str
    tensor: Tensor | None  # that has the name

    @property
    def rank(self) -> tuple[int, int]:
        return self.source, 0 if self.tensor is None else self.tensor.numel()


_CONSTANT = Origin(Source.CONSTANT, "", None)
_BUFFER, _PARAMETER = Source.BUFFER, Source.PARAMETER  # an enum's attributes are slow to look up


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for entry in value:
            yield from tensors_in(entry)


class Origins:
    """For one forward pass: the tensors that owe nothing to its inputs. All others are activations."""

    def __init__(self, root: nn.Module, stored: dict[Any, str]) -> None:
        """`stored` holds what `keep_attributes` and `keep_cached` found in earlier passes."""
        self._modules, self._stored = list(root.named_modules()), stored
        # A tensor is held, so that its id stays its own. Few are asked for, so each `Origin` is made then.
        self._known: dict[int, tuple[Tensor, Source, str, str, Tensor | None]] = {}
        for name, module in reversed(self._modules):
            self.enter(name, module)
        for key, tensor in parametrize._cache.items():
            if tensor is not None and key in stored:
                self._known[id(tensor)] = tensor, Source.PARAMETER, "", stored[key], tensor

    def enter(self, name: str, module: nn.Module) -> None:
        """A module's own tensors take its name, so a tied weight is a layer of each module that uses it."""
        known, parameters = self._known, module._parameters
        for key, tensor in module._buffers.items():
            if tensor is not None:
                known[id(tensor)] = tensor, _BUFFER, name, key, tensor
        for key, tensor in parameters.items():
            if tensor is not None:
                known[id(tensor)] = tensor, _PARAMETER, name, key, tensor
        for key, tensor in _attributes(module):
            # Pruning and the older norms compute a weight before the module runs, and leave it here.
            if f"{key}_orig" in parameters or f"{key}_v" in parameters:
                known[id(tensor)] = tensor, _PARAMETER, name, key, tensor
            elif (stored := self._stored.get(_joined(name, key))) is not None:
                known.setdefault(id(tensor), (tensor, _PARAMETER, "", stored, tensor))
            else:
                known.setdefault(id(tensor), (tensor, Source.ATTRIBUTE, name, key, tensor))

    def of(self, tensor: Tensor) -> Origin | None:
        if (known := self._known.get(id(tensor))) is None:
            return None
        _, source, module, key, named = known
        return Origin(source, _joined(module, key), named)

    def weight(self, tensor: Tensor) -> Origin | None:
        """Its origin, if a parameter went into it."""
        origin = self.of(tensor)
        return origin if origin and origin.source == Source.PARAMETER else None

    def record(self, function: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """Follow one call of torch."""
        written = args[0] if function == "__setitem__" else result
        plain = args and type(written) is type(args[0]) is Tensor and function not in _BLANK
        if plain and id(args[0]) not in self._known and id(written) not in self._known:
            return  # most calls make one activation of another
        results = [written] if type(written) is Tensor else list(tensors_in(written))
        if not results:
            return
        best = _CONSTANT
        operands = args[:1] if function in _FIRST_ARGUMENT_ONLY else (args, *kwargs.values())
        for tensor in () if function in _BLANK else tensors_in(operands):
            if (origin := self.of(tensor)) is None:
                for changed in results:
                    self._forget(changed)
                return
            if origin.rank > best.rank:
                best = origin
        self._known.update({id(tensor): (tensor, best.source, "", *best[1:]) for tensor in results})

    def _forget(self, tensor: Tensor | None) -> None:
        """An activation was written into `tensor`, and so into any that it is a view of."""
        if tensor is not None and id(tensor) in self._known and not isinstance(tensor, nn.Parameter):
            del self._known[id(tensor)]
            self._forget(tensor._base)

    def keep_attributes(self) -> None:
        """Note the attributes that now hold a computed weight, which later passes may use as it is."""
        for name, module in self._modules:
            self._keep((_joined(name, key), tensor) for key, tensor in _attributes(module))

    def keep_cached(self) -> None:
        """Likewise for the weights that `parametrize.cached` holds."""
        if parametrize._cache:
            self._keep(parametrize._cache.items())

    def _keep(self, places: Iterable[tuple[Any, Tensor | None]]) -> None:
        for place, tensor in places:
            if tensor is not None and (origin := self.weight(tensor)):
                self._stored[place] = origin.name


def _joined(module: str, key: str) -> str:
    return f"{module}.{key}" if module else key


def _attributes(module: nn.Module) -> list[tuple[str, Tensor]]:
    # Not isinstance, which is several times slower for a class with Tensor's metaclass.
    if Tensor not in map(type, vars(module).values()):
        return []
    return [(key, value) for key, value in vars(module).items() if type(value) is Tensor]
