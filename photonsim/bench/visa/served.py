"""The bench file of `photonsim serve`, from what the server says of itself."""

import sys
from contextlib import closing

from photonsim.bench.scpi.instrument import MAKER, MAX_WAVELENGTHS, layout_of
from photonsim.bench.scpi.session import MAX_VALUES
from photonsim.bench.visa.file import BenchFile, Instrument
from photonsim.bench.visa.link import Link
from photonsim.chip import Chip
from photonsim.config import validate
from photonsim.errors import InputError


def served_file(resource: str, chip: Chip) -> BenchFile:
    instrument = validate(Instrument, {"resource": resource}, "the bench")
    with closing(Link("the bench", instrument)) as link:
        if not (identity := link.query(b"*IDN?")).startswith(f"{MAKER},"):
            raise InputError(
                f"{resource} is {identity!r:.100}, not photonsim serve; describe its commands in a bench file"
            )
        if (layout := link.query(b"SYST:LAY?")) != layout_of(chip):
            raise InputError(
                f"{resource} serves another chip than {chip.name}: its kind, cores, outputs and inputs are "
                f"{layout}, not {layout_of(chip)}"
            )
        queries = {"controls": b"CONT:LIM?", "bias_v": b"BIAS:LIM?", "drive_v": b"DRIV:LIM?"}
        queries |= {"wavelengths_nm": b"WAV:LIM?"} if link.query(b"WAV:AVA?") == "1" else {}
        limits = {name: link.query(query).split(",") for name, query in queries.items()}
    rows, binary = (
        MAX_VALUES // (chip.cores * max(chip.bank.inputs, chip.bank.outputs)),
        {"format": "float64"},
    )
    operations = {
        "on_open": [{"write": "FORM REAL,64"}, {"write": "FORM:BORD NORM"}],
        "set_controls": [{"write": "CONT:DATA {values}", **binary}],
        "set_bias": [{"write": "BIAS:DATA {values}", **binary}],
        "set_gain": [{"write": "SENS:RANG {value}"}],
        "send": [{"read": "MEAS:SYMB? {values}", **binary}],
        "sweep": [{"read": "MEAS:SWE? {values}", **binary}] if "wavelengths_nm" in limits else [],
        "time_s": [{"read": "SYST:CLOC?"}],
        "outputs_off": [{"write": "OUTP:SAFE"}],
    }
    file = {
        "instruments": {"the bench": instrument},
        "limits": limits | {"full_scale_a": (0, sys.float_info.max)},
        "safe": {"controls": None, "drive_v": None, "bias_v": None},
        "at_once": {"symbols": rows, "wavelengths": min(rows, MAX_WAVELENGTHS)},
        "operations": operations,
    }
    return validate(BenchFile, file, resource)
