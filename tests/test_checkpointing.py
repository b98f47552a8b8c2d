"""A compiled model under torch.utils.checkpoint."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import photonsim as ps
from photonsim.nn.activation import mzm

IDEAL, BANK16 = ps.Chip.load("ideal"), ps.Chip.load("bank16")
FINE = IDEAL.override({"dac.bits": 24, "adc.bits": 24})


def directly(function, *args):
    return function(*args)


class Blocks(nn.Module):
    """Checkpoints of a module, a function, and a method that multiplies by itself, one inside another."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (
            nn.Conv1d(4, 5, 1),
            nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.Tanh()),
        )
        self.weight, self.call = nn.Parameter(torch.randn(8, 8) / 3), directly

    def block(self, x):
        return (self.call(self.second, x) @ self.weight).sin()

    def forward(self, x):
        return self.call(self.second, self.call(self.block, self.call(mzm, self.first(x))))


def trained(model, x, call=directly):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(5):
        optimizer.zero_grad()
        (call(model, x) - call(model, x).square()).mean().backward()
        optimizer.step()
    return model.state_dict()


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("outside", [False, True])
def test_checkpoints_change_nothing_even_with_noise(reentrant, outside):
    model, x = Blocks(), torch.randn(6, 4, 8, requires_grad=True)
    plain, sim = (ps.compile(model, BANK16, x) for _ in range(2))
    sim.call = partial(checkpoint, use_reentrant=reentrant)
    torch.testing.assert_close(
        trained(sim, x, sim.call if outside else directly), trained(plain, x), rtol=0, atol=1e-7
    )
    assert ps.summary(sim).layers == ps.summary(plain).layers


@pytest.mark.parametrize("chip", [IDEAL, FINE], ids=["ideal", "24 bits"])
def test_checkpointed_training_equals_pytorch(chip):
    model, x = Blocks(), torch.randn(6, 4, 8)
    model.call = partial(checkpoint, use_reentrant=False)
    torch.testing.assert_close(trained(ps.compile(model, chip, x), x), trained(model, x), rtol=0, atol=1e-5)
