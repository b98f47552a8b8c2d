import io
import random
import struct
from contextlib import closing

import pytest
import pyvisa
import torch
from hypothesis import given
from hypothesis import strategies as st
from instruments import Client, eventually, serving

import photonsim as ps
from photonsim.bench.scpi import messages
from photonsim.bench.scpi import server as server_module
from photonsim.cli import main

CHIP = ps.Chip.load("mrr4")
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture
def server(capsys):
    with serving(CHIP, seed=3) as server:
        yield server
    assert "Traceback" not in capsys.readouterr().err


@pytest.fixture
def client(server):
    with closing(Client(server)) as client:
        yield client


def test_headers_take_short_and_long_forms_in_any_case(server, client):
    assert server.server_address[0] == "127.0.0.1"
    assert client.ask("*idn?").split(",")[:3] == ["photonsim", "simulated mrr4", "3"]
    for header in ["SYST:ERR?", "system:error?", ":SYSTem:ERRor:NEXT?", "  syst:err?\r"]:
        assert client.ask(header) == '0,"No error"'
    assert client.error_of("SYSTE:ERR?") == -113
    assert client.ask("control2:level +2.5E-1;:CONT2?;:CONT?") == "0.25;0.0"


def test_a_semicolon_keeps_the_path_and_an_error_ends_the_message(client):
    assert client.ask("BIAS:DATA 1,2, 3,4;*OPC?;DATA?;LIM?") == "1;1.0,2.0,3.0,4.0;-6.0,6.0"
    assert client.error_of("BIAS1 0;NOPE;BIAS2 0") == -113
    assert client.ask("BIAS:DATA?") == "0.0,2.0,3.0,4.0"
    assert client.ask("FORM REAL;*RST;BIAS:DATA?") == "0.0,0.0,0.0,0.0"


def test_the_error_queue_is_bounded_and_cleared(client):
    client.write("CONT1 2\n" + "NOPE\n" * 100)
    assert client.ask("SYST:ERR:COUN?;*STB?;*ESR?;*ESR?") == "32;4;48;0"
    codes = [client.ask("SYST:ERR?").split(",")[0] for _ in range(33)]
    assert codes == ["-222", *["-113"] * 30, "-350", "0"]
    assert client.error_of("NOPE\n*CLS") == 0


def test_bad_commands_get_the_standard_errors_and_change_nothing(client):
    client.write("CONT1 0.5")
    for message, code in {
        "CONT1 1.01": -222,
        "CONT1 nan": -222,
        "DRIV1 9.9e37": -222,
        "SENS:RANG -1": -222,
        "SYST:CLOC:ADV -1": -222,
        "MEAS:SWE? 1": -222,
        "CONT1 0.2V": -104,
        "CONT1 0_1": -104,
        "CONT1 #0abc": -104,
        "CONT1": -109,
        "CONT:DATA 0,0": -109,
        "MEAS:SYMB? 0,0,0": -109,
        "CONT1 0,0": -108,
        "*RST 1": -108,
        "CONT17 0": -114,
        "CONT0 0": -114,
        "CONT1 #13abc": -161,
        "CONT1 #10": -161,
        "FORM HEX": -224,
        '"\x00é': -113,
        "MEAS:SWE? " + ",".join(["1550"] * 4097): -223,
    }.items():
        assert client.error_of(message) == code, message
    assert client.ask("CONT1?") == "0.5"


@pytest.mark.parametrize(("bits", "order"), [(64, "NORM"), (32, "SWAP")])
def test_blocks_agree_with_pyvisa(server, bits, order):
    kind = {"datatype": "d" if bits == 64 else "f", "is_big_endian": order == "NORM"}
    awkward = struct.unpack(">d", b"?\xd0\n;#14\n")[0]  # a newline, a semicolon and a block's header
    controls = [awkward if bits == 64 else 0.25] * 16
    with pyvisa.ResourceManager("@py").open_resource(
        server.resource, read_termination="\n", timeout=30_000
    ) as visa:
        visa.write(f"FORM REAL,{bits};:FORM:BORD {order}")
        visa.write_binary_values("CONT:DATA ", controls, **kind)
        assert visa.query_binary_values("CONT:DATA?", **kind) == controls
        currents = visa.query_binary_values("MEAS:SYMB? 3,0,1,2,0,0,0,0", **kind)
    bench = ps.SimulatedBench(CHIP.fabricate(3))
    bench.set_controls(torch.tensor(controls, dtype=torch.float64).view(1, 4, 4))
    expected = bench.send(torch.tensor([[[3.0, 0, 1, 2]], [[0, 0, 0, 0]]]))
    assert currents == pytest.approx(expected.flatten().tolist(), rel=1e-6)


