"""The figures of a calibration."""

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from photonsim.calibration.twin import Calibration
from photonsim.chip.modulators import Modulators
from photonsim.chip.ring_parts import MicroringBank
from photonsim.report.style import COLOURS, panels

GREY, ORANGE, GREEN, BLUE = COLOURS[:4]
_MOST_POINTS = 2048


def validation(result: Calibration) -> Figure:
    figure, (scatter, cells) = panels(2, height=3)
    error = (result.measured - result.wanted).where(result.working, torch.nan)
    shown = torch.arange(0, error.numel(), -(-error.numel() // _MOST_POINTS) | 1)  # odd, to meet every input
    worst = error.flatten().abs().nan_to_num().topk(min(error.numel(), _MOST_POINTS // 32)).indices
    shown = torch.cat([shown, worst]).unique()
    scatter.plot(result.wanted.flatten()[shown], error.flatten()[shown], ".", color=GREEN, markersize=2.5)
    scatter.set(title="Weights that were not fitted", xlabel="wanted weight", ylabel="measured minus wanted")
    _map(cells, error.square().mean(0).sqrt(), "Rms error of each cell", signed=False)
    return figure


def devices(result: Calibration) -> Figure:
    twin, spec = result.twin, result.twin.chip.modulator
    maps = {"cell.gain": "Gain, relative to the datasheet", "cell.offset": "Offset, in weights"}
    if isinstance(twin.chip.bank, MicroringBank):
        maps = {
            "ring.resonance_nm": "Unheated resonance less its design, nm",
            "heater.efficiency": "Heater efficiency, relative to the datasheet",
        }
    figure, (*cells, curves, rows) = panels(4, height=3)
    for panel, (name, title) in zip(cells, maps.items(), strict=True):
        _map(panel, twin.deviations[name], title, signed=True)
    modulators = Modulators.of(twin, "input")
    curves.plot(modulators.v_null_v.flatten(), modulators.v_pi_v.flatten(), "o", color=BLUE, label="fitted")
    curves.plot(spec.v_null_v, spec.v_pi_v, "X", color=ORANGE, markersize=8, label="datasheet")
    curves.set(title="Input modulators", xlabel="null, V", ylabel="V_π, V")
    curves.legend(frameon=True)
    rows.plot(100 * twin.deviations["detector.responsivity"].flatten(), "o", color=BLUE)
    rows.set(title="Detectors", xlabel=_rows(twin.chip.cores), ylabel="relative responsivity, %")
    rows.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _rows(cores: int) -> str:
    return "output" if cores == 1 else "output, core after core"


def _map(panel: Axes, cells: Tensor, title: str, *, signed: bool) -> None:
    top = max(float(cells.abs().nan_to_num().max()), 1e-12)
    colours, bottom = ("RdBu_r", -top) if signed else ("viridis", 0)
    image = panel.imshow(
        cells.flatten(0, 1).numpy(), colours, aspect="auto", interpolation="none", vmin=bottom, vmax=top
    )
    panel.figure.colorbar(image)
    panel.set(title=title, xlabel="input", ylabel=_rows(len(cells)))
    panel.grid(False)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
