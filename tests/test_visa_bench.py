import math
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st
from instruments import Recorder, eventually, running, serving
from pyvisa.util import from_ieee_block, to_ieee_block

import photonsim as ps
from photonsim.bench import BenchError, check_conformance
from photonsim.bench.visa.file import BenchFile
from photonsim.bench.visa.steps import Step
from photonsim.config import merged

CHIP = ps.Chip.load("mrr4")
SMALL = CHIP.override({"bank.inputs": 2, "bank.outputs": 1})
EXAMPLE = Path(__file__).parents[1] / "calibration" / "benches" / "three-instruments.yaml"
SAFE = ["SOUR7:CURR 0.500", "SOUR3:CURR 0.500", "AWG1 0.0", "AWG2 0.0", "VOLT 0.0,0.0", "OUTP OFF"]
HALF, SYMBOL = torch.full((1, 1, 2), 0.5), torch.ones(1, 1, 2)


@pytest.fixture
def source():
    with running(Recorder()) as source:
        yield source


@pytest.fixture
def meter():
    with running(Recorder(**{"READ?": b"+2.5E+00"})) as meter:
        yield meter


@pytest.fixture
def bench_file(tmp_path, source, meter):
    def write(**changes):
        heaters = {"write": "SOUR{channel}:CURR {value}", "channels": [7, 3], "scale": 5, "decimals": 3}
        file = {
            "instruments": {
                "source": {"resource": source.resource, "identity": "acme"},
                "meter": {"resource": meter.resource},
            },
            "limits": {
                "controls": [0.1, 0.8],
                "bias_v": [-1, 1],
                "drive_v": [0, 3],
                "full_scale_a": [0.001, 0.01],
            },
            "safe": {"controls": 0.1},
            "at_once": {"symbols": 1},
            "operations": {
                "outputs_on": [{"write": "OUTP ON"}],
                "set_controls": [heaters],
                "set_bias": [{"write": "VOLT {values}"}],
                "set_gain": [{"instrument": "meter", "write": "RANG {value}"}],
                "send": [
                    {"write": "AWG{channel} {value}"},
                    {"instrument": "meter", "read": "READ?", "scale": 1000},
                ],
                "outputs_off": [{"write": "OUTP OFF"}],
            },
        }
        file = merged(file, changes)
        for steps in file["operations"].values():
            steps[:] = [{"instrument": "source", **step} for step in steps]
        (path := tmp_path / "bench.yaml").write_text(yaml.safe_dump(file))
        return path

    return write


def exercise(bench):
    source = torch.Generator().manual_seed(0)
    bench.set_controls(torch.rand(bench.chip.cores, bench.chip.bank.outputs, 4, generator=source))
    bench.set_bias(torch.rand(bench.chip.cores, 4, generator=source))
    bench.set_gain(1e-3)
    readings = [bench.send(3 * torch.rand(50, bench.chip.cores, 4, generator=source))]
    if bench.limits.wavelengths_nm:
        readings.append(bench.sweep(torch.linspace(1548, 1552, 50, dtype=torch.float64)))
    return torch.cat(readings)


@pytest.mark.parametrize(
    "chip", [CHIP, ps.Chip.load("bank16", {"cores": 2, "bank.inputs": 4, "bank.outputs": 3})]
)
def test_a_served_die_reads_exactly_as_in_process(chip):
    local = ps.SimulatedBench(chip.fabricate(5))
    with serving(chip, 5) as server, ps.open_bench(server.resource, chip) as bench:
        assert bench.limits == local.limits
        assert torch.equal(exercise(bench), exercise(local))
        assert bench.time_s() == local.time_s() > 0


