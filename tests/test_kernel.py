"""The fused kernels against their plain torch reference, and their noise against theory.

The Triton kernels run on a GPU where there is one, and in Triton's interpreter otherwise.
"""

import functools
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from interpreter import quicken
from scipy import stats
from torch.utils._pytree import tree_map_only

from photonsim.kernels import cpu, reference
from photonsim.kernels.blocks import Blocks
from photonsim.kernels.job import BlockScaling, Optics, Reading, Scaling, Windows
from photonsim.kernels.rings import Rows
from photonsim.kernels.taps import Blur, Taps

GPU = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BLUR = Blur(Taps((-0.1, 0.3, 0.6, 0.2), -2), Taps((0.48, 0.64, 0.6), -1), stride=2)
AHEAD = Blur(Taps((0.3, 0.7), 1), Taps(first=-5), stride=3)  # as for one of an equalizer's taps


def moved(value, device):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), value)


@pytest.fixture
def triton_passes(monkeypatch):
    pytest.importorskip("triton")
    from photonsim.kernels.gpu import passes

    quicken(monkeypatch)
    return passes


def in_triton(windows, optics, scaling, key, onto=None):
    from photonsim.kernels.gpu import passes

    output, *clipped = passes.multiply(*moved((windows, optics, scaling, key, onto), GPU))
    return Reading(output.cpu(), *map(int, clipped))


def use_large_programs(passes, monkeypatch, vectors, pairs):
    """The interpreter spends most of its time on starting each operation. A draw does not depend on these."""
    if GPU.type == "cpu":
        monkeypatch.setattr(passes, "_VECTORS", vectors)
        monkeypatch.setattr(passes, "_PAIRS", pairs)
        monkeypatch.setattr(passes, "_ENCODED", 16 * vectors)


@pytest.fixture(params=["cpu", "triton"])
def multiply(request):
    if request.param == "cpu":
        return cpu.multiply
    request.getfixturevalue("triton_passes")
    return in_triton


@pytest.fixture
def normals(multiply, request, monkeypatch):
    if multiply is in_triton:
        use_large_programs(request.getfixturevalue("triton_passes"), monkeypatch, 2048, 128)
    return functools.partial(detector_noise, multiply)


def job(
    samples=37, places=1, groups=1, inputs=40, outputs=21, height=16, width=16, cores=1, knots=256, **changes
):
    blocks = (groups, -(-outputs // height), -(-inputs // width), height)
    features = groups * inputs + places - 1
    taps = torch.randperm(groups * inputs).view(groups, inputs)
    least = -1.2 if changes.get("coherent") else -0.1
    windows = Windows(torch.empty(samples, features).uniform_(least, 1.2), torch.arange(places), taps)
    idle = float(inputs % width > 0)
    optics = Optics(
        tiles=torch.rand(*blocks, width) * 2 - 1,
        shot=torch.rand(blocks) * 1e-3,
        idle_current=torch.randn(*blocks[:2], height) * 0.1 * idle,
        idle_light=0.7 * idle,
        modulation=torch.rand(cores, width, knots) * 0.02,
        dark=1e-3,
        rin=1e-3,
        shared_light=cores == 1,
    )
    scaling = Scaling(1.0, True, 8, 6, 2.5, torch.rand(groups, outputs) + 0.5, torch.randn(groups, outputs))
    parts = [p._replace(**{k: v for k, v in changes.items() if k in p._fields}) for p in (optics, scaling)]
    return windows, *parts


@pytest.mark.parametrize("adc_bits", [None, 20])
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"samples": 1, "inputs": 1, "outputs": 1},
        {"samples": 5, "places": 45, "groups": 3, "inputs": 9, "outputs": 1},
        {"samples": 3, "places": 70, "inputs": 64, "outputs": 64, "height": 64, "width": 64},
        {"samples": 300, "inputs": 200, "outputs": 50, "height": 5, "width": 7},
        {"samples": 2, "places": 3, "inputs": 11, "outputs": 9, "height": 4, "width": 4},
        {"samples": 3, "inputs": 300, "outputs": 40, "height": 128, "width": 128},
        {"samples": 3, "inputs": 70, "outputs": 50, "height": 37, "width": 41, "cores": 2},
        {"cores": 3, "groups": 2, "outputs": 70},
        {"groups": 2, "inputs": 90, "outputs": 1, "height": 3, "width": 41, "cores": 2, "rin": 0.01},
        {"knots": 0, "dac_bits": None, "saturates": False, "rin": 0.0},
        {"input_gain": -4.0},
        {"rin": 1.0},
        {"dark": torch.linspace(1e-3, 0.1, 16)},
        {"dark": torch.linspace(1e-3, 0.1, 37), "samples": 3, "outputs": 50, "height": 37},
        {"shared_light": False},
        {
            "shared_light": False,
            "inputs": 190,
            "width": 3,
            "height": 2,
            "outputs": 3,
            "groups": 2,
            "rin": 0.01,
        },
        {"coherent": True, "knots": 255, "cores": 2},
        {"coherent": True, "knots": 255, "samples": 3, "rin": 0.3},
        {"coherent": True, "knots": 255, "inputs": 150, "width": 64, "dac_bits": None, "saturates": False},
    ],
    ids=str,
)
def test_kernel_equals_reference(multiply, case, adc_bits, request, monkeypatch):
    given = job(adc_bits=adc_bits, **case)
    if multiply is in_triton and len(given[0].source) > 100:
        use_large_programs(request.getfixturevalue("triton_passes"), monkeypatch, 256, 32)
    assert_agree(multiply(*given, 7), reference.multiply(*given, 7), given[1].rin)


