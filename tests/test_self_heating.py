"""A ring is moved by the mean light that it absorbs."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from torch import nn

import photonsim as ps
from photonsim.chip.self_heating import power_limit_mw
from photonsim.kernels import heating
from photonsim.studies import Study, run_study

MRR4 = ps.Chip.load("mrr4")
LONE = MRR4.override({"bank.inputs": 1, "bank.outputs": 1}).only("self_heating")
FSR_NM = 1550**2 / (4.2 * 2 * math.pi * 5e3)
R2, A = 1 - 0.0253, 10 ** (-3 * 2 * math.pi * 5e-4 / 20)


def ports(offset_nm):
    """Through and drop power of one ring of the preset, from the textbook."""
    cosine = np.cos(2 * np.pi * offset_nm / FSR_NM)
    resonance = 1 - 2 * R2 * A * cosine + (R2 * A) ** 2
    return R2 * (1 - 2 * A * cosine + A**2) / resonance, (1 - R2) ** 2 * A / resonance


def shift_nm(offset_nm, laser_mw):
    """6 dB are lost on the way, a quarter of the ring's loss is heat, and a mW moves it by 0.25 nm."""
    return laser_mw * 10**-0.6 * (1 - sum(ports(offset_nm))) * 0.25 * 0.25


@pytest.mark.parametrize("laser_mw", [2.5, 60])
@pytest.mark.parametrize("duty", [0.1, 1])
def test_the_shift_agrees_with_a_hand_calculation(duty, laser_mw):
    chip, dark_nm = LONE.override({"laser.power_mw": laser_mw}), -0.1
    bench = ps.SimulatedBench(chip.nominal())
    bench.set_controls(torch.full((1, 1, 1), math.sqrt((1.8 + dark_nm) / 3.5), dtype=torch.float64))
    drive_v = 3 * (torch.arange(10) < 10 * duty).double().view(-1, 1, 1)
    read = float(bench.send(drive_v)[0]) / (laser_mw * 1e-3 * 10**-0.6 * 0.9)
    found_nm = brentq(lambda offset: ports(offset)[1] - ports(offset)[0] - read, -1, 0)
    assert found_nm - dark_nm == pytest.approx(duty * shift_nm(found_nm, laser_mw), rel=1e-3)


def test_the_limit_is_where_two_detunings_first_share_one_heater_setting():
    offsets_nm, limit_mw = np.linspace(-0.5, 0.5, 20_001), power_limit_mw(LONE)
    for factor, single_valued in ((1, True), (1.02, False)):
        in_the_dark = offsets_nm - shift_nm(offsets_nm, factor * limit_mw)
        assert (np.diff(in_the_dark) > 0).all() == single_valued


def test_a_bistable_chip_opens_and_is_refused_in_use_with_a_power_that_works(tmp_path):
    (path := tmp_path / "hot.yaml").write_text("extends: mrr4\nlaser: {power_mw: 1000}\n")
    (study := tmp_path / "study.yaml").write_text(
        "model: {kind: mlp, hidden: [4]}\nrecipe: {steps: 1}\n"
        "chips: [mrr4]\nsweep: {laser.power_mw: [10, 1000]}\n"
    )
    chip, model, x = ps.Chip.load(path), nn.Linear(4, 4), torch.rand(8, 4)
    chip.fabricate(0).save(tmp_path / "die")
    die = ps.Die.load(tmp_path / "die")
    for use in (
        lambda: ps.compile(model, chip, x),
        lambda: ps.budget(chip),
        lambda: ps.SimulatedBench(die),
        lambda: die.realize(torch.zeros(4, 4)),
        lambda: run_study(Study.load(study), jobs=1),
    ):
        with pytest.raises(ps.InputError, match=f"bistable.*laser.power_mw to {power_limit_mw(chip):g},"):
            use()
    assert ps.compile(model, chip.override({"laser.power_mw": power_limit_mw(chip)}), x)(x).isfinite().all()


@pytest.mark.parametrize("laser_mw", [10, 200])
def test_rings_are_programmed_for_half_of_the_peak_light(laser_mw):
    die = MRR4.override({"laser.power_mw": laser_mw}).only("self_heating", "crosstalk").fabricate(0)
    weights = torch.rand(32, 4, 4, dtype=torch.float64) * 1.6 - 0.8
    torch.testing.assert_close(die.realize(weights, die), weights, atol=2e-5, rtol=0)