def test_the_example_file_conforms_and_reads_as_in_process(tmp_path):
    quiet = CHIP.only("crosstalk", "weights")
    for chip in (quiet, CHIP):
        with serving(chip) as server:
            path = tmp_path / "bench.yaml"
            path.write_text(EXAMPLE.read_text().replace("TCPIP::127.0.0.1::5025::SOCKET", server.resource))
            with ps.open_bench(path, chip) as bench:
                if chip is quiet:
                    expected = exercise(ps.SimulatedBench(chip.fabricate(0)))
                    torch.testing.assert_close(exercise(bench), expected, rtol=0, atol=1e-6)
                else:
                    assert (result := check_conformance(bench)).passed, result


def test_the_commands_on_the_wire(bench_file, source, meter):
    with ps.open_bench(bench_file(), SMALL) as bench:
        bench.set_controls(torch.tensor([[[0.25, 0.5]]]))
        bench.set_bias(torch.tensor([[-1.0, 0.5]]))
        bench.set_gain(1e-6)
        assert bench.send(torch.tensor([[[1.0, 2.0]], [[3.0, 0.0]]])).tolist() == [[[0.0025]]] * 2
    used = ["OUTP ON", "SOUR7:CURR 1.250", "SOUR3:CURR 2.500", "VOLT -1.0,0.5"]
    assert source.commands() == [*SAFE, *used, "AWG1 1.0", "AWG2 2.0", "AWG1 3.0", "AWG2 0.0", *SAFE]
    assert meter.commands() == ["RANG 0.001", "READ?", "READ?"]


def test_one_operation_spans_instruments_and_reads_integer_blocks(bench_file, source, meter):
    meter.replies["CURV? 2"] = to_ieee_block([10, -2560], "h", is_big_endian=False)
    read = {"read": "CURV? {count}", "format": "int16", "byte_order": "little", "scale": 1e6, "offset": 10}
    steps = [
        {"write": "A {values}", "covers": 2},
        {"instrument": "meter", "write": "B{channel} {values}", "covers": 1, "channels": 5},
        {"instrument": "meter", **read},
    ]
    with ps.open_bench(bench_file(**{"operations.send": steps, "at_once.symbols": 2}), SMALL) as bench:
        assert bench.send(torch.tensor([[[1.0, 2.0]], [[3.0, 0.0]]])).flatten().tolist() == [0, -0.00257]
    assert "A 2.0,0.0" in source.lines and "B5 1.0,3.0" in meter.lines


def test_values_beyond_the_limits_are_never_sent(bench_file, source, meter):
    with ps.open_bench(bench_file(), SMALL) as bench:
        for bad in (math.nan, math.inf, 3.01, -1.01):
            values = torch.tensor([0.5, bad])
            for operation, shape in [
                (bench.set_controls, (1, 1, 2)),
                (bench.set_bias, (1, 2)),
                (bench.send, (1, 1, 2)),
            ]:
                with pytest.raises(ps.InputError, match="outside the bench's limits"):
                    operation(values.view(shape))
        with pytest.raises(ps.InputError, match="no laser"):
            bench.sweep(torch.tensor([1550.0]))
        assert source.commands() == SAFE
        with pytest.raises(ps.InputError, match="outside the bench's limits"):
            bench.set_gain(0.02)
    assert not meter.commands()


@given(
    st.sampled_from(
        [{}, {"decimals": 0}, {"decimals": 3}, *({"format": f} for f in ("float32", "float64", "int16"))]
    ),
    st.lists(st.floats(-10, 10), min_size=2, max_size=2).map(sorted),
    st.sampled_from([1, 0.005, -3.3, 1000]),
    st.floats(-2, 2),
)
def test_rounding_never_passes_a_limit(style, limits, scale, offset):
    step = Step(write="V {values}", scale=scale, offset=offset, **style)
    low, high = sorted(limit * scale + offset for limit in limits)
    assume(high - low > (1 if style in ({"decimals": 0}, {"format": "int16"}) else 0.002))
    data = step.encoded(np.array(limits), limits)
    code = {"float32": "f", "float64": "d", "int16": "h"}.get(step.format)
    sent = from_ieee_block(data, code, is_big_endian=True) if code else [*map(float, data.split(b","))]
    assert low <= min(sent) <= max(sent) <= high
    assert sorted(sent) == pytest.approx(
        [low, high], abs=1 if "int16" in step.format else 10.0 ** -style.get("decimals", 2)
    )