def assert_agree(fused, plain, rin):
    error = (fused.output - plain.output).abs()
    assert error.mean() < 1e-4 + 4e-4 * rin
    assert error.max() < 3e-3 + 2e-2 * rin  # the kernel's logarithm is a polynomial
    assert fused.clipped_inputs == plain.clipped_inputs
    assert fused.clipped_sums == pytest.approx(plain.clipped_sums, abs=3)


def block_scaled(given, mix, by_tile, floating, signed):
    windows, optics, scaling = given
    gain, shift = torch.randn(2, *windows.taps.shape)
    blocks = Blocks(gain / 8, shift / 40, mix, optics.tiles.shape[-1], by_tile, floating, signed)
    of_tiles = torch.rand(optics.shot.shape) if by_tile else torch.ones(optics.shot.shape)
    block = BlockScaling(blocks, of_tiles, torch.randn(optics.shot.shape), 0.9, -0.1)
    # Unrounded levels, since a mix in another order may put one on the other side of a step.
    return windows, optics, scaling._replace(block=block, saturates=False, dac_bits=None)


@pytest.mark.parametrize(
    ("case", "blocks"),
    [
        ({"adc_bits": 20}, (1, True, True, False)),
        ({"adc_bits": 20, "samples": 3, "inputs": 41}, (1, True, False, False)),
        ({"adc_bits": 20, "inputs": 48, "input_gain": -1.0, "cores": 3}, (16, True, True, True)),
        ({"adc_bits": None, "samples": 2, "inputs": 32, "groups": 2}, (16, True, False, True)),
        ({"adc_bits": None, "samples": 5, "places": 9, "groups": 2, "inputs": 48}, (8, False, True, False)),
        ({"adc_bits": None, "samples": 1, "inputs": 37}, (1, False, True, True)),
        ({"adc_bits": 20, "inputs": 28, "width": 12, "height": 5}, (4, True, True, False)),
        ({"adc_bits": 20, "inputs": 256, "width": 128}, (128, True, True, True)),
        ({"adc_bits": 20, "samples": 2, "inputs": 256, "width": 128}, (128, True, True, False)),
    ],
    ids=str,
)
def test_kernel_scales_blocks_as_the_reference_does(multiply, case, blocks):
    given = block_scaled(job(knots=0, **case), *blocks)
    given[0].source[0, :17] = 0
    assert_agree(multiply(*given, 7), reference.multiply(*given, 7), 0.05)


@pytest.mark.parametrize(
    "case",
    [
        {"samples": 1},
        {"samples": 4, "cores": 3, "groups": 2},
        {"samples": 3, "blur": AHEAD, "adc_bits": None},
        {"samples": 70, "blur": AHEAD, "shared_light": False, "coherent": True, "knots": 255},
        {"samples": 6, "places": 50, "inputs": 20, "outputs": 17, "cores": 2, "adc_bits": None},
        {"samples": 290, "inputs": 5, "outputs": 3, "blur": Blur(Taps((1 / 40,) * 40, -36))},
    ],
    ids=lambda case: str(case["samples"]),
)
@pytest.mark.parametrize("mix", [0, 1])
def test_kernel_blurs_light_and_noise_as_the_reference_does(multiply, case, mix, request, monkeypatch):
    given = job(**{"adc_bits": 20, "blur": BLUR} | case | ({"knots": 0} if mix else {}))
    given = block_scaled(given, mix, bool(given[2].adc_bits), True, False) if mix else given
    if multiply is in_triton and given[0].count > 64:
        passes = request.getfixturevalue("triton_passes")
        use_large_programs(passes, monkeypatch, 256, 32)
        monkeypatch.setattr(passes, "_LEAST_BUFFER", 1)
    assert_agree(multiply(*given, 7), reference.multiply(*given, 7), 0.05)


