"""A swept field's name, as an axis has it."""

import re

_UNITS = {
    **{unit: unit for unit in ("nm", "h", "s", "cm", "rad")},
    **{unit.lower(): unit for unit in ("mW", "W", "V", "A", "nA", "pA", "K", "Hz", "GHz", "GBd", "dB")},
    **{"fj": "fJ", "pj": "pJ", "ff": "fF", "um": "µm", "us": "µs", "sqrt_hz": "√Hz"},
    "fj_per_step": "fJ/step",
}
_UNIT = "|".join(_UNITS)
_WITH_UNIT = re.compile(rf"(.+?)(?:_({_UNIT}))?(?:_per_({_UNIT}))?", re.DOTALL)
_WORDS = {"adc": "ADC", "dac": "DAC", "rin": "RIN", "spsa": "SPSA", "v pi": "Vπ", "v null": "null"}


def field_label(field: str) -> str:
    """A field's name ends in its unit: `laser.power_mw` is "Laser power (mW)"."""
    found = _WITH_UNIT.fullmatch(field)
    assert found is not None
    name, over, under = found.groups()
    words = re.sub(rf"\b({'|'.join(_WORDS)})\b", lambda word: _WORDS[word[0]], re.sub(r"[._]", " ", name))
    unit = _UNITS.get(over or "", "1" if under else "") + (f"/{_UNITS[under]}" if under else "")
    return words[0].upper() + words[1:] + (f" ({unit})" if unit else "")