def bias(command, **more):
    return {"operations.set_bias": [{"write": command, **more}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"safe.controls": 0}, "safe.controls: 0 is outside the limits"),
        ({"safe.bias_v": None, "operations.outputs_off": []}, "null needs operations.outputs_off"),
        ({"limits.controls": [0, 4.5]}, "controls lie in 0 to 1"),
        ({"limits.bias_v": [1, -1]}, r"\[least, greatest\]"),
        ({"limits.bias_v": [0, math.inf]}, "finite"),
        ({"limits.wavelengths_nm": [1500, 1600]}, "go together"),
        ({"operations.set_gain": []}, "one range twice"),
        ({"operations.outputs_off": [{"write": "sour3:curr 99"}]}, "would escape the limits"),
        ({"operations.on_open": [{"write": "V {value}"}]}, "nothing to read or to send"),
        ({"at_once.symbols": 8}, "is one number"),
        ({"instruments.meter.resource": "TCPIP::127.0.0.1::99999::SOCKET"}, "not a VISA resource"),
        ({"instruments.meter.backend": "/tmp/library.so"}, "'py' or 'ivi'"),
        (bias("VOLT {values.__class__}"), "only a placeholder's name"),
        (bias("VOLT {values!r:>9}"), "only a placeholder's name"),
        (bias("VOLT {valus}"), "did you mean 'values'"),
        (bias("VOLT {values};OUTP ON"), "one command"),
        (bias("VOLT {values}\nOUTP ON"), "one command"),
        (bias("VOLT {values}e3"), "would change it"),
        (bias("VOLT -{values}"), "would change it"),
        (bias("VOLT? {values}"), "left unread"),
        (bias("VOLT {value}"), "is one number"),
        (bias("VOLT {values}", covers=1), "channel 2 of 2 is sent 0 times"),
        (bias("VOLT {values}", covers="1:3"), "should lie in 1:2"),
        (bias("VOLT {values}", covers="1:999999999"), "at most"),
        (bias("V{channel} {value}", channels="1;*RST"), "a channel's number"),
        (bias("V{channel} {value}", channels="1:3"), "3 channels for 2"),
        (bias("VOLT {values}", format="int16", scale=1e5), "do not fit"),
        (bias("VOLT {values}", instrument="sorce"), "did you mean 'source'"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_sent(bench_file, source, changes, message):
    with pytest.raises(ps.InputError, match=message), ps.open_bench(bench_file(**changes), SMALL):
        pass
    assert not source.lines


def test_the_wrong_instrument_is_sent_no_value(bench_file, source):
    path = bench_file(**{"instruments.meter.identity": "Meter 2"})
    with pytest.raises(BenchError, match=r"is 'Acme,Source 9', not 'Meter 2'"), ps.open_bench(path, SMALL):
        pass
    with pytest.raises(ps.InputError, match="not photonsim serve"), ps.open_bench(source.resource, SMALL):
        pass
    assert not source.commands()


def test_another_chip_a_closed_port_and_a_missing_extra_are_named(monkeypatch):
    with (
        serving(CHIP) as server,
        pytest.raises(ps.InputError, match="another chip"),
        ps.open_bench(server.resource, SMALL),
    ):
        pass
    with Recorder() as closed:
        closed.socket.shutdown(2)  # the port stays ours, and refuses
        with pytest.raises(BenchError, match="cannot be reached"), ps.open_bench(closed.resource, CHIP):
            pass
    monkeypatch.setitem(sys.modules, "pyvisa_py", None)
    with pytest.raises(ps.InputError, match=r"photonsim\[lab\]"), ps.open_bench(EXAMPLE, CHIP):
        pass


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (None, "no reply to 'READ.' within"),
        (b"1,2", "2 numbers, not 1"),
        (b"9.9E37", "overload"),
        (b"oops", "cannot be used"),
    ],
)
def test_a_bad_reply_or_none_ends_in_the_safe_state_and_the_link_recovers(
    bench_file, source, meter, reply, message
):
    with ps.open_bench(bench_file(**{"instruments.meter.timeout_s": 0.5}), SMALL) as bench:
        meter.replies["READ?"] = reply
        with pytest.raises(BenchError, match=message):
            bench.send(SYMBOL)
        assert source.commands()[-len(SAFE) :] == SAFE
        meter.replies["READ?"] = b"7"
        assert bench.send(SYMBOL).item() == 0.007
        assert source.commands()[-3] == "OUTP ON"