@given(st.binary(max_size=200), st.integers(1, 40))
def test_a_block_is_read_whole_wherever_the_stream_is_cut(data, piece_bytes):
    stream = io.BytesIO(b"A:B #3%03d%b;C? 1\nNEXT\n" % (len(data), data))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(messages, "_PIECE_BYTES", piece_bytes)
        assert messages.read_message(stream) == [("A:B", "#", [data]), ("C?", "1", [])]
    assert stream.read() == b"NEXT\n"


def test_oversized_messages_are_skipped_and_none_of_their_data_is_run(client):
    data = b"\nCONT1 1\n" * (messages.MAX_BYTES // 8)
    for message in [b"A" * len(data), b"CONT:DATA #9%09d%b" % (len(data), data), b"CONT1 1;" * 1000]:
        assert client.error_of(message) == -223
    assert client.error_of(b"MEAS:SYMB? " + b"0," * (1 << 21)) == -223
    assert client.ask("CONT1?") == "0.0"


def test_random_messages_leave_the_server_answering(server, client):
    words = [b"CONT", b"MEAS", b"BIAS", b":DATA", b":SYMB", b"?", b" ", b" ", b"1", b",", b";", b"#", b"#18"]
    words += [b"\n", b":", b"*RST", b"1e999", b"\xff\xf8", b"\x00", b"'", b"FORM REAL,32", b"\x85", b"\xb2"]
    source = random.Random(0)
    for _ in range(60):
        with closing(Client(server)) as noisy:
            noisy.write(b"".join(source.choices(words, k=400)) + source.randbytes(200))
            noisy.socket.shutdown(1)
            noisy.replies.read()
    assert client.ask("*OPC?") == "1"


def test_a_client_that_drops_leaves_the_safe_state_but_an_onlooker_changes_nothing(server, client):
    driver = Client(server)
    assert driver.ask("CONT1 0.5;:BIAS1 1;*OPC?") == "1"
    with closing(Client(server)) as onlooker:
        onlooker.socket.sendall(b"CONT1 0.9")  # never finished, so never run
        onlooker.socket.shutdown(1)
        assert onlooker.replies.read() == b""
    assert client.ask("CONT1?") == "0.5"
    driver.socket.sendall(b"CONT:DATA #3128abc")
    driver.close()
    assert eventually(lambda: client.ask("CONT1?;:BIAS1?") == "0.0;0.0")
    assert not server.instrument.bench._controls.any()


@pytest.mark.parametrize(
    "stall",
    [b"CONT:DATA #9999999999", b"MEAS:SYMB? %b0\n" % (b"0," * 39_999) * 40],
    ids=["sending", "reading"],
)
def test_a_stalled_client_blocks_nobody_and_is_dropped(server, client, monkeypatch, stall):
    monkeypatch.setattr(server_module, "STALL_S", 0.3)
    with closing(Client(server)) as stalled:
        assert stalled.ask("CONT1 0.5;*OPC?") == "1"
        stalled.socket.setblocking(False)
        stalled.socket.send(stall)
        assert eventually(lambda: client.ask("CONT1?") == "0.0")


def test_a_client_learns_that_another_changed_its_setting(server, client):
    assert client.error_of("CONT1 0.5") == 0
    with closing(Client(server)) as other:
        assert other.error_of("BIAS1 1") == 0
        assert client.error_of("*WAI") == 0
        assert other.error_of("CONT2 0.5") == 0
        assert client.error_of("*WAI") == -221


def test_a_port_in_use_is_one_message(server, capsys):
    with pytest.raises(SystemExit) as ending:
        main(["serve", "--chip", "mrr4", "--port", str(server.server_address[1])])
    assert ending.value.code == 2
    assert "cannot listen on 127.0.0.1" in capsys.readouterr().err
