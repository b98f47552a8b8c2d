"""Static ranges: chosen for the least error, following in training, and frozen in deployment."""

from functools import partial

import pytest
import torch
from torch import nn

import photonsim as ps
from photonsim.network.interception import runtime_of
from photonsim.nn.encoding.clipping import Histogram, best_range

BANK16 = ps.Chip.load("bank16")
static = partial(ps.compile, encoding="static")


def squared_error(values, full_scale, bits):
    step = full_scale / 2 ** (bits - 1)
    return ((values.clamp(-full_scale, full_scale) / step).round() * step - values).square().mean()


@pytest.mark.parametrize("bits", [3, 5, 8, 14])
@pytest.mark.parametrize("shape", ["normal", "laplace", "uniform"])
def test_range_is_near_the_best_for_unseen_values(shape, bits):
    laplace = torch.distributions.Laplace(0, 1)
    draw = {"normal": torch.randn, "laplace": lambda n: laplace.sample((n,)), "uniform": torch.rand}[shape]
    seen, unseen = Histogram.of(draw(20_000)), draw(1_000_000)
    chosen = best_range(seen, 1 / (12 * 4 ** (bits - 1)), 4 * seen.peak)
    least = min(squared_error(unseen, float(r), bits) for r in torch.logspace(-0.7, 0.5, 40) * seen.peak)
    # A fine converter spends up to one bit on tails that may be heavier than they look.
    assert squared_error(unseen, chosen, bits) < (1.6 if bits <= 8 else 4) * least


def test_coarse_converters_clip_outliers_and_beat_the_maximum():
    model, x = nn.Linear(64, 32), torch.randn(2048, 64).abs() ** 2
    sim = static(model, BANK16.only("dac").override({"dac.bits": 3}), x).eval()
    at_maximum = model((x / x.max() * 7).round() / 7 * x.max())
    assert (sim(x) - model(x)).square().mean() < 0.7 * (at_maximum - model(x)).square().mean()
    assert 0 < ps.summary(sim).layers[0].clipped_inputs < 0.01


@pytest.mark.filterwarnings("ignore:layer weight clips")
def test_a_noisy_chip_clips_an_outlying_weight():
    model, x = nn.Linear(4096, 4), torch.rand(64, 4096)
    model.weight.data[:, 0] = 0.3
    chip = BANK16.override({"laser.power_mw": 1})
    errors = [(static(model, c, x)(x) - model(x)).std() for c in (chip, chip.only("thermal", "shot"))]
    assert errors[0] < 0.7 * errors[1]


def test_ranges_freeze_in_eval_where_clipping_is_counted():
    model, x = nn.Linear(32, 8), torch.rand(256, 32)
    sim = static(model, BANK16, x).eval()
    before = ps.summary(sim).layers[0].ranges
    with pytest.warns(UserWarning, match="ps.fit_ranges"):
        sim(2 * x)
    (layer,) = ps.summary(sim).layers
    assert layer.ranges == before
    assert layer.clipped_inputs == pytest.approx(0.5, abs=0.03)
    ps.fit_ranges(sim, 2 * x)
    assert (sim(2 * x) - model(2 * x)).abs().max() < 0.1


def test_ranges_follow_dropout_at_once():
    model, x = nn.Sequential(nn.Dropout(), nn.Linear(32, 8)), torch.rand(256, 32)
    sim = static(model, BANK16, x)
    sim(x)
    assert ps.summary(sim).layers[0].clipped_inputs == 0


@pytest.mark.parametrize("growth", [1.03, 0.97])
def test_ranges_follow_the_weights_in_training(growth):
    model, x = (
        nn.Sequential(nn.Linear(32, 32, False), nn.ReLU(), nn.Linear(32, 8, False)),
        torch.rand(256, 32),
    )
    sim = static(model, BANK16, x)
    for _ in range(200):
        sim[0].weight.data *= growth
        sim[2].weight.data += 0.002
        y = sim(x)
    model.load_state_dict(sim.state_dict())
    assert (y - model(x)).norm() < 0.1 * model(x).norm()
    assert ps.summary(sim).layers[1].clipped_sums < 0.01


def two_layers():
    return nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8)), torch.rand(256, 32)


def ranges_of(sim):
    return [layer.ranges for layer in ps.summary(sim).layers]


def test_rolling_the_weights_back_rolls_back_the_ranges():
    model, x = two_layers()
    sim = static(model, BANK16, x)
    before = ranges_of(sim)
    sim[0].weight.data *= 100
    sim(x)
    sim.load_state_dict(model.state_dict())
    assert ranges_of(sim) == before


def test_loading_one_layer_refits_the_others():
    model, x = two_layers()
    sim = static(model, BANK16, x).eval()
    model[0].weight.data *= 10
    sim[0].load_state_dict(model[0].state_dict())
    assert torch.equal(sim(x), static(model, BANK16, x).eval()(x))


def test_a_dummy_of_zeros_gives_way_to_the_first_real_batch():
    model, x = two_layers()
    sim = static(model, BANK16, torch.zeros(1, 32)).eval()
    assert torch.equal(sim(x), static(model, BANK16, x).eval()(x))


def test_an_outlier_leaves_no_lasting_mark():
    model, x = two_layers()
    sim = static(model.requires_grad_(False), BANK16, x)
    before = ranges_of(sim)
    with torch.no_grad():
        assert (sim(255 * x) - model(255 * x)).norm() < 0.1 * model(255 * x).norm()
    assert ranges_of(sim) == before
    sim(255 * x)
    for _ in range(130):
        sim(torch.rand(16, 32))
    assert ranges_of(sim)[0].input < 1.1


@pytest.mark.parametrize("on_bench", [False, True])
def test_ranges_hold_what_a_die_far_from_its_twin_really_gives(on_bench):
    model, x = two_layers()
    die = BANK16.override({"drift.offset_k": 5}).fabricate(0)
    sim = static(model, ps.SimulatedBench(die) if on_bench else die, x, twin=die.twin()).eval()
    if on_bench:
        ps.fit_ranges(sim, x)
    assert sim[:2](x).max() > 1.5 * model[:2](x).max()
    sim(x)
    for layer in ps.summary(sim).layers:
        assert max(layer.clipped_inputs, layer.clipped_sums) < 0.03


def test_training_fits_the_ranges_ever_less_often(monkeypatch):
    sim, fits = ps.compile(nn.Linear(4, 4), ps.Chip.load("bank16"), x := torch.rand(8, 4)), []
    (layer,) = runtime_of(sim).layers.values()
    monkeypatch.setattr(layer, "fit", lambda *_: fits.append(step))
    for step in range(1, 2600):
        sim(x)
        sim.weight.data += 1e-4 * (-1) ** step
    assert fits == [4, 16, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 2560]
