"""A chip whose modulators follow a table, against the function that the table was made from."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import photonsim as ps
from photonsim.chip.modulators import Modulators


def bent(u):
    return torch.sin(math.pi / 2 * (0.6 * u + 0.4 * u**2)) ** 2


EXACT = {"v_pi_spread": 0, "null_spread": 0, "bias_error": 0, "extinction_db": None, "v_null_v": 0.4}
TABLE = bent(torch.linspace(0, 1, 257, dtype=torch.float64)).tolist()
CHIP = ps.Chip.load("bank16", {"modulator": {**EXACT, "curve": TABLE}}).only("modulator")


def test_a_short_table_of_sine_squared_is_sine_squared():
    chip = CHIP.override({"modulator.curve": (np.sin(np.linspace(0, np.pi / 2, 4)) ** 2).tolist()})
    voltage_v = torch.linspace(-7, 9, 101, dtype=torch.float64).view(-1, 1, 1)
    light = Modulators.of(chip.nominal(), "input").transmission(voltage_v)
    assert torch.allclose(light, torch.sin(math.pi / 2 * (voltage_v - 0.4) / 3) ** 2)


def test_the_bench_follows_the_curve():
    bench, u = ps.SimulatedBench(CHIP.fabricate(0)), torch.linspace(0, 1, 50, dtype=torch.float64)
    bench.set_controls(torch.ones(1, 16, 16) / 2)
    bench.set_bias(torch.full((1, 16), 0.4))
    current = bench.send(3 * u.view(-1, 1, 1).expand(-1, 1, 16))[:, 0, 0]
    assert torch.allclose(current / current[-1], bent(u), atol=1e-5)


@pytest.mark.parametrize("on_bench", [False, True])
def test_predistortion_undoes_the_curve_only_if_the_twin_knows_it(on_bench):
    model, x, die = nn.Linear(16, 4), torch.rand(200, 16), CHIP.fabricate(0)

    def error(twin):
        sim = ps.compile(model, ps.SimulatedBench(die) if on_bench else die, x, twin=twin)
        return (sim(x) - model(x)).abs().max()

    assert error(die) < 1e-3
    assert error(die.override({"modulator.curve": None})) > 0.03


@pytest.mark.parametrize("saturate", [False, True])
def test_the_activation_and_its_gradient_follow_the_curve(saturate):
    model = nn.Sequential(nn.Linear(1, 1), ps.nn.MZM(saturate=saturate))
    model[0].weight.data.fill_(1), model[0].bias.data.zero_()
    u = torch.linspace(-0.9, 1.9, 100).view(-1, 1).requires_grad_()
    driven = u.clamp(0, 1 if saturate else 2)
    wanted = bent(1 - (1 - driven).abs())  # mirrored about the peak
    light = ps.compile(model, CHIP.fabricate(0), 1.1 * u.detach()).eval()(u)
    assert torch.allclose(light, wanted, atol=2e-3)
    assert torch.allclose(*(torch.autograd.grad(y.sum(), u)[0] for y in (light, wanted)), atol=0.01)


@pytest.mark.parametrize("curve", [[0, 0.6, 0.5, 1], [0.1, 0.5, 1], [0, 1], [0, 1.2, 1]])
def test_a_curve_that_cannot_be_inverted_is_refused(curve):
    with pytest.raises(ps.InputError, match=r"modulator\.curve"):
        CHIP.override({"modulator.curve": curve})
