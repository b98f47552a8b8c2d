"""WiSARD on a frozen backbone: accuracy before training, and the reprogrammings that it saves.

python benchmarks/wisard.py --data cifar-10
"""

import argparse

import pandas as pd
import torch
from torch import nn

import photonsim as ps
from photonsim.network.interception import runtime_of
from photonsim.studies.data.backbone import backbone_features
from photonsim.studies.runner import initial_model

STUDY = ps.studies.Study.load("bacellar-figure2")


def untrained(data, seed):
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randperm(len(data.train), generator=generator)
    labels = data.train.labels[rows]
    draws = {"balanced": torch.cat([rows[labels == label][:10] for label in range(10)]), "random": rows[:100]}
    for draw, chosen in draws.items():
        x, y = data.train.inputs[chosen], data.train.labels[chosen]
        for method in ("balanced", "paper"):
            head = ps.init.wisard_(nn.Linear(x.shape[1], 10), x, y, method, generator=generator)
            score = ps.training.evaluate(head, data.test)
            yield {"draw": draw, "method": method, "accuracy": 100 - score.error_pct, "loss": score.loss}
        right = (
            ps.init.Wisard.fit(x, y, 10, generator=generator).predict(data.test.inputs) == data.test.labels
        )
        yield {"draw": draw, "method": "the WiSARD itself", "accuracy": 100 * float(right.float().mean())}


def in_situ(data, name, seed, chip):
    """Train on the chip until the target is met. The first programming counts too."""
    sim = ps.training.deploy(initial_model(STUDY, data, name, seed), chip, data.train, seed=seed)
    (layer,) = runtime_of(sim).layers.values()
    optimizer = STUDY.recipe.build_optimizer(sim.parameters())
    batches = data.train.shuffled_batches(STUDY.recipe.batch_size, seed)
    for step in range(STUDY.recipe.steps + 1):
        if ps.training.evaluate(sim, data.test).error_pct <= STUDY.target_error_pct:
            return {"init": name, "steps": step, "programmings": layer.tally.programmings}
        batch = next(batches)
        optimizer.zero_grad()
        nn.functional.cross_entropy(sim.train()(batch.inputs), batch.labels).backward()
        optimizer.step()
    return {"init": name}


def accuracy(source):
    data = backbone_features(ps.studies.load_data(source), STUDY.backbone)
    rows = pd.DataFrame(row for seed in STUDY.seeds for row in untrained(data, seed))
    print(rows.groupby(["draw", "method"]).agg(["mean", "std"]).round(2))
    chip = ps.Chip.load("bank16")
    rows = pd.DataFrame(in_situ(data, name, seed, chip) for name in STUDY.inits for seed in STUDY.seeds)
    print(rows.groupby("init").agg(["mean", "std", "count"]).round(1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar-10")
    accuracy(parser.parse_args().data)
