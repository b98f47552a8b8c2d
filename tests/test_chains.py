"""A chain of stock modules runs unwatched, with the results of a watched one. Anything else is watched."""

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrizations, prune

import photonsim as ps
from photonsim.network import chains
from photonsim.network.interception import runtime_of

X = torch.rand(12, 4, 5, generator=torch.Generator().manual_seed(0))


def network():
    torch.manual_seed(0)
    twice, mzm = nn.Linear(18, 18, bias=False), ps.nn.MZM(saturate=True)
    tied = nn.Linear(18, 18)
    tied.weight = twice.weight
    digital = nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Tanh(), nn.GELU(), nn.Sigmoid()
    return nn.Sequential(nn.Flatten(), nn.Linear(20, 18), mzm, twice, *digital, twice, mzm, tied)


def is_chain(sim):
    return chains.links(sim.forward, (X,)) is not None


@pytest.mark.parametrize("chip", ["bank16", "mrr4"])
@pytest.mark.parametrize("options", [{}, {"digital": ["1", "2"]}, {"backward": "chip", "encoding": "static"}])
def test_it_trains_and_infers_bit_for_bit_as_a_watched_one(chip, options):
    def course(watched):
        sim = ps.compile(network(), ps.Chip.load(chip), X, **options)
        if watched:
            sim[0].register_forward_hook(lambda *_: None)
        assert is_chain(sim) != watched
        optimizer, outputs = torch.optim.SGD(sim.parameters(), lr=0.1), []
        for _ in range(6):
            optimizer.zero_grad()
            outputs.append(sim(X))
            outputs[-1].square().mean().backward()
            optimizer.step()
        with torch.no_grad():
            outputs.append(sim.eval()(X))
        return torch.stack(outputs), {name: layer.tally for name, layer in runtime_of(sim).layers.items()}

    (ours, our_work), (theirs, their_work) = course(False), course(True)
    assert torch.equal(ours, theirs) and our_work == their_work


class Doubling(nn.Linear):
    def __call__(self, x):
        return 2 * super().__call__(x)


CHANGES = {
    "a hook": lambda sim: sim[1].register_forward_hook(lambda _, __, y: -y),
    "pruning": lambda sim: prune.l1_unstructured(sim[1], "weight", 0.5),
    "a parametrization": lambda sim: parametrizations.spectral_norm(sim[1]),
    "a new module": lambda sim: sim.append(nn.Linear(18, 3)),
    "a subclass": lambda sim: setattr(sim[1], "__class__", Doubling),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_later_change_of_the_model_takes_effect(change):
    model = network()[:3].eval()
    sim = ps.compile(model, ps.Chip.load("ideal", {"adc.bits": 20}), X)
    before = sim(X)
    for each in (model, sim):
        torch.manual_seed(1)
        change(each)
    assert not is_chain(sim)
    torch.testing.assert_close(sim(X), model(X), rtol=0, atol=1e-4)
    assert sim(X).shape != before.shape or (sim(X) - before).abs().max() > 1e-2


def test_a_global_hook_and_a_patched_class_are_honoured(monkeypatch):
    sim, seen = ps.compile(network(), ps.Chip.load("bank16"), X), []
    with register_module_forward_hook(lambda module, *_: seen.append(module)):
        sim(X)
    assert seen == [*sim, sim] and is_chain(sim)
    monkeypatch.setattr(nn.Linear, "forward", lambda self, x: x.new_zeros(len(x), self.out_features))
    assert not sim(X).any()