@pytest.mark.parametrize("encoding", ["auto", "static"])
@pytest.mark.parametrize(
    ("laser_mw", "training", "share"), [(10, False, 0.06), (10, True, 0.005), (200, False, 0.005)]
)
def test_the_fast_path_follows_each_passes_light_as_the_bench_does(laser_mw, training, share, encoding):
    """`share` is of the effect. Inference at a low power interpolates it."""
    model, x = nn.Linear(10, 7), torch.randn(32, 10) * torch.rand(10) + 2 * torch.rand(10)
    die = MRR4.override({"laser.power_mw": laser_mw, "cores": 2}).only("self_heating").fabricate(0)
    with torch.no_grad():
        fast, literal = (
            ps.compile(model, on, 1.5 * x, twin=die, encoding=encoding).train(training)(x)
            for on in (die, ps.SimulatedBench(die))
        )
        assert (fast - literal).norm() < share * (literal - model(x)).norm()


@pytest.mark.parametrize("samples", [1, 8])
@torch.no_grad()
def test_the_dark_symbols_that_an_equalizer_reads_cool_the_rings_as_on_the_bench(samples):
    model, x = nn.Linear(8, 4), torch.rand(32, 8)
    overrides = {"laser.power_mw": 150, "symbol_rate_gbd": 20, "equalizer.taps": 5}
    die = MRR4.override(overrides).only("self_heating", "bandwidth").fabricate(0)
    fast, literal = (
        ps.compile(model, on, x, twin=die, reads=2).eval()(x[:samples])
        for on in (die, ps.SimulatedBench(die))
    )
    assert (fast - literal).norm() < 0.02 * (literal - model(x[:samples])).norm()


def test_a_nan_spoils_only_its_own_sample():
    x = torch.rand(8, 8)
    sim = ps.compile(nn.Linear(8, 4), MRR4, x).eval()
    x[3, 1] = torch.nan
    assert sim(x).isnan().any(1).tolist() == [sample == 3 for sample in range(8)]


def test_calibration_measures_rings_in_the_light_that_they_work_in():
    """With the wrong share in its datasheet, a fit in the probe's own dim light would be 0.02 off."""
    chip = MRR4.override({"laser.power_mw": 20, "bank.absorbed_share": 0.05})
    die = chip.override({"bank.absorbed_share": 0.25}).without("drift").fabricate(0)
    twin, weights = ps.calibrate(ps.SimulatedBench(die), chip), torch.rand(64, 4, 4) * 2 - 1
    assert (die.realize(weights, twin) - weights).square().mean().sqrt() < 0.003


def test_a_stored_power_limit_is_dropped(tmp_path):
    (path := tmp_path / "old.yaml").write_text("extends: mrr4\nbank: {max_ring_power_mw: 2}\n")
    assert ps.Chip.load(path).figures == MRR4.figures


@pytest.mark.parametrize("encoding", ["auto", "static"])
def test_the_kernels_do_what_plain_torch_does(encoding, monkeypatch):
    model, x = nn.Conv1d(12, 18, 3, groups=2), torch.randn(9, 12, 10) ** 3 + 3 * torch.rand(12, 1)
    sim = ps.compile(
        model, MRR4.override({"bank.inputs": 8}).only("self_heating", "thermal"), x, encoding=encoding
    )
    calls = []
    monkeypatch.setattr(
        heating, "mean_light", lambda *job, real=heating.mean_light: calls.append(job) or real(*job)
    )
    sim.eval()(x)
    monkeypatch.undo()
    assert calls
    assert ("mixed" in ps.summary(sim).layers[0].encoding) == (encoding == "auto")
    for job in calls:
        light = heating.mean_light(*job[:-1], lambda job=job: job[0].source)
        torch.testing.assert_close(light, heating.reference_light(*job[:-1]))
        usual, per_light = torch.randn(2, 2, 3, light.shape[1], 4, 8)
        line = heating.Linearized.of(*(x.flatten(0, 2)[:, None].clone() for x in (usual, per_light)))
        fused, plain = (line.at(light.to(dtype), 0.5, 3) for dtype in (torch.float32, torch.float64))
        torch.testing.assert_close(fused, plain.float())
        excess, peaks = (
            light[:, None, :, None] - 0.5,
            [x.abs().amax((3, 4), True) for x in (usual, per_light)],
        )
        bound = peaks[0] / 65_534 + peaks[1] / 254 * excess.abs()
        assert ((fused - usual - per_light * excess).abs() <= bound + 1e-6).all()


@pytest.mark.parametrize("power", [1, 6])
def test_a_layer_is_programmed_for_the_light_of_its_own_data(power):
    model, x = nn.Linear(16, 16, bias=False), torch.rand(512, 16) ** power
    sim = ps.compile(model, MRR4.override({"laser.power_mw": 30}).only("self_heating"), x, encoding="static")
    assert ps.summary(sim).layers[0].ranges.light == pytest.approx(1 / (1 + power), abs=0.03)
    with torch.no_grad():
        alike, brighter = ((sim.eval()(y) - model(y)).norm() / model(y).norm() for y in (x, x**0.1))
    assert alike < 0.01 < 0.04 < brighter
