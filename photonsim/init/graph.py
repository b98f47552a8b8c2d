"""Which layers and modulators feed which, read from autograd's record of one pass."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from photonsim.errors import InputError
from photonsim.init.curve import Transfer
from photonsim.init.layers import NORMS, WEIGHTED, check_built, unit_axis
from photonsim.init.tap import tapped
from photonsim.network.compile import copied_model
from photonsim.network.inputs import Inputs
from photonsim.network.interception import is_compiled


@dataclass(eq=False)
class Node:
    """One call of a layer or of a modulator. Pooling, sums and the like lie between the nodes."""

    name: str
    part: Any
    """A layer, or a modulator's curve."""
    axis: int
    """Of the neurons in its output."""
    sources: list["Node"]
    """In the order of their calls."""
    consumers: list["Node"] = field(default_factory=list)
    ancestors: set["Node"] = field(default_factory=set)
    skips: list["Node"] = field(default_factory=list)
    """If it ends a residual branch: the calls whose outputs its own is joined to."""
    is_output: bool = False

    @property
    def is_modulator(self) -> bool:
        return not isinstance(self.part, WEIGHTED | NORMS)

    @property
    def modulator(self) -> "Node | None":
        """The first that it drives."""
        return next((node for node in self.consumers if node.is_modulator), None)

    @property
    def driver(self) -> "Node | None":
        """Of a modulator: the last layer that feeds it, whose bias sets its bias point."""
        layers = [node for node in self.sources if not node.is_modulator]
        return layers[-1] if layers and self.is_modulator else None


@dataclass(frozen=True)
class Graph:
    """The calls that a model makes on a batch, in their order."""

    model: nn.Module
    inputs: Inputs
    nodes: list[Node]

    @classmethod
    def of(cls, model: nn.Module, inputs: Any, real: Callable[[Transfer], Transfer]) -> "Graph":
        """`real` gives the curve that stands in for each modulator's own."""
        batch = Inputs.of(inputs)
        nodes: list[Node] = []
        makers: dict[Any, int] = {}

        def sources_of(*tensors: Tensor) -> list[Node]:
            pending, seen = [tensor.grad_fn for tensor in tensors], set()
            while pending:
                if (step := pending.pop()) is not None and step not in seen:
                    seen.add(step)
                    pending += [] if step in makers else [before for before, _ in step.next_functions]
            return [nodes[index] for index in sorted(makers[step] for step in seen if step in makers)]

        def note(name: str, part: Any, x: Tensor, forward: Transfer) -> Tensor:
            node = Node(name, part, -1, sources_of(x))
            if node.is_modulator:
                node.part, node.axis = real(part), node.sources[-1].axis if node.sources else -1
            else:
                node.axis = unit_axis(part)
            for source in node.sources:
                source.consumers.append(node)
                node.ancestors |= {source, *source.ancestors}
            _mark_branches(node.sources)
            output = forward(x).detach().requires_grad_().clone()
            makers[output.grad_fn] = len(nodes)
            nodes.append(node)
            return output

        with torch.enable_grad():
            result = tapped(model, batch, note)
        last = sources_of(*(leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)))
        _mark_branches(last)
        for node in last:
            node.is_output = True
        return cls(model, batch, nodes)

    def replay(self, visit: Callable[[Node, Tensor, Transfer], Tensor]) -> Any:
        """The model's output, where `visit` carries out each call from its node, input and function."""
        calls = iter(self.nodes)

        def tap(_name: str, _part: Any, x: Tensor, forward: Transfer) -> Tensor:
            node = next(calls)
            return visit(node, x, node.part if node.is_modulator else forward)

        return tapped(self.model, self.inputs, tap)

    @property
    def branches(self) -> int:
        """How many residual branches there are, or 1 if there is none."""
        return max(1, sum(bool(node.skips) for node in self.nodes))

    @property
    def depth(self) -> float:
        """The modulators that a signal passes. Each of n residual branches carries about 1/n of it."""
        fewest: dict[Node, int] = {}
        most: dict[Node, int] = {}
        for node in self.nodes:
            fewest[node] = node.is_modulator + min((fewest[source] for source in node.sources), default=0)
            most[node] = node.is_modulator + max((most[source] for source in node.sources), default=0)
        last = [node for node in self.nodes if node.is_output] or self.nodes[-1:]
        shortest, longest = min(fewest[node] for node in last), max(most[node] for node in last)
        return max(1.0, shortest + (longest - shortest) / self.branches)


def _mark_branches(joined: list[Node]) -> None:
    for index, node in enumerate(joined):
        if not node.skips and node.ancestors.intersection(joined[:index]):
            node.skips = joined[:index]


def working_copy(model: nn.Module) -> nn.Module:
    """A copy to make passes on, so that an error leaves the model as it was."""
    check_built(model)
    if is_compiled(model):
        raise InputError(
            "this model is compiled; pass the model from before ps.compile, and its chip as chip="
        )
    return copied_model(model)
