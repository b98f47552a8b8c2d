"""Instruments on loopback, for the tests that need one."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import photonsim as ps
from photonsim.bench.scpi.server import Server


@contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.005})
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def serving(chip, seed=0):
    return running(Server(ps.SimulatedBench(chip.fabricate(seed))))


def eventually(condition):
    for _ in range(2000):
        if condition():
            return True
        time.sleep(0.01)
    return False


class Client:
    """A bare socket, so that the server is tested without our own client."""

    def __init__(self, server):
        self.socket = socket.create_connection(server.server_address, timeout=30)
        self.replies = self.socket.makefile("rb")

    def write(self, message):
        self.socket.sendall((message.encode() if isinstance(message, str) else message) + b"\n")

    def ask(self, message):
        self.write(message)
        return self.replies.readline().decode().removesuffix("\n")

    def error_of(self, message):
        self.write(message)
        return int(self.ask("SYST:ERR?").split(",")[0])

    def close(self):
        self.replies.close()
        self.socket.close()


class Recorder(socketserver.ThreadingTCPServer):
    """A stand-in for a maker's instrument. It notes each line, and answers from `replies`."""

    daemon_threads = True

    def __init__(self, **replies):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.resource = f"TCPIP::127.0.0.1::{self.server_address[1]}::SOCKET"
        self.lines, self.replies = [], {"*IDN?": b"Acme,Source 9", "SYST:ERR?": b'+0,"No error"', **replies}

    def finish_request(self, request, _):
        with suppress(OSError), request.makefile("rb") as stream:
            for line in stream:
                self.lines.append(text := line.decode("latin-1").strip())
                reply = self.replies.get(text)
                if (reply := reply() if callable(reply) else reply) is not None:
                    request.sendall(reply + b"\n")

    def commands(self):
        return [line for line in self.lines if line not in ("*IDN?", "SYST:ERR?")]