def test_an_instrument_is_set_up_again_on_a_new_connection_before_any_value(bench_file, source):
    changes = {"operations.on_open": [{"write": "UNIT MA"}], "operations.time_s": [{"read": "TIME?"}]}
    source.replies["TIME?"] = b"noon"
    with ps.open_bench(bench_file(**changes), SMALL) as bench:
        with pytest.raises(BenchError):
            bench.time_s()
        assert source.commands() == ["UNIT MA", *SAFE, "TIME?", "UNIT MA", *SAFE]


def test_an_instruments_own_error_is_raised(bench_file, source):
    with ps.open_bench(bench_file(), SMALL) as bench:
        bench.set_controls(HALF)
        errors = [b'-222,"Too hot"']
        source.replies["SYST:ERR?"] = lambda: errors.pop() if errors else b"0"
        with pytest.raises(BenchError, match=r"source .* reports -222,.Too hot"):
            bench.set_controls(HALF)
        assert source.commands()[-len(SAFE) :] == SAFE


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_during_a_read_ends_in_the_safe_state_even_if_repeated(
    bench_file, source, meter, number, ending
):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray leaves a handler of its own

    def interrupt():
        os.kill(os.getpid(), number)

    path = bench_file(**{"operations.outputs_off": [{"query": "*OPC?"}, {"write": "OUTP OFF"}]})
    source.replies["*OPC?"], again = b"1", [interrupt]
    with pytest.raises(ending), ps.open_bench(path, SMALL) as bench:
        meter.replies["READ?"] = interrupt
        source.replies["*OPC?"] = lambda: (again and again.pop()()) or b"1"
        bench.send(SYMBOL)
    assert source.commands()[-len(SAFE) - 1 :] == [*SAFE[:-1], "*OPC?", "OUTP OFF"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_hung_instrument_times_out_and_the_others_are_made_safe(bench_file, source, meter):
    steps = [{"instrument": "meter", "write": "WAVE {values}", "format": "float64"}, {"read": "READ?"}]
    path = bench_file(
        **{"operations.send": steps, "at_once.symbols": 1 << 21, "instruments.meter.timeout_s": 0.5}
    )
    released = threading.Event()
    with (
        pytest.warns(RuntimeWarning, match="check the bench by hand.*meter"),
        pytest.raises(BenchError, match=r"'WAVE' was not taken within 0.5 s"),
        ps.open_bench(path, SMALL) as bench,
    ):
        meter.replies |= dict.fromkeys(["RANG 0.001", "SYST:ERR?"], lambda: released.wait() and None)
        bench._links["meter"].write(b"RANG 0.001")
        bench.send(torch.ones(1 << 21, 1, 2))
    released.set()
    assert eventually(lambda: source.commands()[-4:] == [*SAFE[:2], *SAFE[-2:]])


def test_a_file_for_another_chip_is_refused(bench_file):
    with pytest.raises(ps.InputError, match=r"set_controls: .* has 2 channels for 16"):
        BenchFile.load(bench_file(), CHIP)
