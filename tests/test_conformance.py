from dataclasses import replace

import numpy as np
import pytest
import torch

import photonsim as ps
from photonsim.bench import BenchError, LabBench, check_conformance


class Drivers(LabBench):
    """Drivers for a simulated die, which refuses any value beyond the limits."""

    def __init__(self, chip="mrr4"):
        self.lab = ps.SimulatedBench(ps.Chip.load(chip).fabricate(1))
        super().__init__(self.lab.chip, self.lab.limits)

    def write_controls(self, controls):
        self.lab.set_controls(torch.tensor(controls.copy()))

    def write_bias(self, bias_v):
        self.lab.set_bias(torch.tensor(bias_v))

    def write_gain(self, full_scale_a):
        self.lab.set_gain(full_scale_a)

    def read_symbols(self, drive_v):
        return self.lab.send(torch.tensor(drive_v)).numpy()

    def read_sweep(self, wavelengths_nm):
        return self.lab.sweep(torch.tensor(wavelengths_nm)).numpy()

    def write_safe(self):
        self.lab.make_safe()


def spoiled(bench, method, fault):
    sound = getattr(bench, method)
    setattr(bench, method, lambda *arguments: fault(sound, *arguments))
    return bench


@pytest.mark.parametrize("chip", ["ideal", "bank16", "mrr4", "mrr16"])
def test_a_sound_bench_conforms_and_is_left_safe(chip):
    result = check_conformance(bench := Drivers(chip))
    assert result.passed, result
    assert len(result.faults) == 10
    assert not bench.lab._controls.any()


@pytest.mark.parametrize(
    ("method", "fault", "check"),
    [
        ("read_symbols", lambda read, v: read(v) * 1e3, "readings"),
        ("read_symbols", lambda read, v: read(v)[:, 0], "readings"),
        ("read_symbols", lambda read, v: np.roll(read(v), 1, 0), "symbol order"),
        ("read_symbols", lambda read, v: read(v * [1, 0, 1, 1]), "inputs"),
        ("read_symbols", lambda read, v: read(v)[..., ::-1], "controls"),
        ("write_controls", lambda write, c: write(c.swapaxes(1, 2)), "controls"),
        ("write_controls", lambda write, c: write(c * 0 + 0.5), "controls"),
        ("write_bias", lambda write, v: None, "bias"),
        ("write_gain", lambda write, a: write(a if a < 1.2e-3 else 1e-5), "gain"),
        ("read_sweep", lambda read, nm: read(nm * 0 + 1550), "sweep"),
        ("time_s", lambda read: -read(), "clock"),
        ("write_safe", lambda write: 1 / 0, "safe state"),
    ],
)
@pytest.mark.filterwarnings("ignore:check the bench by hand")
def test_each_mistake_in_a_driver_is_found(method, fault, check):
    result = check_conformance(spoiled(Drivers(), method, fault))
    assert [name for name, found in result.faults.items() if found][:1] == [check], result
    assert f"FAIL {check}" in str(result)


def test_a_bench_that_ignores_its_limits_is_found_without_passing_them():
    bench, sent = Drivers(), []
    bench.limits = replace(bench.limits, controls=(0.1, 0.9))
    bench.set_controls = lambda controls: (sent.append(controls), bench.lab.set_controls(controls))
    assert "not refused for controls" in check_conformance(bench).faults["limits"]
    assert torch.stack(sent).min() >= 0.1 and torch.stack(sent).max() <= 0.9


def test_what_is_no_bench_is_told_what_it_lacks():
    with pytest.raises(ps.InputError, match="has no limits, set_controls"):
        check_conformance(ps.Chip.load("mrr4").fabricate(0))


def test_a_driver_that_reads_nan_ends_in_the_safe_state():
    bench = spoiled(Drivers(), "read_symbols", lambda read, v: read(v) * np.nan)
    bench.set_controls(torch.ones(1, 4, 4))
    with pytest.raises(BenchError, match="NaN"):
        bench.send(torch.zeros(1, 1, 4))
    assert not bench.lab._controls.any()
