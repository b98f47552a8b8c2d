"""RNN, GRU and LSTM layers and cells. Their matrices run on the chip; gates and states are digital."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from photonsim.network.operations.products import linear
from photonsim.nn.weight_changes import weights_held

if TYPE_CHECKING:
    from photonsim.network.interception import Interceptor

State = tuple[Tensor, ...]  # the hidden state, and for an LSTM the cell state
Step = Callable[[Tensor, Tensor, State], State]  # from the products of the input and of the hidden state


def _lstm(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    admit, forget, candidate, emit = (of_input + of_hidden).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _gru(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    gates = 2 * state[0].shape[-1]
    reset, keep = (of_input[:, :gates] + of_hidden[:, :gates]).sigmoid().chunk(2, -1)
    candidate = (of_input[:, gates:] + reset * of_hidden[:, gates:]).tanh()
    return (candidate + keep * (state[0] - candidate),)


STEPS: dict[str, Step] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda of_input, of_hidden, _: ((of_input + of_hidden).tanh(),),
    "rnn_relu": lambda of_input, of_hidden, _: ((of_input + of_hidden).relu(),),
}


def _state(hx: Tensor | Sequence[Tensor]) -> State:
    return (hx,) if isinstance(hx, Tensor) else tuple(hx)


def cell(
    step: Step,
    chip: "Interceptor",
    input: Tensor,
    hx: Tensor | Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Any:
    state = _state(hx)
    chip.note_batch(len(input), None)
    if chip.name_of(w_ih) is None or any(part.shape != (len(input), w_hh.shape[1]) for part in state):
        return NotImplemented
    state = step(linear(chip, input, w_ih, b_ih), linear(chip, state[0], w_hh, b_hh), state)
    return state[0] if isinstance(hx, Tensor) else state


def network(step: Step, chip: "Interceptor", input: Tensor, *args: Any) -> Any:
    """A padded batch is run as a packed one whose sequences are all of one length."""
    if not isinstance(args[2], bool):
        sizes = args[0].tolist()
        chip.note_batch(sizes[0], len(sizes))
        return _layers(step, chip, input, sizes, *args[1:])
    *options, batch_first = args
    x = input.transpose(0, 1) if batch_first else input
    length, batch = x.shape[:2]
    chip.note_batch(batch, length)
    chip.same_light(input, rows := x.flatten(0, 1))
    if not x.numel() or (result := _layers(step, chip, rows, [batch] * length, *options)) is NotImplemented:
        return NotImplemented
    output = result[0].unflatten(0, (length, batch))
    return output.transpose(0, 1) if batch_first else output, *result[1:]


def _layers(
    step: Step,
    chip: "Interceptor",
    x: Tensor,
    sizes: list[int],
    hx: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
) -> Any:
    if chip.name_of(weights[0]) is None:
        return NotImplemented
    directions, finals = 1 + bidirectional, []
    each = len(weights) // (layers * directions)
    for layer in range(layers):
        if layer:
            x = functional.dropout(x, dropout, training)
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            w_ih, w_hh, *rest = weights[index * each : (index + 1) * each]
            b_ih, b_hh = rest[:2] if has_biases else (None, None)
            order = slice(None, None, -1 if index % directions else 1)
            hidden, final = _sweep(
                step,
                linear(chip, x, w_ih, b_ih).split(sizes)[order],
                tuple(part[index] for part in _state(hx)),
                partial(linear, chip, weight=w_hh, bias=b_hh),
                partial(linear, chip, weight=rest[-1]) if len(rest) % 2 else None,
            )
            outputs.append(torch.cat(hidden[order]))
            finals.append(final)
        x = torch.cat(outputs, -1)
    return x, *map(torch.stack, zip(*finals, strict=True))


@weights_held()
def _sweep(
    step: Step,
    of_inputs: Sequence[Tensor],
    state: State,
    recur: Callable[[Tensor], Tensor],
    project: Callable[[Tensor], Tensor] | None,
) -> tuple[list[Tensor], State]:
    """Each step's output, and the last state. A sequence that has no input at a step keeps its state."""
    outputs = []
    for of_input in of_inputs:
        active = len(of_input)
        new = step(of_input, recur(state[0][:active]), tuple(part[:active] for part in state))
        if project is not None:
            new = project(new[0]), new[1]
        outputs.append(new[0])
        if active < len(state[0]):
            new = tuple(torch.cat([part, old[active:]]) for part, old in zip(new, state, strict=True))
        state = new
    return outputs, state
