import functools
import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import photonsim as ps
from photonsim.interop import simphony_netlist, to_simphony, with_simphony_mzi, with_simphony_ring


@pytest.fixture(scope="module")
def sax():
    pytest.importorskip("simphony")
    return pytest.importorskip("sax")


@functools.cache
def circuit(kind):
    import sax
    from simphony.libraries import ideal

    instances = {"a": "coupler", "b": "coupler", "x": "waveguide", "y": "waveguide"}
    if kind == "ring":
        connections = {"a,o3": "x,o0", "x,o1": "b,o2", "b,o3": "y,o0", "y,o1": "a,o2"}
        ports = {"in": "a,o0", "through": "a,o1", "drop": "b,o1", "add": "b,o0"}
    else:
        connections = {"a,o1": "x,o0", "x,o1": "b,o0", "a,o3": "y,o0", "y,o1": "b,o2"}
        ports = {"in": "a,o0", "out": "b,o1"}
    netlist = {"instances": instances, "connections": connections, "ports": ports}
    return sax.circuit(netlist, {"coupler": ideal.coupler, "waveguide": ideal.waveguide})[0]


def users_ring(couplings=(0.03, 0.03), loss=5.0, coupler_loss=0.002):
    half = {"length": math.pi * 8, "ng": 4.0, "loss": loss}
    a, b = ({"coupling": coupling, "loss": coupler_loss} for coupling in couplings)
    return lambda wl: circuit("ring")(wl=wl, a=a, b=b, x=half, y=half)


def users_mzi(phase, split=0.5, loss=0.0):
    def model(wl, voltage):
        arm, coupler = {"length": 1000.0, "loss": loss}, {"coupling": split}
        index = 2.34 + phase(voltage) * 1.55 / (2 * math.pi * 1000)
        return circuit("mzi")(wl=wl, a=coupler, x={**arm, "neff": index}, y=arm)

    return model


@pytest.mark.parametrize("rings", [1, 4, 16])
def test_spectra_and_weights_match_simphony(sax, rings):
    changes = {"bank.inputs": rings, "bank.outputs": 2, "bank.coupler_loss_db": 0.001, "drift.offset_k": 0.3}
    die = ps.Chip.load("mrr16", {**changes, "cores": 2}).fabricate(rings)
    controls = die.solve(torch.rand(1, 2, 2, rings) * 2 - 1)
    channels = die.chip.bank.channels_nm
    wavelengths = np.concatenate([channels, np.linspace(1530, 1570, 400 - rings)])
    matrix = to_simphony(die, controls, core=1)(wl=wavelengths * 1e-3)
    through, drop = (
        torch.tensor(np.abs([matrix[f"in{row}", f"{port}{row}"] for row in range(2)]) ** 2)
        for port in ("through", "drop")
    )
    assert drop.max() > 0.7
    for dtype, tolerance in ((torch.float64, 1e-9), (torch.float32, 1e-4)):
        cells = controls.to(dtype)
        ours = (*die.bank(cells).spectra(cells, torch.tensor(wavelengths)), *die.bank(cells).respond(cells))
        theirs = through, drop, (drop - through)[:, :rings], (drop + through)[:, :rings]
        for a, b in zip(ours, theirs, strict=True):
            assert (a[0, 1] - b).abs().max() < tolerance


def test_an_imported_ring_has_the_figures_that_built_it(sax):
    bank = with_simphony_ring(ps.Chip.load("mrr4"), users_ring(), radius_um=8).bank
    found = bank.group_index, bank.coupling, bank.loss_db_per_cm, bank.coupler_loss_db
    assert found == pytest.approx((4.0, 0.03, 5.0, 0.002), rel=1e-4)
    chip = with_simphony_ring(ps.Chip.load("mrr4"), users_ring(loss=0, coupler_loss=0))
    assert chip.bank.radius_um * chip.bank.group_index == pytest.approx(32, rel=1e-6)
    die, weights = chip.fabricate(0), torch.rand(4, 4) * 2 - 1
    assert (die.realize(weights, twin=die) - weights).abs().max() < 2e-3


