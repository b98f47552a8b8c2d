"""The course of a calibration. The same steps measure a bench, resume, and redo a fit from its record."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from photonsim.calibration.twin import modulators
from photonsim.calibration.twin.cells import CellFitter
from photonsim.calibration.twin.fitter import Fitter, Plan
from photonsim.calibration.twin.result import Calibration, Dead
from photonsim.calibration.twin.rings import RingFitter
from photonsim.calibration.twin.samples import Samples, weight_drive
from photonsim.calibration.twin.session import Session
from photonsim.chip import Chip, link
from photonsim.chip.banks import KINDS
from photonsim.chip.die import Die
from photonsim.devices.units import from_db
from photonsim.errors import InputError
from photonsim.kernels import streams

FITTERS: dict[str, type[Fitter]] = {"behavioral": CellFitter, "microring": RingFitter}
_VALIDATION_EFFORT = 4  # times the symbols of an ordinary reading


def calibration(session: Session, chip: Chip) -> Calibration:
    kind = FITTERS[chip.bank.kind]
    plan, scans = kind.plan(chip), modulators.scan_settings(chip)
    session.planned = scans + sum(plan)

    def blind(stage: str, count: int) -> Tensor:
        return kind.spread_out(_shares(chip, stage, count), *_control_limits(session, chip))

    readings = session.read(
        "modulators", blind("modulators", scans), *modulators.scan_drive(chip, session.limits)
    )
    front, inputs, outputs = modulators.fit_front(readings, chip)
    fitter = kind(chip, inputs[:, None] & outputs[..., None])
    session.expect(max(float((r.lit_a.amax(0) - r.lit_a.amin(0)).max()) for r in readings))

    readings = session.read("survey", blind("survey", plan.survey), *weight_drive(front))
    twin = fitter.find(front, survey := Samples.of(readings, front))
    light, tolerance = fitter.light(twin)
    if abs(light - 1) > 0.02 + 4 * tolerance:  # a loss on the way, which is no property of the weights
        chip = _with_light(chip, light)
        front = replace(front, chip=chip.without("drift"))
        twin = fitter.find(front, survey := Samples.of(readings, front))
    twin = fitter.refine(twin, survey, _programmed(session, twin, "working", plan.working)[1])
    return _validated(session, fitter, twin, chip, plan)


def recalibration(session: Session, previous: Die) -> Calibration:
    """Only what temperature moves is fitted anew."""
    chip, kind = previous.chip, FITTERS[previous.chip.bank.kind]
    twin, plan = replace(previous, chip=chip.without("drift"), time_s=0.0), kind.quick
    session.planned = sum(plan)
    first = _programmed(session, twin, "survey", plan.survey)[1]
    signal = first.weights.square()
    inputs, outputs = (signal.mean(axes).sqrt() > max(3 * first.noise, 0.01) for axes in ((0, 2), (0, 3)))
    fitter = kind(chip, inputs[:, None] & outputs[..., None])
    twin = fitter.touch_up(fitter.follow(twin, first), first)
    twin = fitter.touch_up(twin, _programmed(session, twin, "working", plan.working)[1])
    return _validated(session, fitter, twin, chip, plan)


def _with_light(chip: Chip, light: float) -> Chip:
    """The datasheet with this many times the photocurrent: by its path loss, and beyond that by its laser."""
    if light <= 0:
        raise InputError("the weights fall as their controls rise; swap the polarity of the detectors")
    loss_db = chip.link.path_loss_db - 10 * math.log10(light)
    power_mw = chip.laser.power_mw * from_db(max(-loss_db, 0))
    return chip.override({"link.path_loss_db": max(loss_db, 0), "laser.power_mw": power_mw})


def _control_limits(session: Session, chip: Chip) -> tuple[float, float]:
    """Where both the bench and the chip allow."""
    least, greatest = zip(session.limits.controls, KINDS[chip.bank.kind].control_limits(chip), strict=True)
    return max(least), min(greatest)


def _shares(chip: Chip, stage: str, count: int) -> Tensor:
    """For each cell, `count` values spread evenly over [0, 1], in an order of its own."""
    shape = (2, count, chip.cores, chip.bank.outputs, chip.bank.inputs)
    order, within = torch.rand(shape, generator=streams.generator("calibration", stage), dtype=torch.float64)
    return torch.add(order.argsort(0), within) / count


def _programmed(
    session: Session, twin: Die, stage: str, count: int, effort: int = 1
) -> tuple[Tensor, Samples]:
    """Uniform random weights, and what the die made of them."""
    count = len(session.record.stages[stage]) if session.record.finished(stage) else count
    wanted = 2 * _shares(twin.chip, stage, count) - 1
    readings = session.read(stage, twin.solve(wanted.float()), *weight_drive(twin, effort))
    return wanted, Samples.of(readings, twin)


def _validated(session: Session, fitter: Fitter, twin: Die, chip: Chip, plan: Plan) -> Calibration:
    wanted, samples = _programmed(session, twin, "validation", plan.validation, _VALIDATION_EFFORT)
    record, live, stuck = session.record, fitter.live, fitter.dead(twin) & fitter.live
    prediction_error = samples.error_rms(twin.respond(samples.controls).weight, live)
    resonance_error_pm = None
    if isinstance(fitter, RingFitter):
        resonance_error_pm = 1e3 * float(
            fitter.offsets(twin, samples)[0][live & ~stuck].square().mean().sqrt()
        )
    # The twin's clock starts now, at the temperature that it was fitted at.
    stated = {
        "drift.offset_k": 0.0,
        "calibration.enabled": True,
        "calibration.error_rms": min(prediction_error, 1),
    }
    cell = "heater" if isinstance(fitter, RingFitter) else "cell"
    return Calibration(
        twin=replace(twin, chip=chip.override(stated | fitter.tolerances(twin))),
        light_db=10 * math.log10(link.unit_current_a(chip) / link.unit_current_a(fitter.chip)),
        recalibration=record.previous is not None,
        accuracy_error=samples.error_rms(wanted),
        working_error=samples.error_rms(wanted, live & ~stuck),
        prediction_error=prediction_error,
        resonance_error_pm=resonance_error_pm,
        read_noise=samples.noise,
        settings={stage: len(readings) for stage, readings in record.stages.items() if readings},
        symbols=record.total("symbols"),
        dead=[
            *(Dead("modulator", core, None, index) for core, index in (~live.any(1)).nonzero().tolist()),
            *(Dead("detector", core, row, None) for core, row in (~live.any(2)).nonzero().tolist()),
            *(Dead(cell, *place) for place in stuck.nonzero().tolist()),
        ],
        wanted=wanted,
        measured=samples.weights,
    )
