"""Heat that spreads between the rings of a core: x + x·A, for each turn.

The CPU kernel sums in one fixed order. A BLAS library's order depends on the thread count and the batch,
and a change in the last bit can move a heater's DAC by a step.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from photonsim.kernels import replay, simd, threads
from photonsim.kernels.shares import shared_kernel
from photonsim.kernels.simd import LANES, Floats, Vec, floats, fma, inlined, item, load, load_some, store_some

TURNS_AT_ONCE = 64  # which pass a panel of shares while it is in the cache


@inlined
def leak_turns(x: Floats, panels: Floats, out: Floats, begin: int, end: int, cores: int, cells: int) -> None:
    """The turns from `begin` up to `end`, four at a time."""
    columns, stride = -(-cells // LANES), cores * cells
    for panel in range(cores * columns):
        core, column = divmod(panel, columns)
        last, left = (end - 1) * stride + core * cells, cells - column * LANES
        for x0 in range(begin * stride + core * cells, last + 1, 4 * stride):
            x1, x2, x3 = min(x0 + stride, last), min(x0 + 2 * stride, last), min(x0 + 3 * stride, last)
            a = b = c = d = floats(0.0)
            for k in range(cells):
                shares_of_k = load(panels, (panel * cells + k) * LANES)
                a, b = fma(shares_of_k, item(x, x0 + k), a), fma(shares_of_k, item(x, x1 + k), b)
                c, d = fma(shares_of_k, item(x, x2 + k), c), fma(shares_of_k, item(x, x3 + k), d)
            _add(out, x, x0 + column * LANES, a, left)
            _add(out, x, x1 + column * LANES, b, left)
            _add(out, x, x2 + column * LANES, c, left)
            _add(out, x, x3 + column * LANES, d, left)


@inlined
def _add(out: Floats, x: Floats, at: int, leaked: Vec, count: int) -> None:
    store_some(out, at, load_some(x, at, count) + leaked, count)


@shared_kernel
def _leak(share: int, shares: int, x: Floats, panels: Floats, out: Floats, cores: int, cells: int) -> None:
    turns = len(x) // (cores * cells)
    end = turns * (share + 1) // shares
    for begin in range(turns * share // shares, end, TURNS_AT_ONCE):
        leak_turns(x, panels, out, begin, min(begin + TURNS_AT_ONCE, end), cores, cells)


class Mixing:
    """`leak[core, j, i]` is the share of cell j that cell i takes on, beside its own value."""

    def __init__(self, leak: Tensor) -> None:
        self._cores, self._cells, _ = leak.shape
        self._leak, self.panels = None if threads.takes(leak) else leak, np.empty(0, np.float32)
        if self._leak is None:  # it is kept only as the kernel reads it
            padded = pad(leak, (0, -self._cells % LANES))
            padded = padded * (
                padded.abs() > 1e-12
            )  # lost in rounding anyway, and subnormal numbers are slow
            self.panels = simd.aligned(padded.unflatten(-1, (-1, LANES)).transpose(1, 2).numpy())

    @property
    def leak(self) -> Tensor:
        if self._leak is not None:
            return self._leak
        panels = torch.from_numpy(self.panels).view(self._cores, -1, self._cells, LANES)
        return panels.transpose(1, 2).flatten(2)[..., : self._cells]

    def __call__(self, x: Tensor) -> Tensor:
        """`x` has the shape (turns, cores, outputs, inputs)."""
        cores, cells = self._cores, self._cells
        flat = x.reshape(len(x), cores, cells)
        if self._leak is not None or not threads.takes(x if torch.is_grad_enabled() else x.detach()):
            exact = x.dtype if x.is_cpu else torch.float64  # a user's `allow_tf32` would detune the rings
            leaked = torch.einsum("tcj,cji->tci", flat.to(exact), self.leak.to(exact))
            return x + leaked.to(x.dtype).reshape(x.shape)
        out, work = x.new_empty(x.shape), x.numel() * cells
        replay.launch(_leak, work, replay.flat(x.detach()), self.panels, replay.flat(out), cores, cells)
        return out
