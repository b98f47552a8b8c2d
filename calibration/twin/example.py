"""The life of a twin, on a simulated die. Only the scores look at the die; calibration sees its bench."""

import sys
from pathlib import Path

import torch

import photonsim as ps
from photonsim.calibration.twin import characterize, refit
from photonsim.chip.budget import bits

out = Path(sys.argv[1])
datasheet = ps.Chip.load("mrr4")
# This die's heaters are not linear, and their crosstalk is irregular. The datasheet says neither.
die = datasheet.override({"bank.heater.nonlinearity": 0.1, "bank.crosstalk_spread": 0.3}).fabricate(seed=1)
weights = torch.rand(64, 4, 4, generator=torch.Generator().manual_seed(0)) * 2 - 1


def score(label, real, wanted=weights):
    print(f"{label:<44}{bits(float((real - wanted).square().mean().sqrt())):4.1f} bits")


score("programmed from the datasheet", die.realize(weights, twin=datasheet))

result = characterize(ps.SimulatedBench(die), datasheet, measurements=out / "measurements")
ps.write_report(result, out)
result.twin.save(out / "twin.safetensors")
twin = ps.Die.load(out / "twin.safetensors")
score("from the twin", die.realize(weights, twin))
score("from the saved readings, fitted again", die.realize(weights, refit(out / "measurements").twin))

held = ps.trim(ps.SimulatedBench(die), twin, weights[0])
score("one matrix, trimmed", die.respond(held.controls[None]).weight[0, 0], weights[0])

warm = die.override({"drift.offset_k": 0.5})
score("0.5 K later, from the stale twin", warm.realize(weights, twin))
fresh = ps.recalibrate(ps.SimulatedBench(warm), twin)
score("the same, as the fresh twin predicts it", fresh.realize(weights, twin))
score("from the fresh twin", warm.realize(weights, fresh))