@pytest.mark.parametrize(
    ("chip", "model", "ports", "message"),
    [
        ("mrr4", {"loss": -5.0, "coupler_loss": 0.0}, "in through drop", "not passive"),
        ("mrr4", {"couplings": (0.05, 0.02)}, "in through drop", "two equal couplers"),
        ("mrr4", {}, "in through dorp", "did you mean 'drop'"),
        ("mrr4", {}, "in drop through", "order of ports"),
        ("mrr16", {}, "in through drop", "the FSR of a 7.6"),
        ("bank16", {}, "in through drop", "no rings"),
    ],
)
def test_a_ring_that_cannot_stand_in_the_bank_is_refused(sax, chip, model, ports, message):
    with pytest.raises(ps.InputError, match=message):
        with_simphony_ring(ps.Chip.load(chip), users_ring(**model), ports=tuple(ports.split()))


def test_the_ring_of_two_siepic_halves_is_refused_as_not_passive(sax):
    from simphony.libraries import siepic

    netlist = {
        "instances": {"a": "half", "b": "half"},
        "connections": {"a,port_2": "b,port_4", "a,port_4": "b,port_2"},
        "ports": {"in": "a,port_1", "through": "a,port_3", "drop": "b,port_3", "add": "b,port_1"},
    }

    def half(wl=1.55):
        return siepic.half_ring(wl=wl, gap=150, radius=10)

    with pytest.raises(ps.InputError, match="not passive"):
        with_simphony_ring(ps.Chip.load("mrr4"), sax.circuit(netlist, {"half": half})[0])


def test_an_imported_mzi_has_the_figures_that_built_it(sax):
    model = users_mzi(lambda v: math.pi * (v - 0.4) / 2.5, split=0.45, loss=20)
    chip = ps.Chip.load("bank16", {"modulator.curve": [0, 0.8, 1]})
    modulator = with_simphony_mzi(chip, model, sweep_v=(-3, 3)).modulator
    assert modulator.curve is None
    bar, cross = math.sqrt(0.55 / 2), math.sqrt(0.45 / 2)
    assert (modulator.v_pi_v, modulator.v_null_v) == pytest.approx((2.5, 0.4))
    assert modulator.extinction_db == pytest.approx(20 * math.log10((bar + cross) / (bar - cross)))
    assert modulator.insertion_loss_db == pytest.approx(2 - 20 * math.log10(bar + cross))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"phase": lambda v: v, "loss": -1}, "not passive"),
        ({"phase": lambda v: v * v}, "closest sin²"),
        ({"phase": lambda v: v / 4}, "less than the model's V_π"),
        ({"phase": lambda v: 0}, "does not change"),
    ],
)
def test_an_mzi_that_is_no_modulator_is_refused(sax, model, message):
    with pytest.raises(ps.InputError, match=message):
        with_simphony_mzi(ps.Chip.load("bank16"), users_mzi(**model), sweep_v=(0, 4))


def test_an_export_checks_its_arguments():
    die = ps.Chip.load("mrr4").fabricate(0)
    with pytest.raises(ps.InputError, match=r"shape \(1, 4, 4\)"):
        simphony_netlist(die, torch.zeros(4, 4))
    with pytest.raises(ps.InputError, match="no row 4"):
        simphony_netlist(die, torch.zeros(1, 4, 4), row=4)


@pytest.mark.parametrize(
    "model",
    ["ring", (lambda wl: {}, None), lambda: {}, lambda **_: 0.5, lambda **_: None],
    ids=["text", "circuit and its info", "no wavelength", "a number", "nothing"],
)
def test_what_is_no_sax_model_is_refused(sax, model):
    with pytest.raises(ps.InputError, match="a function of `wl` that returns"):
        with_simphony_ring(ps.Chip.load("mrr4"), model)
    with pytest.raises(ps.InputError, match="a function of `wl` and `voltage`"):
        with_simphony_mzi(ps.Chip.load("mrr4"), model, sweep_v=(0, 4))


def test_importing_the_package_leaves_jax_alone():
    code = "import sys, photonsim.interop; assert not {'jax', 'sax', 'simphony'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
