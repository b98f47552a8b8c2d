"""photonsim beside aihwkit-lightning and plain PyTorch, with all of photonsim's impairments on."""

import argparse
import copy
import itertools

import torch
from harness import inference, machine, peer, race, training_step

import photonsim as ps

MODELS = {
    "cnn4": (lambda activation: ps.models.cnn4(activation=activation), (1, 28, 28)),
    "mlp": (lambda activation: ps.models.mlp([784, 1024, 1024, 10], activation=activation), (784,)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chips", nargs="+", default=["bank16", "bank64"])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--activation", default="relu", choices=["relu", "mzm"])
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(machine())
    print("| model | chip | task | PyTorch, ms | photonsim / PyTorch | peer / PyTorch | speed-up |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name, preset, task in itertools.product(
        options.models, options.chips, ["inference", "training step"]
    ):
        torch.manual_seed(0)
        (build, shape), chip = MODELS[name], ps.Chip.load(preset)
        model, batch = build(options.activation), 256 if task == "inference" else 128
        inputs, labels = torch.rand(batch, *shape), torch.randint(10, (batch,))
        models = {
            "plain": copy.deepcopy(model),
            "ours": ps.compile(model, chip, inputs),
            "peer": peer(model, chip.bank.inputs, inputs),
        }
        runs = {
            who: inference(m, inputs) if task == "inference" else training_step(m, inputs, labels)
            for who, m in models.items()
        }
        plain, ours, theirs = race(runs, options.rounds).values()
        print(
            f"| {name} | {preset} | {task} | {plain * 1e3:.1f} | {ours / plain:.2f} | {theirs / plain:.2f} "
            f"| {theirs / ours:.2f} |"
        )


if __name__ == "__main__":
    main()
