"""A mesh's optics against theory and simphony, and its programming."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import constants
from scipy.stats import unitary_group

import photonsim as ps
from photonsim.chip import layers
from photonsim.chip.banks import Circumstances, Results
from photonsim.chip.budget import bits, typical_weights
from photonsim.chip.expected import rms
from photonsim.chip.link import Link
from photonsim.chip.mesh import singular
from photonsim.chip.mesh.unitaries import realize_unitary
from photonsim.chip.modulators import Modulators
from photonsim.chip.tiling import Tiling

MZI8 = ps.Chip.load("mzi8")
PERFECT = {
    **dict.fromkeys(("bank.loss_spread_db", "bank.splitter_spread_rad", "bank.offset_spread_rad"), 0),
    **{"bank.heater.efficiency_spread": 0, "bank.crosstalk": 0, "bank.heater.bits": None},
}


def mesh(ports, overrides=None):
    return MZI8.override({"bank.inputs": ports, "bank.outputs": ports} | (overrides or {}))


def uniform(*shape, dtype=torch.float32):
    return torch.rand(shape, dtype=dtype) * 2 - 1


def haar(count, ports):
    return torch.from_numpy(unitary_group.rvs(ports, count, random_state=ports))


def any_controls(chip):
    return torch.rand(1, chip.cores, *chip.bank.control_shape, dtype=torch.float64)


@pytest.mark.parametrize("ports", [2, 3, 4, 8])
def test_fields_equal_simphonys(ports):
    pytest.importorskip("simphony")
    chip = mesh(ports, {"cores": 2, "bank.loss_spread_db": 0.05, "drift.offset_k": 3})
    die, controls = chip.fabricate(ports), any_controls(chip)
    model = ps.interop.to_simphony(die, controls, core=1)(wl=1.55)
    theirs = [[complex(np.squeeze(model[f"in{j}", f"out{i}"])) for j in range(ports)] for i in range(ports)]
    bank = die.bank(controls)
    ours = bank.fields(bank.phases(controls))[0, 1] * 10 ** (-0.1 * (2 * ports + 1) / 20)
    assert ours.abs().max() > 0.1
    assert np.abs(ours.numpy() - theirs).max() < 1e-9


@pytest.mark.parametrize("ports", [2, 5, 16, 33, 64])
def test_the_kernel_equals_plain_torch_and_is_passive(ports):
    changes = {
        "bank.loss_spread_db": 0.3,
        "bank.settle_time_us": 2,
        "drift.offset_k": 3,
        "laser.power_spread": 0.1,
    }
    chip = mesh(ports, changes | {"cores": 3})
    die, controls = chip.fabricate(0), torch.cat([any_controls(chip) for _ in range(3)])
    controls, used = die.bank(controls).quantized(controls), torch.randint(1, ports + 1, (2, 3))

    def responses(controls):
        out = Results(controls.new_empty(2, 3, ports, ports), *controls.new_empty(2, 2, 3, ports))
        layers.respond(lambda: die, controls[1:], out, Circumstances(controls[:1], None, used, 1.1, 0.7))
        return [*die.respond(controls), *die.in_use(controls), *out[:3]]

    for fused, exact in zip(responses(controls.float()), responses(controls), strict=True):
        assert (fused - exact).abs().max() < 3e-5 * exact.abs().max()
    fields = die.bank(controls).fields(die.bank(controls).phases(controls))
    assert torch.linalg.matrix_norm(fields, 2).max() * 10 ** (-chip.bank.depth_loss_db / 20) <= 1


def awkward_tiles(ports):
    """Of full rank and not, with equal singular values and with tiny ones, and of any size."""
    tiles, eye = uniform(45, ports, ports), torch.eye(ports)
    tiles[0], tiles[1], tiles[2], tiles[3] = 0, 1, eye, eye.flip(0)
    tiles[4], tiles[5] = torch.linalg.qr(tiles[4]).Q, tiles[5, :, :1] * tiles[5, :1]
    tiles[6, ports // 3 + 1 :], tiles[7, :, ports // 2 :], tiles[8, 1:] = 0, 0, 0
    tiles[9] = (tiles[9] * torch.logspace(0, -12, ports)) @ tiles[4]
    tiles[10:12] *= torch.tensor([1e-30, 1e30]).view(2, 1, 1)
    return tiles


@pytest.mark.parametrize("ports", [2, 3, 8, 13, 33, 64, 67])
def test_the_fused_decomposition_equals_lapacks(ports):
    tiles = awkward_tiles(ports)
    left, values, right = found = [torch.from_numpy(x) for x in singular.decomposed(tiles)]
    exact, eye = torch.linalg.svdvals(tiles.double()), torch.eye(ports)
    bound = 1e-5 * exact[:, :1]
    assert ((values - exact).abs() <= bound).all()
    assert ((singular.spectral_norms(tiles) - exact[:, 0]).abs() <= bound[:, 0]).all()
    assert (((left.mT * values[:, None]) @ right - tiles).abs().flatten(1) <= bound).all()
    assert all((vectors @ vectors.mT - eye).abs().max() < 1e-5 for vectors in (left, right))
    for n in range(14):  # a tile owes no bit to those beside it in a vector
        alone = singular.decomposed(tiles[n : n + 1])
        assert all(x[n].numpy().tobytes() == y.tobytes() for x, y in zip(found, alone, strict=True))


@pytest.mark.parametrize("shape", [(1, 8), (8, 2), (10, 64), (64, 3)])
def test_a_tile_that_is_not_square_has_lapacks_norm(shape):
    tiles = torch.randn(5, *shape)
    torch.testing.assert_close(singular.spectral_norms(tiles), torch.linalg.matrix_norm(tiles.double(), 2))


@pytest.mark.parametrize("encoding", ["auto", "static"])
@pytest.mark.parametrize("name, inputs, outputs", [("mzi8", 8, 1), ("mzi8", 2, 8), ("mzi64", 64, 1)])
def test_a_layer_smaller_than_its_mesh_is_about_as_accurate_as_a_full_one(name, inputs, outputs, encoding):
    chip = ps.Chip.load(name)

    def error(inputs, outputs):
        layer, x = torch.nn.Linear(inputs, outputs, bias=False), torch.randn(256, inputs)
        with torch.no_grad():
            return rms(ps.compile(layer, chip, x, encoding=encoding)(x) - layer(x)) / rms(layer(x))

    assert error(inputs, outputs) < 2 * error(chip.bank.inputs, chip.bank.outputs)


@pytest.mark.parametrize("ports", [2, 3, 8, 64])
def test_a_perfect_mesh_makes_any_matrix_in_float32(ports):
    weights = awkward_tiles(ports)[:10].clamp(-1, 1)
    assert (mesh(ports, {"cores": 2}).only().fabricate(0).realize(weights) - weights).abs().max() < 1e-4


@pytest.mark.parametrize("ports", [2, 7, 64])
def test_a_lossless_mesh_is_unitary_whatever_its_errors(ports):
    chip = mesh(ports, {"bank.loss_db": 0, "bank.loss_spread_db": 0, "bank.splitter_spread_rad": 0.1})
    matrix = chip.fabricate(0).bank(controls := any_controls(chip)).unitary(controls)[0, 0]
    torch.testing.assert_close(matrix @ matrix.mH, torch.eye(ports, dtype=matrix.dtype), atol=1e-12, rtol=0)


@pytest.mark.parametrize("ports", [2, 3, 8, 33])
def test_a_perfect_mesh_makes_any_matrix(ports):
    die = mesh(ports, {"cores": 2}).only().fabricate(0)
    eye = torch.eye(ports, dtype=torch.float64)
    for unitaries in haar(3, ports), torch.stack([eye, eye.flip(0), -eye.roll(1, 0)]) * 1j:
        assert (realize_unitary(die, unitaries) - unitaries).abs().max() < 1e-12
    for weights in uniform(2 * ports + 1, ports + 3, dtype=torch.float64), eye, eye * 0, eye * 0 + 1, eye[:1]:
        assert (die.realize(weights) - weights).abs().max() < 1e-11


@pytest.mark.parametrize("ports", [16, 32, 64])
def test_the_three_error_laws(ports):
    """Bandyopadhyay, Hamerly and Englund, "Hardware error correction for programmable photonics"."""
    sigma, unitaries = 0.02, haar(2**18 // ports**2, ports)
    perfect = mesh(ports, PERFECT | {"cores": 64})

    def error(die, twin):
        return rms((realize_unitary(die, unitaries, twin) - unitaries).abs()) * math.sqrt(ports)

    die = perfect.override({"bank.splitter_spread_rad": sigma}).fabricate(0)
    assert error(die, perfect) == pytest.approx(sigma * math.sqrt(2 * (ports - 1)), rel=0.1)
    assert error(die, die) == pytest.approx(sigma**2 * math.sqrt(2 * (ports**2 - 1) / 3), rel=0.1)
    die = perfect.override({"bank.offset_spread_rad": sigma}).fabricate(0)
    assert error(die, perfect) == pytest.approx(sigma * math.sqrt(ports - 1), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_mzi8_has_nine_bits_with_the_die_as_its_twin_and_none_from_its_datasheet(seed):
    die, weights = MZI8.fabricate(seed), uniform(300, 8, 8)
    assert bits(rms(die.realize(weights, die) - weights)) > 9
    # With random phases the result owes nothing to the weights. Half the power passes the attenuators, and
    # half of that is in phase with the local oscillator.
    norms = torch.linalg.matrix_norm(weights, 2).square().mean()
    unrelated = math.sqrt(1 / 3 + norms / 0.9**2 / 4 / 8)
    blind = [MZI8.fabricate(10 * seed + other).realize(weights, MZI8) - weights for other in range(8)]
    assert rms(torch.stack(blind)) == pytest.approx(unrelated, rel=0.05)


@pytest.mark.parametrize("ports", [4, 16])
def test_the_default_twin_has_the_stated_error(ports):
    chip = mesh(ports, {"cores": 16, "calibration.error_rms": 0.02}).only("calibration")
    weights = uniform(256, ports, ports)
    assert rms(chip.fabricate(0).realize(weights) - weights) == pytest.approx(0.02, rel=0.15)


def test_homodyne_detection_rejects_the_leak_of_imperfect_splitters():
    """An attenuator or a crossing that cannot close leaks σ·√2 of the field, and only its square may show."""
    die = mesh(8, PERFECT | {"bank.splitter_spread_rad": 0.02}).only("weights").fabricate(0)
    for weights in torch.ones(8, 8), torch.eye(8), torch.eye(8).flip(0):
        error = die.realize(weights.double(), die) - weights
        assert rms(error) / rms(weights) < 0.02 * math.sqrt(2) / 3


@pytest.mark.parametrize(
    "change",
    [
        {"bank.splitter_spread_rad": 0.02},
        {"bank.offset_spread_rad": 0.02},
        {"bank.loss_spread_db": 0.05},
        {"bank.heater.efficiency_spread": 0.01},
        {"bank.heater.bits": 8},
        {"bank.crosstalk": 0.01, "bank.crosstalk_spread": 0.3},
        {"drift.offset_k": 2},
        {"bank.settle_time_us": 5},
    ],
    ids=str,
)
def test_each_cause_alone_moves_the_weights(change):
    perfect = mesh(8, PERFECT | {"detector.responsivity_spread": 0, "bank.settle_time_us": 100})
    weights, chip = uniform(20, 8, 8), perfect.override(change)
    assert rms(perfect.fabricate(0).realize(weights, perfect) - weights) < 1e-5
    assert 1e-3 < rms(chip.fabricate(0).realize(weights, chip) - weights) < 0.2


def test_a_mesh_settles_in_phase():
    chip = mesh(4, PERFECT | {"bank.settle_time_us": 1}).only("settling")
    die, before, now = chip.fabricate(0), any_controls(chip), any_controls(chip)
    between = (now**2 + (before**2 - now**2) / math.e).sqrt()
    torch.testing.assert_close(die.in_use(torch.cat([before, now])).weight, die.respond(between).weight)


def test_a_bench_reads_a_beat_with_the_local_oscillator_and_its_shot_noise():
    chip = mesh(4, {"bank.local_oscillator_mw": 4, "detector.dark_current_na": 0}).only("shot")
    die, weights = chip.fabricate(0), torch.diag(torch.tensor([1.0, -1, 0.5, 0], dtype=torch.float64))
    bench = ps.SimulatedBench(die)
    bench.set_controls(die.solve(weights[None, None])[0])
    amperes = bench.send(torch.tensor([-3.0, 1, 3, 3], dtype=torch.float64).expand(40_000, 1, 4))[:, 0]
    # A weight of 1 passes 0.9 / (2·√(4/3)) of the field, through 6 dB and nine interferometers.
    signal_w = 10e-3 * 10 ** (-6.9 / 10) * 0.9**2 * 3 / 16
    wanted = 2 * 0.9 * math.sqrt(signal_w * 4e-3) * torch.tensor([-1, -0.5, 0.5, 0], dtype=torch.float64)
    torch.testing.assert_close(amperes.mean(0), wanted, atol=1e-7, rtol=0)
    assert amperes[:, 3].std() == pytest.approx(math.sqrt(2 * constants.e * 0.9 * 4e-3 * 5e9), rel=0.02)


def test_one_laser_gives_all_inputs_the_same_intensity_noise():
    chip = mesh(8, {"laser.rin_db_per_hz": -130}).only("rin")
    layer, x = torch.nn.Linear(8, 2, bias=False), torch.ones(20_000, 8)
    layer.weight.data = torch.tensor([[1.0] * 8, [1.0, -1] * 4])
    for hardware in chip.fabricate(0), ps.SimulatedBench(chip.fabricate(0)):
        with torch.no_grad():
            noise = ps.compile(layer, hardware, x, twin=chip, encoding="static").eval()(x).std(0)
        assert noise[0] == pytest.approx(8 * math.sqrt(1e-13 * 5e9), rel=0.03)
        assert noise[1] < 1e-4


def test_the_budget_agrees_with_a_bench():
    chip = MZI8.override({"laser.power_mw": 0.3}).without("bandwidth")
    die, budget, errors = chip.fabricate(0), ps.budget(chip), []
    bench, modulators = ps.SimulatedBench(die), Modulators.of(die.twin(), "input")
    bench.set_bias(modulators.v_null_v)
    bench.set_gain(budget.full_scale * budget.unit_current_a)
    tiles = typical_weights(chip)[:100].double()
    Tiling.of(tiles[0], chip).normalize(tiles)
    for tile, controls in zip(tiles[:, 0], die.twin().solve(tiles), strict=True):
        bench.set_controls(controls)
        x = (torch.rand(64, 1, 8, dtype=torch.float64) * 127).round() / 127
        errors.append(bench.send(modulators.drive_v(x))[:, 0] / budget.unit_current_a - x[:, 0] @ tile.T)
    assert rms(torch.cat(errors)) == pytest.approx(budget.total_error_rms, rel=0.06)
    assert budget.signal_rms == pytest.approx(rms(tiles) * math.sqrt(8 / 3), rel=0.02)


def test_the_local_oscillator_and_every_heater_are_paid_for():
    budget = ps.budget(MZI8.override({"bank.local_oscillator_mw": 5}))
    watts = {part: joules * budget.peak_macs_per_s for part, joules in budget.energy_per_mac_j.items()}
    assert Link.of(budget.chip).laser_mw == 8 * (10 + 5)
    assert watts["laser"] == pytest.approx(8 * (10 + 5) * 1e-3 / 0.2)
    assert watts["weight drivers"] == pytest.approx((2 * 8 * 7 + 3 * 8) * 0.5e-3)
    assert watts["heaters"] == pytest.approx((2 * 8 * 7 + 3 * 8) * 5e-3, rel=0.1)  # half a turn each
    assert watts["modulators"] == pytest.approx(8 * 200e-15 * (2 * 3) ** 2 / 4 * 5e9)
    assert not budget.unreachable_share


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"bank.outputs": 4}, "as many outputs as inputs"),
        ({"bank.inputs": 1, "bank.outputs": 1}, "from 2 to 256"),
        ({"bank.heater.max_power_mw": 10}, "raise bank.heater.max_power_mw to 11.62"),
        ({"bank.inputs": 64, "bank.outputs": 64, "bank.loss_db": 1}, "loses 129 dB"),
        ({"dac.bits": 1}, "dac.bits: a field's sign takes one bit"),
        ({"bank.radius_um": 5}, "field of a microring bank"),
    ],
)
def test_a_mesh_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(ps.InputError, match=message):
        MZI8.override(overrides)


def test_a_matrix_that_no_mesh_makes_is_refused():
    die = MZI8.fabricate(0)
    for given, message in (
        ((die, torch.ones(8, 8)), "not unitary"),
        ((die, torch.eye(8) * torch.nan), "not unitary"),
        ((die, torch.eye(4)), "has 8 ports"),
        ((ps.Chip.load("mrr4").fabricate(0), torch.eye(4)), "a die of a mesh"),
    ):
        with pytest.raises(ps.InputError, match=message):
            realize_unitary(*given)


def test_the_study_of_banks_gives_each_the_same_light():
    chips = ps.studies.Study.load("banks").chips
    assert [chip.bank.kind for chip in chips] == ["behavioral", "microring", "mesh"] * 2
    assert [Link.of(chip).laser_mw for chip in chips] == pytest.approx([160] * 3 + [1.6] * 3)


def test_errors_sized_on_one_task_of_a_real_chip_predict_another(shared_data):
    compare = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "real_mesh.py"))["compare"]
    measured, simulated = compare(shared_data / "real-chips", 200)[1]["ring"]
    assert measured == pytest.approx((0.070, 89.6), rel=0.01)
    for real, values in zip(measured, simulated, strict=True):
        assert np.percentile(values, 5) < real < np.percentile(values, 95)
