"""The fused kernel against its plain torch reference, and its noise against theory."""

import math

import pytest
import torch
from scipy import stats

from photonsim.kernels import cpu, reference
from photonsim.kernels.job import Optics, Scaling, Windows


def job(
    samples=37, places=1, groups=1, inputs=40, outputs=21, height=16, width=16, cores=1, knots=256, **changes
):
    blocks = (groups, -(-outputs // height), -(-inputs // width), height)
    features = groups * inputs + places - 1
    taps = torch.randperm(groups * inputs).view(groups, inputs)
    windows = Windows(torch.rand(samples, features) * 1.3 - 0.1, torch.arange(places), taps)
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
        {"cores": 3, "groups": 2, "outputs": 70},
        {"knots": 0, "dac_bits": None, "saturates": False, "rin": 0.0},
        {"input_gain": -4.0},
        {"rin": 1.0},
        {"shared_light": False},
    ],
    ids=str,
)
def test_kernel_equals_reference(case, adc_bits):
    given = job(adc_bits=adc_bits, **case)
    fused, plain = cpu.multiply(*given, 7), reference.multiply(*given, 7)
    error = (fused.output - plain.output).abs()
    assert error.mean() < 1e-4 + 4e-4 * given[1].rin
    assert error.max() < 3e-3 + 2e-2 * given[1].rin  # the kernel's logarithm is a polynomial
    assert fused.clipped_inputs == plain.clipped_inputs
    assert fused.clipped_sums == pytest.approx(plain.clipped_sums, abs=3)


def test_coarse_adc_gives_the_reference_codes():
    given = job(samples=500, adc_bits=4)
    fused, plain = cpu.multiply(*given, 1), reference.multiply(*given, 1)
    assert ((fused.output - plain.output).abs() > 1e-4).float().mean() < 1e-3
    assert plain.clipped_sums > 100


@pytest.mark.parametrize("samples", [1, 16, 700])
def test_threads_change_nothing(samples):
    given = job(samples=samples, inputs=300, outputs=300)
    one = cpu.multiply(*given, 3)
    for count in (2, 3):
        torch.set_num_threads(count)
        many = cpu.multiply(*given, 3)
        assert torch.equal(one.output, many.output)
        assert one[1:] == many[1:]
        assert torch.get_num_threads() == count


@pytest.mark.parametrize("multiply", [cpu.multiply, reference.multiply])
def test_nan_stays_in_its_sample(multiply):
    windows, optics, scaling = job()
    windows.source[3, 5] = math.nan
    nan = multiply(windows, optics, scaling, 0).output.isnan()
    assert nan[3].all()
    assert nan.sum() == nan[3].sum()


def normals(samples, outputs, key, tiles=1, noisy_tile=0):
    """The kernel's detector noise in one tile of several, at unit variance."""
    windows, optics, scaling = job(
        samples, inputs=tiles, outputs=outputs, width=1, knots=0, rin=0.0, dark=0.0
    )
    windows.source.fill_(1)
    optics.tiles.zero_()
    optics.shot.zero_()[:, :, noisy_tile] = 1
    scaling = Scaling(1.0, True, None, 24, 16.0, torch.ones(1, outputs), torch.zeros(1, outputs))
    return cpu.multiply(windows, optics, scaling, key).output[..., 0]


def test_noise_is_gaussian_in_shape():
    z = normals(8192, 256, key=1).double().flatten()
    assert stats.kstest(z.numpy(), "norm").pvalue > 1e-3
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96), (6, 15, 10170)]:
        assert abs((z**power).mean() - moment) < 4 * math.sqrt(variance / len(z))


def test_noise_has_gaussian_tails():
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
def test_noise_is_independent_across_samples_and_outputs(lag):
    z = normals(2048, 512, key=5)
    assert_independent(z[lag:], z[:-lag])
    assert_independent(z[:, lag:], z[:, :-lag])


def test_noise_is_independent_across_tiles_and_calls():
    first = normals(2048, 256, key=5, tiles=3)
    assert_independent(first, normals(2048, 256, key=5, tiles=3, noisy_tile=1))
    assert_independent(first, normals(2048, 256, key=5, tiles=3, noisy_tile=2))
    assert_independent(first, normals(2048, 256, key=6, tiles=3))


def test_no_two_outputs_or_samples_are_correlated():
    z = normals(1024, 1024, key=9).double()
    for product in (z.T @ z, z @ z.T):
        scores = product[tuple(torch.triu_indices(1024, 1024, 1))] / 32
        assert scores.abs().max() < 5.8
        assert scores.std() == pytest.approx(1, abs=0.01)


def test_no_lag_between_outputs_is_correlated():
    """All lags at once, within each of the two kinds of draw and between them, for values and for squares."""
    z = torch.cat([normals(2048, 4096, key) for key in range(3)])
    for values in (z, (z.square() - 1) / math.sqrt(2)):
        even, odd = (torch.fft.rfft(values[:, start::2]) for start in (0, 1))
        for a, b in ((even, even), (odd, odd), (even, odd)):
            sums = torch.fft.irfft((a * b.conj()).sum(0))[1:1024]
            assert sums.abs().max() < 4.8 * math.sqrt(values.numel() / 2)