@pytest.mark.parametrize("places", [1, 3])
def test_a_later_pass_is_added_in_place(multiply, places):
    given = block_scaled(job(places=places, adc_bits=20, knots=0), 1, True, True, True)
    wanted = reference.multiply(*given, 2**62)
    earlier = torch.randn_like(wanted.output)
    assert_agree(
        multiply(*given, 2**62, earlier.clone()), wanted._replace(output=earlier + wanted.output), 0.1
    )


@pytest.mark.parametrize("cores", [1, 2])
def test_triton_reuses_a_small_buffer_of_light_and_takes_64_bit_offsets(triton_passes, monkeypatch, cores):
    monkeypatch.setattr(triton_passes, "_LEAST_BUFFER", 1)
    monkeypatch.setattr(triton_passes, "_FEW_FOR_INT32", 1)
    given = job(samples=2, places=45, groups=2, inputs=20, outputs=17, cores=cores, adc_bits=20)
    assert_agree(in_triton(*given, 7), reference.multiply(*given, 7), given[1].rin)
    given = block_scaled(job(2, 45, 2, 20, 17, cores=cores, knots=0, adc_bits=20), 4, True, True, False)
    assert_agree(in_triton(*given, 7), reference.multiply(*given, 7), given[1].rin)


def test_converters_round_a_tie_to_the_even_code(multiply):
    windows, optics, scaling = job(7, inputs=1, outputs=1, knots=0, rin=0.0, dark=0.0, idle_light=0.0)
    for tensor, value in [(optics.tiles, 1), (optics.shot, 0), (optics.idle_current, 0), (scaling.bias, 0)]:
        tensor.fill_(value)
    windows.source[:, 0] = torch.arange(7) / 16
    scaling = scaling._replace(dac_bits=None, adc_bits=4, adc_range=1.0, gain=torch.full((1, 1), 8.0))
    assert multiply(windows, optics, scaling, 0).output.flatten().tolist() == [0, 0, 1, 2, 2, 2, 3]


@pytest.mark.parametrize("bits", [1, 4])
def test_coarse_adc_gives_the_reference_codes(multiply, bits):
    given = job(samples=500, adc_bits=bits)
    fused, plain = multiply(*given, 1), reference.multiply(*given, 1)
    assert ((fused.output - plain.output).abs() > 1e-4).float().mean() < 1e-3
    assert plain.clipped_sums > 100


@pytest.mark.parametrize("samples", [1, 16, 700])
def test_threads_change_nothing(samples):
    given = job(samples=samples, inputs=320, outputs=300, blur=BLUR)
    given = block_scaled(given, 16, True, True, False)
    one = cpu.multiply(*given, 3)
    for count in (2, 3):
        torch.set_num_threads(count)
        many = cpu.multiply(*given, 3)
        assert torch.equal(one.output, many.output)
        assert one[1:] == many[1:]
        assert torch.get_num_threads() == count


@pytest.mark.parametrize("samples", [4, 37])
@pytest.mark.parametrize(("bad", "mix"), [(math.nan, 0), (math.nan, 1), (math.nan, 8), (-math.inf, 1)])
@pytest.mark.parametrize("adc_bits", [None, 6])
def test_nan_stays_in_its_sample(multiply, adc_bits, bad, mix, samples):
    given = job(samples, adc_bits=adc_bits, blur=Blur(BLUR.light) if adc_bits else AHEAD)
    windows, optics, scaling = block_scaled(given, mix, bool(adc_bits), True, False) if mix else given
    windows.source[3, 5] = bad
    for kernel in (multiply, reference.multiply):
        nan = kernel(windows, optics, scaling, 0).output.isnan()
        assert nan[3].all()
        assert nan.sum() == nan[3].sum()


@pytest.mark.usefixtures("triton_passes")
@pytest.mark.parametrize(("rings", "coupling"), [(1, 0.03), (5, 0.1), (16, 0.025)])
def test_triton_rings_equal_torch(rings, coupling):
    from photonsim.kernels.gpu.rings import GpuRows

    cores = 2 if rings == 1 else 1
    couplings, phases = coupling * (0.9 + 0.2 * torch.rand(cores, 1, rings)), torch.rand(cores, 1, rings - 1)
    rows = Rows(couplings, 8 * phases, 0.9999, 0.9995, 0.9995, math.pi / rings, 0.37)
    exact = rows._replace(coupling=rows.coupling.double(), bus_phase=rows.bus_phase.double())
    fused, weight = GpuRows(moved(rows, GPU)), 1.2 * torch.rand(35, cores, 1, rings) - 0.6
    for detuning in (rows.guess(weight), 7 * weight):
        for ours, theirs in zip(
            fused.respond(detuning.to(GPU)), exact.respond(detuning.double()), strict=True
        ):
            assert (ours.cpu() - theirs).abs().median() < 1e-5
            assert (ours.cpu() - theirs).abs().max() < 2e-5 / coupling
    weight, start = weight[:3], rows.guess(weight[3:6])
    for options in (None, None), (start, None), (start, torch.randint_like(start, -1, 2)):
        ours = fused.tune(*moved((weight, *options), GPU), 1e-4).cpu()
        assert (ours - rows.tune(weight, *options, 1e-4)).abs().max() < 2e-3 * coupling


