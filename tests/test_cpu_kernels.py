"""Each path of the CPU's two kernels against the plain torch reference, at the edges of its loops."""

import math
import os
import subprocess
import sys

import numba
import pytest
import torch
from test_kernel import BLUR, block_scaled, job

from photonsim.kernels import cpu, reference
from photonsim.kernels.simd import LANES
from photonsim.kernels.taps import Blur, Taps

SHAPES = [
    {},
    {"inputs": 1, "outputs": 1, "height": 1, "width": 1},
    {"inputs": 203, "outputs": 50, "height": 5, "width": 7},
    {"inputs": 150, "outputs": 13, "height": 4, "width": 4, "shared_light": False},
    {"inputs": 70, "outputs": 27, "height": 12, "width": 8},
    {"inputs": 70, "outputs": 45, "height": 40, "width": 16, "coherent": True, "knots": 255},
    {"inputs": 258, "outputs": 140, "height": 2, "width": 4, "shared_light": False},
    {"inputs": 2300, "outputs": 12, "height": 5, "width": 35, "cores": 2, "groups": 2},
    {"inputs": 170, "outputs": 150, "height": 70, "width": 75},
    {"inputs": 256, "outputs": 130, "height": 128, "width": 128},
    {"inputs": 9, "outputs": 1, "groups": 5},
    {"inputs": 90, "outputs": 1, "height": 3, "width": 41, "groups": 2, "cores": 2, "rin": 0.01},
    {"inputs": 100, "outputs": 9, "height": 3, "width": 32},
    {"cores": 3, "groups": 2, "outputs": 70},
    {"cores": 3, "knots": 0, "outputs": 70, "rin": 0.0},
    {"input_gain": -4.0, "dac_bits": None, "saturates": False},
]


def assert_equal(fused, plain):
    error = (fused.output - plain.output).abs()
    assert error.mean() < 1e-4
    assert error.max() < 3e-3
    assert fused.clipped_inputs == plain.clipped_inputs
    assert fused.clipped_sums == pytest.approx(plain.clipped_sums, abs=2)


@pytest.mark.parametrize("adc_bits", [None, 20])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("samples", "places"), [(1, 1), (2, 2), (LANES + 3, 1), (2, 27)])
def test_few_and_many_vectors_equal_the_reference(samples, places, shape, adc_bits):
    given = job(samples, places, adc_bits=adc_bits, **shape)
    assert_equal(cpu.multiply(*given, 7), reference.multiply(*given, 7))


@pytest.mark.parametrize(("samples", "places"), [(2, 1), (37, 1), (2, 70)])
def test_a_pass_adds_onto_an_earlier_one(samples, places):
    given = job(samples, places, adc_bits=20)
    earlier, plain = reference.multiply(*given, 1).output, reference.multiply(*given, 2)
    wanted = plain._replace(output=earlier + plain.output)
    fused = cpu.multiply(*given, 2, onto=earlier)
    assert fused.output is earlier
    assert_equal(fused, wanted)


@pytest.mark.parametrize("run", [1, 3, 7, 11, 40])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("adds", [False, True])
def test_a_convolution_is_fetched_and_written_in_runs_of_any_length(run, step, adds):
    windows, *rest = job(3, 5 * run * step + 20, groups=2, inputs=9, outputs=6, adc_bits=20)
    places = (torch.arange(run) * step + (run * step + 3) * torch.arange(5)[:, None]).flatten()
    given = windows._replace(places=places), *rest
    earlier = torch.randn(3, 12, len(places))
    fused, plain = (each.multiply(*given, 2, earlier.clone() if adds else None) for each in (cpu, reference))
    assert_equal(fused, plain)


EQUALIZER = Taps((-0.2, 0.1, 1.3, -0.2), -2)


