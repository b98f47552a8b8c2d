"""Microring banks: accuracy over many dies, and speed beside simphony."""

import argparse

import numpy as np
import torch
from harness import Timer, machine

import photonsim as ps
from photonsim.chip.budget import bits

MRR16 = ps.Chip.load("mrr16")


def uniform(*shape):
    return torch.rand(shape) * 2 - 1


def accuracy(options):
    """Bits on uniform random weights, for each kind of twin."""
    for chip in (ps.Chip.load("mrr4"), MRR16):
        scores = {"the die itself": [], "the default twin": [], "the datasheet": []}
        for seed in range(options.dies):
            die, weights = chip.fabricate(seed), uniform(64, 64)
            for found, twin in zip(scores.values(), (die, None, chip), strict=True):
                found.append(bits(float((die.realize(weights, twin) - weights).square().mean().sqrt())))
        for twin, found in scores.items():
            print(
                f"{chip.name}, programmed from {twin}: median {np.median(found):.1f} bits, "
                f"worst {min(found):.1f} (seed {np.argmin(found)}) of {options.dies} dies"
            )


def simphony(options):
    """Weights of a 16-ring row a second. simphony is handed indices; photonsim starts from currents."""
    import jax
    import sax
    from simphony.libraries import ideal

    die, batch = MRR16.fabricate(0), 32
    controls = die.solve(uniform(1024, 1, 16, 16))
    netlists = [ps.interop.simphony_netlist(die, setting) for setting in controls[:batch]]
    indices = {
        name: {"neff": np.array([netlist["instances"][name]["settings"]["neff"] for netlist in netlists])}
        for name in netlists[0]["instances"]
        if name.startswith(("up", "down"))
    }
    ours = die.bank(controls).respond(controls).weight[:batch, 0, 0].numpy()
    models = {"coupler": ideal.coupler, "waveguide": ideal.waveguide}
    for backend in options.backends:
        circuit, _ = sax.circuit(netlists[0], models, backend=backend)

        def weights(settings, circuit=circuit):
            matrix = circuit(wl=MRR16.bank.channels_nm * 1e-3, **settings)
            return abs(matrix["in", "drop"]) ** 2 - abs(matrix["in", "through"]) ** 2

        theirs = jax.jit(jax.vmap(weights))
        difference = np.abs(theirs(indices) - ours).max()
        runs = {
            "ours": lambda: die.respond(controls),
            "theirs": lambda theirs=theirs: theirs(indices).block_until_ready(),
        }
        seconds = Timer().race(runs)
        fast, slow = controls.numel() / seconds["ours"], ours.size / seconds["theirs"]
        print(
            f"weights a second: photonsim {fast:,.0f}, simphony ({backend}) {slow:,.0f}: {fast / slow:,.0f}× "
            f"(they differ by {difference:.1e} at most)"
        )


def main():
    parts = {part.__name__: part for part in (accuracy, simphony)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--dies", type=int, default=1000)
    parser.add_argument("--backends", nargs="+", default=["klu"], help="of SAX; klu is its default")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(machine())
    for name, part in parts.items():
        if name in options.parts:
            torch.manual_seed(0)
            part(options)


if __name__ == "__main__":
    main()
