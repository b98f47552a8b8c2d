import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from instruments import serving
from sklearn.datasets import load_digits

import photonsim as ps
from photonsim.bench import BenchError
from photonsim.calibration.twin.record import Record

CHIP = ps.Chip.load("mrr4")


@contextmanager
def served(*options):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass it on ignored
    command = [sys.executable, "-m", "photonsim", "serve", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.kill()


def calibrate_infer_and_train(bench):
    digits = load_digits(n_class=4)
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    inputs, labels = torch.nn.functional.avg_pool2d(images, 2).flatten(1), torch.tensor(digits.target)
    twin = ps.calibrate(bench, CHIP)
    torch.manual_seed(0)
    model = torch.nn.Linear(16, 4)
    sim = ps.compile(model, bench, inputs, twin=twin)
    with torch.no_grad():
        first, exact = sim.eval()(inputs), model(inputs)
    assert (first - exact).std() < 0.1 * exact.std()
    optimizer = torch.optim.Adam(sim.train().parameters(), lr=0.1)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(sim(inputs[::2]), labels[::2]).backward()
        optimizer.step()
    accuracy = (sim.eval()(inputs[1::2]).argmax(1) == labels[1::2]).float().mean()
    return {
        "twin": dict(twin.deviations),
        "outputs": first,
        "weights": sim.state_dict(),
        "accuracy": accuracy,
    }


def test_a_served_die_is_calibrated_run_and_trained_as_one_in_process():
    with served("--chip", "mrr4", "--seed", "2") as (resource, process):
        assert re.fullmatch(r"TCPIP::127\.0\.0\.1::\d+::SOCKET", resource)
        with ps.open_bench(resource, CHIP) as bench:
            remote = calibrate_infer_and_train(bench)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert "Traceback" not in process.stderr.read()
    torch.testing.assert_close(remote, calibrate_infer_and_train(ps.SimulatedBench(CHIP.fabricate(2))))
    assert remote["accuracy"] > 0.85  # chance is 0.25


def test_a_calibration_that_loses_its_link_is_left_safe_and_keeps_its_readings(tmp_path):
    settings = []

    def set_controls(controls):
        if len(settings) == 30:
            raise ConnectionResetError  # the server then drops this client
        settings.append(controls.clone())
        ps.SimulatedBench.set_controls(lab, controls)

    with serving(CHIP) as server, ps.open_bench(server.resource, CHIP) as bench:
        lab = server.instrument.bench
        lab.set_controls = set_controls
        with pytest.raises(BenchError, match="the bench"):
            ps.calibrate(bench, CHIP, measurements=tmp_path / "raw")
        assert not lab._controls.any()
    kept = [reading.controls for reading in Record.load(tmp_path / "raw").readings]
    assert torch.equal(torch.stack(kept), torch.stack(settings))


@pytest.mark.parametrize("narrow", [{"controls": (0, 0.3)}, {"bias_v": (1, 2)}, {"drive_v": (0, 2.5)}])
def test_limits_narrower_than_a_model_needs_are_an_error(narrow):
    die, inputs = CHIP.fabricate(0), torch.rand(8, 4)
    bench = ps.SimulatedBench(die)
    bench.limits = replace(bench.limits, **narrow)
    with pytest.raises(
        ps.InputError, match=f"this model needs {next(iter(narrow))} from .* the bench's limits"
    ):
        ps.compile(torch.nn.Linear(4, 4), bench, inputs, twin=die.twin())(inputs)
    assert not bench._controls.any()