def tap_by_tap(windows, optics, scaling, key):
    """The reference's passes for an equalizer, and what the first of them clips."""
    reads = scaling.blur.by_tap()
    readings = [reference.multiply(windows, optics, scaling._replace(blur=read.blur), key) for read in reads]
    return readings[0]._replace(
        output=sum(r.share * one.output for r, one in zip(reads, readings, strict=True))
    )


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    "blur",
    [
        BLUR._replace(stride=1),
        BLUR._replace(stride=1, equalizer=EQUALIZER),
        BLUR._replace(equalizer=EQUALIZER),
        Blur(equalizer=Taps((0.4, 0.6), 1)),
        Blur(BLUR.light, Taps((0.16,) * 39, -30), equalizer=Taps((1 / 35,) * 35, -40)),
    ],
    ids=["coloured", "equalized", "two reads", "ahead", "long"],
)
@pytest.mark.parametrize(
    "shape",
    [
        {"samples": LANES // 4 + 1},
        {"samples": LANES, "inputs": 23, "outputs": 13, "height": 5, "width": 7, "cores": 2, "groups": 2},
        {"samples": 9, "places": 130, "inputs": 9, "outputs": 1, "groups": 2},
        {"samples": 70, "inputs": 130, "outputs": 6, "height": 4, "width": 2, "shared_light": False},
        {"samples": 2 * LANES - 3, "inputs": 20, "coherent": True, "knots": 255},
    ],
    ids=lambda shape: str(shape["samples"]),
)
def test_filters_along_the_lanes_equal_a_pass_for_each_tap(shape, blur, scaled):
    given = job(adc_bits=20, blur=blur, **shape | ({"knots": 0} if scaled else {}))
    given = block_scaled(given, 1, True, True, False) if scaled else given
    assert_equal(cpu.multiply(*given, 7), tap_by_tap(*given, 7))


@pytest.mark.parametrize("scaled", [False, True])
def test_the_equalizer_keeps_nan_in_its_sample_on_any_number_of_threads(scaled):
    given = job(400, inputs=64, outputs=60, blur=BLUR._replace(stride=1, equalizer=EQUALIZER))
    given = block_scaled(given, 1, True, True, False) if scaled else given
    given[0].source[::7, 5] = math.nan
    one = cpu.multiply(*given, 3)
    assert torch.equal(one.output.isnan(), given[0].source[:, 5].isnan().view(-1, 1, 1).expand_as(one.output))
    torch.set_num_threads(2)
    two = cpu.multiply(*given, 3)
    assert torch.equal(one.output.nan_to_num(), two.output.nan_to_num())
    assert one[1:] == two[1:]


def test_a_sample_has_the_same_noise_alone_as_in_a_batch():
    windows, *rest = job(40, adc_bits=20, dark=0.1)
    alone = cpu.multiply(windows._replace(source=windows.source[:1]), *rest, 5).output
    torch.testing.assert_close(alone, cpu.multiply(windows, *rest, 5).output[:1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("samples", [3, 20])
@pytest.mark.parametrize("shape", [{"groups": 7, "outputs": 40}, {"cores": 3, "outputs": 300}], ids=str)
def test_threads_may_part_a_group(samples, shape):
    given = job(samples, inputs=900, **shape)
    one = cpu.multiply(*given, 3)
    torch.set_num_threads(2)
    two = cpu.multiply(*given, 3)
    assert torch.equal(one.output, two.output)
    assert one[1:] == two[1:]


def test_a_row_of_nan_hides_no_clipping_in_the_rows_beside_it():
    windows, optics, scaling = job(40, adc_range=0.5, adc_bits=20)
    optics.tiles[:, :, :, 1] = math.nan
    fused, plain = (each.multiply(windows, optics, scaling, 0) for each in (cpu, reference))
    assert fused.clipped_sums == pytest.approx(plain.clipped_sums, abs=2)
    assert torch.equal(fused.output.isnan(), plain.output.isnan())


@pytest.mark.parametrize("shares", [1, 2])
def test_a_kernel_that_finds_no_memory_says_so(shares, monkeypatch):
    monkeypatch.setattr(cpu.threads, "threads_for", lambda work: min(shares, numba.config.NUMBA_NUM_THREADS))
    monkeypatch.setattr(cpu, "_vectors_at_once", lambda *sizes: 1 << 50)
    with pytest.raises(MemoryError):
        cpu.multiply(*job(40), 0)


def test_nan_stays_in_its_sample_among_few():
    windows, optics, scaling = job(3)
    windows.source[1, 5] = math.nan
    nan = cpu.multiply(windows, optics, scaling, 0).output.isnan()
    assert nan[1].all()
    assert not nan[0::2].any()


@pytest.mark.parametrize(("features", "lanes"), [("", 16), ("+avx512f", 32)])
def test_the_lanes_follow_the_cpu_that_numba_compiles_for(features, lanes):
    """Machines with the same setting share cached kernels, which must agree with Python on their lanes."""
    command = [sys.executable, "-c", "from photonsim.kernels.simd import LANES; print(LANES)"]
    assert int(subprocess.check_output(command, env=os.environ | {"NUMBA_CPU_FEATURES": features})) == lanes
