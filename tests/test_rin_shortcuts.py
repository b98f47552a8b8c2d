"""The shortcuts of `kernels/lasers.py`, against a bench and against theory."""

import math

import pytest
import torch
from test_fast_path import BANK16, REPEATS, trials
from test_kernel import job
from torch import nn

import photonsim as ps
from photonsim.kernels import cpu, lasers, reference
from photonsim.kernels.taps import Blur, Taps


@pytest.fixture
def taken(monkeypatch):
    """Whether each pass has its RIN folded, and whether reused."""
    found, prepared = set(), cpu.prepared

    def watched(windows, optics, scaling):
        if optics.rin:
            found.add((lasers.folded(optics, scaling), lasers.reused(optics, scaling)))
        return prepared(windows, optics, scaling)

    monkeypatch.setattr(cpu, "prepared", watched)
    return found


@pytest.mark.filterwarnings("ignore:.*clips over")
@pytest.mark.parametrize("encoding", ["auto", "static"])
@pytest.mark.parametrize(
    ("outputs", "changes", "folded"),
    [
        (1, {}, True),
        (1, {"laser.rin_db_per_hz": -118}, True),
        (1, {"laser.rin_db_per_hz": -118, "adc.bits": 4, "cores": 2}, True),
        (1, {"laser.rin_db_per_hz": -116}, False),
        (2, {"laser.rin_db_per_hz": -118}, False),
    ],
    ids=str,
)
def test_rin_is_folded_into_a_lone_row_as_on_the_bench(outputs, changes, folded, encoding, taken):
    """A depthwise convolution with a window of two tiles, each of which is rounded and may clip."""
    model, inputs = nn.Conv2d(3, 3 * outputs, 5, groups=3), torch.rand(64, 3, 5, 5)
    die = BANK16.override(changes).without("settling").fabricate(3)
    fast, _ = trials(model, die, inputs, inputs[0], encoding=encoding)
    assert taken == {(folded, False)}
    literal, _ = trials(model, ps.SimulatedBench(die), inputs, inputs[0], twin=die.twin(), encoding=encoding)
    scores = (fast.mean(0) - literal.mean(0)) / (literal.std(0) * math.sqrt(2 / REPEATS))
    assert scores.abs().max() < 4.5
    torch.testing.assert_close(fast.var(0), literal.var(0), atol=0, rtol=0.05)
    torch.testing.assert_close(fast.T.corrcoef(), literal.T.corrcoef(), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("tiles", "rin_db", "reused"), [(64, -150, True), (64, -118, True), (63, -118, False), (64, -116, False)]
)
def test_either_side_of_the_condition_matches_the_bench(tiles, rin_db, reused, taken):
    """The weights have one sign and the inputs are alike, so draws that were merely shared would show."""
    chip = BANK16.override({"bank.inputs": 4, "bank.outputs": 2, "laser.rin_db_per_hz": rin_db})
    model, inputs = nn.Linear(4 * tiles, 5), 0.8 + 0.2 * torch.rand(64, 4 * tiles)
    model.weight.data.uniform_(0.5, 1)
    die, options = chip.without("settling").fabricate(3), {"encoding": "static"}
    fast, _ = trials(model, die, inputs, inputs[0], **options)
    assert taken == {(False, reused)}
    literal, _ = trials(model, ps.SimulatedBench(die), inputs, inputs[0], twin=die.twin(), **options)
    scores = (fast.mean(0) - literal.mean(0)) / (literal.std(0) * math.sqrt(2 / REPEATS))
    assert scores.abs().max() < 4.5
    torch.testing.assert_close(fast.var(0), literal.var(0), atol=0, rtol=0.05)
    torch.testing.assert_close(fast.T.corrcoef(), literal.T.corrcoef(), atol=0.03, rtol=0)
    assert literal.T.corrcoef()[0, 1] > 0.1  # the rows of one tile


def noise(lit, tiles=64, row_blocks=256, samples=20_000, multiply=cpu.multiply, **changes):
    """Of row blocks with one row of ones each, at a variance of 1."""
    quiet = {"knots": 0, "dark": 0.0, "adc_bits": None, "dac_bits": None, "shared_light": False}
    windows, optics, scaling = job(samples, 1, 1, tiles, row_blocks, 1, 1, **quiet | changes)
    for tensor, value in (optics.tiles, 1), (optics.shot, 0), (scaling.gain, 1), (scaling.bias, 0):
        tensor.fill_(value)
    windows.source.zero_()[:, :lit] = 1
    reading = multiply(windows, optics, scaling, 5)
    return (reading.output[..., 0].double() - lit) / math.sqrt(lit * optics.rin), reading


@pytest.mark.parametrize("lit", [1, 64])
def test_row_blocks_are_uncorrelated_and_their_sum_is_nearly_gaussian(lit):
    """One lit input is the worst case: each of its magnitudes then comes in every 64th row block."""
    z, _ = noise(lit, samples=100_000)
    scores = (z.T @ z / math.sqrt(len(z)))[tuple(torch.triu_indices(256, 256, 1))]
    assert scores.std() == pytest.approx(1, abs=0.04)
    assert z.pow(4).mean() == pytest.approx(3, rel=0.01)
    total = z.sum(1) / 16
    assert total.var() == pytest.approx(1, abs=0.02)
    assert total.pow(4).mean() / total.var() ** 2 == pytest.approx(3, rel=0.05)


def test_each_tile_clips_as_often_as_a_gaussian_passes_the_range():
    _, reading = noise(64, row_blocks=8, rin=0.01, adc_bits=8, adc_range=1.2)
    assert reading.clipped_sums / (20_000 * 64 * 8) == pytest.approx(math.erfc(2 / 2**0.5) / 2, rel=0.02)


@pytest.mark.parametrize(
    ("changes", "reused"),
    [
        ({}, True),
        ({"tiles": 63}, False),
        ({"rin": 0.011}, False),
        ({"coherent": True}, False),
        ({"blur": Blur(noise=Taps((0.6, 0.8)))}, False),
    ],
    ids=str,
)
@pytest.mark.parametrize("samples", [3, 40])
@pytest.mark.parametrize("multiply", [cpu.multiply, reference.multiply])
def test_draws_come_again_only_where_the_condition_holds(multiply, samples, changes, reused):
    tiles = changes.get("tiles", 64)
    z, _ = noise(1, row_blocks=tiles + 1, samples=samples, multiply=multiply, **changes)
    assert torch.allclose(z[:, 0].abs(), z[:, tiles].abs(), atol=1e-3) == reused