@pytest.mark.usefixtures("triton_passes")
def test_triton_kernels_compile_for_a100_and_h100_and_spill_no_registers(tmp_path):
    """The interpreter accepts much that the compiler refuses, and one process cannot have both."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, str(Path(__file__).with_name("compile_kernels.py")), str(tmp_path)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compiled = {tuple(line.split()[:2]) for line in done.stdout.splitlines()}
    assert compiled == {(a, k) for a in ("sm_80", "sm_90") for k in ("encode", "detect", "solve_or_respond")}


def detector_noise(multiply, samples, outputs, key, tiles=1, noisy_tile=0):
    """The kernel's detector noise in one tile of several, at unit variance."""
    windows, optics, scaling = job(
        samples, inputs=tiles, outputs=outputs, width=1, knots=0, rin=0.0, dark=0.0
    )
    windows.source.fill_(1)
    optics.tiles.zero_()
    optics.shot.zero_()[:, :, noisy_tile] = 1
    scaling = Scaling(1.0, True, None, 24, 16.0, torch.ones(1, outputs), torch.zeros(1, outputs))
    return multiply(windows, optics, scaling, key).output[..., 0]


def test_noise_is_gaussian_in_shape(normals):
    z = normals(8192, 256, key=1).double().flatten()
    assert stats.kstest(z.numpy(), "norm").pvalue > 1e-3
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96), (6, 15, 10170)]:
        assert abs((z**power).mean() - moment) < 4 * math.sqrt(variance / len(z))


def test_noise_has_gaussian_tails(normals):
    edges = torch.tensor([3.0, 3.5, 4.0, 4.5, 5.0])
    above, below, total = torch.zeros(5), torch.zeros(5), 0
    for key in range(25):
        z = normals(4096, 1024, key).flatten()
        far = z[z.abs() > 3][:, None]
        above, below, total = above + (far > edges).sum(0), below + (far < -edges).sum(0), total + len(z)
    expected = torch.from_numpy(stats.norm.sf(edges.numpy())) * total  # 356 beyond 4.5σ on each side
    for seen in (above, below):
        assert ((seen - expected).abs() < 4 * expected.sqrt()).all()


def assert_independent(a, b):
    a, b = a.double().flatten(), b.double().flatten()
    assert abs((a * b).mean()) < 4.5 / math.sqrt(len(a))
    cells = [(torch.special.ndtr(z) * 32).long().clamp(max=31) for z in (a, b)]
    assert stats.chisquare(torch.bincount(cells[0] * 32 + cells[1], minlength=1024).numpy()).pvalue > 1e-4


@pytest.mark.parametrize("lag", [1, 2, 3, 4, 16, 64])
def test_noise_is_independent_across_samples_and_outputs(normals, lag):
    z = normals(2048, 512, key=5)
    assert_independent(z[lag:], z[:-lag])
    assert_independent(z[:, lag:], z[:, :-lag])


def test_noise_is_independent_across_tiles_and_calls(normals):
    first = normals(2048, 256, key=5, tiles=3)
    assert_independent(first, normals(2048, 256, key=5, tiles=3, noisy_tile=1))
    assert_independent(first, normals(2048, 256, key=5, tiles=3, noisy_tile=2))
    assert_independent(first, normals(2048, 256, key=6, tiles=3))


def test_no_two_outputs_or_samples_are_correlated(normals):
    z = normals(1024, 1024, key=9).double()
    for product in (z.T @ z, z @ z.T):
        scores = product[tuple(torch.triu_indices(1024, 1024, 1))] / 32
        assert scores.abs().max() < 5.8
        assert scores.std() == pytest.approx(1, abs=0.01)


def test_no_lag_between_outputs_is_correlated(normals):
    """All lags at once, within each of the two kinds of draw and between them, for values and for squares."""
    z = torch.cat([normals(2048, 4096, key) for key in range(3)])
    for values in (z, (z.square() - 1) / math.sqrt(2)):
        even, odd = (torch.fft.rfft(values[:, start::2]) for start in (0, 1))
        for a, b in ((even, even), (odd, odd), (even, odd)):
            sums = torch.fft.irfft((a * b.conj()).sum(0))[1:1024]
            assert sums.abs().max() < 4.8 * math.sqrt(values.numel() / 2)
