"""The connection to one instrument."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np
import pyvisa
from pyvisa.constants import StatusCode
from pyvisa.resources import MessageBasedResource

from photonsim.bench.lab import Array
from photonsim.bench.safety import BenchError
from photonsim.bench.visa.file import Instrument

_MAX_ERRORS = 100
_MAX_TEXT_BYTES = 4096
_BYTES_A_NUMBER = 40
_OVERLOAD = 9.9e37  # SCPI's infinity; its NaN is 9.91e37
_EXPLANATION_S = 0.5


class Link:
    """An exchange that fails part-way leaves the link closed. The next opens it afresh, and so in step."""

    def __init__(self, name: str, spec: Instrument) -> None:
        self.name, self.spec = f"{name} ({spec.resource})", spec
        self._resource: MessageBasedResource | None = None
        self._socket: socket.socket | None = None
        self.prepared = False  # whether this connection has had its `on_open` steps

    def identify(self) -> None:
        """Make sure that this is the instrument meant, and forget errors from before."""
        if self.spec.identity and self.spec.identity.lower() not in (reply := self.query(b"*IDN?")).lower():
            raise BenchError(f"{self.name} is {reply!r:.100}, not {self.spec.identity!r}")
        self._errors()

    def write(self, message: bytes) -> None:
        with self._exchange(message):
            pass

    def query(self, message: bytes) -> str:
        with self._exchange(message) as resource:
            self._await_reply()
            return self._line(resource, _MAX_TEXT_BYTES)

    def read(self, message: bytes, block_type: np.dtype[Any] | None, count: int) -> Array:
        """`count` numbers, as ASCII or in an IEEE 488.2 block."""
        with self._exchange(message) as resource:
            self._await_reply()
            if block_type is None:
                text = self._line(resource, _MAX_TEXT_BYTES + _BYTES_A_NUMBER * count)
                values = np.array(re.split(r"[,\s]+", text), dtype=np.float64)
            else:
                values = np.frombuffer(self._block(resource, count * block_type.itemsize), block_type)
            if len(values) != count:
                raise ValueError(f"it holds {len(values)} numbers, not {count}")
            if not (np.abs(values := values.astype(np.float64)) < 0.999 * _OVERLOAD).all():
                raise ValueError("it holds an overload or NaN")
            return values

    def check(self) -> None:
        """Raise what the instrument's error queue holds."""
        if errors := self._errors():
            raise BenchError(f"{self.name} reports {'; '.join(errors[:3])}")

    def close(self) -> None:
        resource, self._resource, self._socket = self._resource, None, None
        self.prepared = False
        if resource is not None:
            with suppress(pyvisa.Error, OSError):
                resource.close()

    def _errors(self) -> list[str]:
        errors: list[str] = []
        while self.spec.error_query and len(errors) < _MAX_ERRORS:
            if re.match(r"[-+]?0+\s*(,|$)", reply := self.query(self.spec.error_query.encode())):
                break
            errors.append(repr(reply)[1:-1][:200])
        return errors

    def _open(self) -> MessageBasedResource:
        spec, timeout_ms = self.spec, round(self.spec.timeout_s * 1e3)
        try:
            opened = pyvisa.ResourceManager(f"@{spec.backend}").open_resource(
                spec.resource, open_timeout=timeout_ms
            )
            resource = self._resource = cast(MessageBasedResource, opened)
            resource.timeout, resource.read_termination = timeout_ms, spec.termination
            if spec.baud_rate:
                resource.set_visa_attribute(pyvisa.constants.ResourceAttribute.asrl_baud_rate, spec.baud_rate)
            if resource.resource_class != "SOCKET":
                if resource.interface_type != pyvisa.constants.InterfaceType.asrl:
                    resource.clear()
            elif spec.backend == "py":
                # PyVISA-py cannot turn Nagle's algorithm off, and its writes have no time-out.
                self._socket = cast(Any, resource.visalib).sessions[resource.session].interface
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._socket.settimeout(spec.timeout_s)
        except Exception as error:  # PyVISA-py raises a bare Exception
            raise BenchError(f"{self.name} cannot be opened: {' '.join(str(error).split())}") from None
        return resource

    @contextmanager
    def _exchange(self, message: bytes) -> Iterator[MessageBasedResource]:
        try:
            resource = self._resource or self._open()
            self._send(resource, message)
            yield resource
        except BaseException as error:
            try:
                if isinstance(error, pyvisa.Error | OSError | ValueError) and not isinstance(
                    error, BenchError
                ):
                    raise BenchError(f"{self.name}: {self._cause(error, message)}") from None
                raise
            finally:
                self.close()

    def _send(self, resource: MessageBasedResource, message: bytes) -> None:
        (self._socket.sendall if self._socket else resource.write_raw)(
            message + self.spec.termination.encode()
        )

    def _await_reply(self) -> None:
        """PyVISA-py would take a closed connection for a silent one, and spin until its time-out."""
        if self._socket:
            try:
                if not self._socket.recv(1, socket.MSG_PEEK):
                    raise ConnectionError("it closed the connection")
            except TimeoutError:
                raise pyvisa.VisaIOError(StatusCode.error_timeout) from None

    def _line(self, resource: MessageBasedResource, most: int) -> str:
        line = resource.read_bytes(most, break_on_termchar=True)
        if len(line) == most:
            raise ValueError(f"it is longer than {most:,} bytes")
        return line.decode("latin-1").strip()

    def _block(self, resource: MessageBasedResource, size: int) -> bytes:
        if not re.fullmatch(rb"#[1-9]", start := resource.read_bytes(2)):
            raise ValueError(f"it starts with {start!r}, not with a block's header")
        if (stated := int(resource.read_bytes(int(start[1:])))) != size:
            raise ValueError(f"its block has {stated:,} bytes, not {size:,}")
        with resource.read_termination_context(""):  # any byte may occur in a block
            data = resource.read_bytes(size)
        self._line(resource, _MAX_TEXT_BYTES)
        return data

    def _cause(self, error: Exception, message: bytes) -> str:
        command = re.split(rb"#\d", message[:60])[0].decode().strip()
        if isinstance(error, ValueError):
            return f"the reply to {command!r} cannot be used: {error!s:.100}"
        if isinstance(error, TimeoutError):
            return f"{command!r} was not taken within {self.spec.timeout_s:g} s"
        if getattr(error, "error_code", None) == StatusCode.error_timeout:
            return f"no reply to {command!r} within {self.spec.timeout_s:g} s{self._explanation()}"
        return f"cannot be reached: {getattr(error, 'strerror', None) or error}"

    def _explanation(self) -> str:
        """An instrument answers a query that it refuses with silence, and an entry in its error queue."""
        if self._resource and self.spec.error_query:
            with suppress(pyvisa.Error, OSError, ValueError):
                self._resource.timeout = 1e3 * min(_EXPLANATION_S, self.spec.timeout_s)
                self._send(self._resource, self.spec.error_query.encode())
                if re.fullmatch(r'-\d+,"[ -~]*"', reply := self._line(self._resource, _MAX_TEXT_BYTES)):
                    return f"; it reports {reply}"
        return ""
