"""Inference does not read weights that nothing can have written to, and misses no write."""

import copy
import ctypes

import numpy as np
import pytest
import torch
from torch import nn

import photonsim as ps
from photonsim.kernels import streams

X = torch.rand(4, 24, generator=torch.Generator().manual_seed(0))


def settled(sim):
    """Its output after enough calls to trust the weights."""
    with torch.no_grad():
        return [sim(X) for _ in range(4)][-1]


def compiled(model=None):
    torch.manual_seed(0)
    chip = ps.Chip.load("bank16").only("weights")
    return ps.compile(model or nn.Linear(24, 24, bias=False), chip, X).eval()


@pytest.fixture
def hashed(monkeypatch):
    calls, checksum = [], streams.checksum
    monkeypatch.setattr(streams, "checksum", lambda weight: calls.append(1) or checksum(weight))
    return calls


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_untouched_weights_are_not_read_again_nor_moved(hashed, mode):
    sim = compiled()
    address = sim.weight.data_ptr()
    for _ in range(2):
        settled(sim)
        hashed.clear()
        with mode():
            sim(X)
        assert not hashed
        sim.load_state_dict({"weight": torch.rand(24, 24)})
    assert sim.weight.data_ptr() == address


def fused_step(weight):
    weight.grad = 2 * weight.detach().clone()
    torch.optim.SGD([weight], lr=1, fused=True).step()


def by_address(weight):
    np.ctypeslib.as_array((ctypes.c_float * weight.numel()).from_address(weight.data_ptr()))[:] *= -1


NEGATIONS = {
    "in place": lambda weight: weight.detach().neg_(),
    "data": lambda weight: weight.data.neg_(),
    "new data": lambda weight: setattr(weight, "data", -weight.data),
    "fused optimizer": fused_step,
    "numpy": lambda weight: np.negative(weight.detach().numpy(), out=weight.detach().numpy()),
    "address": by_address,
    "storage": lambda weight: weight.untyped_storage().copy_((-weight.detach()).untyped_storage()),
}


@pytest.mark.parametrize("negate", NEGATIONS.values(), ids=NEGATIONS)
def test_a_write_after_many_calls_takes_effect_at_once(negate):
    sim = compiled()
    before = settled(sim)
    negate(sim.weight)
    with torch.no_grad():
        torch.testing.assert_close(sim(X), -before, rtol=0, atol=0.05)


ALIASES = {
    "data": lambda weight: weight.data,
    "row views": lambda weight: weight.detach()[:],
    "numpy": lambda weight: torch.from_numpy(weight.detach().numpy()),
    "dlpack": lambda weight: torch.from_dlpack(weight.requires_grad_(False)),
    "shared memory": lambda weight: torch.frombuffer(
        (ctypes.c_float * weight.numel()).from_address(weight.share_memory_().data_ptr()), dtype=torch.float32
    ),
}


@pytest.mark.parametrize("alias_of", ALIASES.values(), ids=ALIASES)
def test_so_does_a_write_through_an_alias_that_was_taken_earlier(alias_of):
    sim = compiled()
    settled(sim)
    alias = alias_of(sim.weight)
    before = settled(sim)
    alias.neg_()
    with torch.no_grad():
        torch.testing.assert_close(sim(X), -before, rtol=0, atol=0.05)


def test_each_layer_of_a_tied_weight_sees_the_write():
    model = nn.Sequential(nn.Linear(24, 24, bias=False), nn.Linear(24, 24, bias=False))
    model[1].weight = model[0].weight
    sim = compiled(model)
    before = settled(sim)
    sim[0].weight.data.neg_()
    with torch.no_grad():
        torch.testing.assert_close(sim(X), before, rtol=0, atol=0.05)


def test_memory_that_another_model_has_marked_is_not_taken_for_the_old_weights():
    sim = compiled()
    other = copy.deepcopy(sim)
    other.weight.data.neg_()
    before, _ = settled(sim), settled(other)
    sim.weight.data = other.weight.data
    del other
    with torch.no_grad():
        torch.testing.assert_close(sim(X), -before, rtol=0, atol=0.05)


def test_a_transposition_in_the_same_memory_takes_effect():
    sim = compiled()
    settled(sim)
    sim.weight.data = sim.weight.data.T
    with torch.no_grad():
        torch.testing.assert_close(sim(X), X @ sim.weight.T, rtol=0, atol=0.05)
