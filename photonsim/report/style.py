"""Colours, marks and scales that every figure shares."""

from typing import Any

from matplotlib.axis import Axis
from matplotlib.ticker import LogFormatter

COLOURS = ("#555555", "#E69F00", "#009E73", "#0072B2", "#D55E00", "#CC79A7", "#56B4E9")
"""Grey, then Okabe and Ito's palette for colour-blind readers. Each needs a mark or dashes of its own too."""
GREY, ORANGE, GREEN, BLUE, RED, _, SKY = COLOURS

SERIES = " "
"""Put it before a label that a user may have chosen: matplotlib leaves out those that begin with `_`."""

_MARKERS = ("s", "^", "D", "o", "v", "P", "X", "*")
_DASHES = ("-", "--", ":", "-.")
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def nth_look(index: int, label: str) -> dict[str, Any]:
    """After the palette's last colour, it starts again with other marks and dashes."""
    turn, colour = divmod(index, len(COLOURS))
    return {
        "color": COLOURS[colour],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[turn % len(_DASHES)],
        "label": SERIES + label,
    }


class _PlainPowers(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        if not super().__call__(x, pos):
            return ""
        if 1e-3 <= x < 1e4:
            return f"{x:g}"
        digits, exponent = f"{x:e}".split("e")
        return f"{float(digits):g}×10".removeprefix("1×") + str(int(exponent)).translate(_RAISED)


def plain_powers(axis: Axis) -> None:
    """Label a logarithmic axis without mathematical markup, which is switched off for users' names."""
    axis.set(major_formatter=_PlainPowers(), minor_formatter=_PlainPowers())
