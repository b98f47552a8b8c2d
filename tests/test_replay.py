"""A replayed layer against one that works everything out afresh: they must agree to the last bit."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch import nn

import photonsim as ps
from photonsim.kernels import blockwise
from photonsim.kernels.replay import Recording
from photonsim.network.interception import runtime_of
from photonsim.nn import program
from photonsim.nn.on_a_die import DieHardware

FAST = {"symbol_rate_gbd": 14, "equalizer.taps": 3}
CASES = {  # a preset, its changes, and options of compile
    "cells": ("bank16", {}, {}),
    "static": ("bank16", {}, {"encoding": "static"}),
    "cores": ("bank16", {"cores": 5, "bank.inputs": 12, "bank.outputs": 7}, {}),
    "analog": ("bank16", {"readout": "analog"}, {}),
    "averaged reads": ("bank16", {"laser.power_mw": 0.5}, {"reads": 4}),
    "equalized reads": ("bank16", FAST, {"reads": 2}),
    "one diode": ("bank16", {"detector.kind": "drop"}, {}),
    "bent cells": ("bank16", {"bank.bend_spread": 0.05, "drift.wander_k": 2.0}, {}),
    "drifting": ("bank16", {"drift.wander_k": 2.0, "bank.drift_per_k": 0.05}, {}),
    "unsettled": ("bank16", {"bank.settle_time_us": 2}, {}),
    "jittering": ("bank16", {"bank.programming_noise": 0.01}, {}),
    "backward on the chip": ("bank16", {}, {"backward": "chip"}),
    "rings": ("mrr4", {"cores": 3, "drift.wander_k": 0.05}, {}),
    "rings, equalized": ("mrr4", FAST, {"encoding": "static"}),
    "rings, one diode": ("mrr4", {"detector.kind": "through"}, {}),
    "cool rings": ("mrr4", {"disabled": ["self_heating", "settling"], "bank.dead_fraction": 0.1}, {}),
    "mesh": ("mzi8", {"drift.wander_k": 0.5}, {}),
}


class Net(nn.Module):
    """With signed inputs, a transposed weight, one that is used twice, and tiles both full and not."""

    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv1d(2, 6, 3, groups=2), nn.Linear(36, 19)
        self.wide, self.square = nn.Linear(19, 16), nn.Linear(16, 16, bias=False)
        self.loop, self.bias = nn.Parameter(torch.randn(19, 19) / 4), nn.Parameter(torch.zeros(19, 2))
        self.light, self.drop = ps.nn.MZM(), nn.Dropout(0.1)

    def forward(self, x):
        x = self.fc(self.drop(self.light(self.conv(x))).flatten(1))
        for _ in range(2):
            x = torch.addmm(self.bias[:, 0], self.light(x), self.loop)
        return x + self.square(self.wide(x))[:, :1]


def history(model, chip, options):
    """Outputs and gradients, over steps and whatever users do between them."""
    torch.manual_seed(1)
    sim, seen = ps.compile(model, chip, torch.randn(16, 2, 8), **options), []
    optimizer = torch.optim.SGD(sim.parameters(), lr=0.05)
    for step in range(15):
        x = torch.randn(5 if step == 9 else 12, 2, 8)
        optimizer.zero_grad()
        (y := sim.train(step < 12)(x.abs() if step == 10 else x)).square().mean().backward()
        optimizer.step()
        seen += [y.detach(), *(weight.grad for weight in sim.parameters())]
        if step in (2, 5, 6):
            ps.advance(sim, 300)
        for _ in range(3 * (step in (7, 14))):
            with torch.inference_mode():
                sim.fc.bias.data += 0.1
                seen.append(sim.eval()(x))
    return seen, [layer.tally for layer in runtime_of(sim).layers.values()]


@pytest.fixture
def replays(monkeypatch):
    made, replay = [], Recording.replay
    monkeypatch.setattr(Recording, "replay", lambda self: made.append(len(self)) or replay(self))
    return made


@pytest.mark.filterwarnings("ignore::photonsim.nn.tally.ClippingWarning")
@pytest.mark.parametrize("case", CASES)
def test_a_replay_changes_no_bit(case, replays, monkeypatch):
    monkeypatch.setattr(blockwise, "_CPU_PIECE", 600)
    preset, changes, options = CASES[case]
    given = Net(), ps.Chip.load(preset, changes), options
    replayed, tallies = history(*given)
    assert len(replays) > 20
    replays.clear()
    monkeypatch.setattr(program, "Recording", lambda: None)
    monkeypatch.setattr(DieHardware, "recordable", lambda *_: None)
    afresh, their_tallies = history(*given)
    assert not replays and tallies == their_tallies
    assert all(
        one.isfinite().all() and torch.equal(one, two) for one, two in zip(replayed, afresh, strict=True)
    )


def in_training(chip="bank16", steps=3):
    torch.manual_seed(0)
    x = torch.rand(8, 20)
    sim = ps.compile(nn.Linear(20, 9), ps.Chip.load(chip), x)
    for _ in range(steps):
        step(sim, x)
    return sim, x


def step(sim, x):
    """Returns the gradient for the inputs."""
    (of_x,) = torch.autograd.grad(sim(x := x.clone().requires_grad_()).sum(), x)
    sim.weight.data.add_(0.02).neg_()
    return of_x


@pytest.mark.parametrize("meanwhile", ["nothing", "another call's backward pass", "its own, retained"])
def test_a_backward_pass_meets_the_weights_of_its_own_forward_pass(meanwhile):
    """As when a teacher's weights are swapped in for a moment."""
    (sim, x), (undisturbed, _) = in_training(steps=5), in_training(steps=5)
    y = sim(x.requires_grad_())
    if meanwhile == "another call's backward pass":
        sim(x).sum().backward()
    elif meanwhile == "its own, retained":
        y.sum().backward(retain_graph=True)
    sim.weight.data.neg_()
    with torch.no_grad():
        sim(x)
    sim.weight.data.neg_()
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], step(undisturbed, x.detach()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda sim: pickle.loads(ForkingPickler.dumps(sim))])
@pytest.mark.parametrize("chip", ["bank16", "mrr4"])
def test_a_copy_and_its_original_go_on_alike(duplicate, chip):
    (sim, x), (uncopied, _) = in_training(chip), in_training(chip)
    other = copy.deepcopy(duplicate(sim))  # which then shares no weight
    for _ in range(3):
        wanted = step(uncopied, x)
        assert torch.equal(step(sim, x), wanted) and torch.equal(step(other, x), wanted)


def test_controls_that_were_handed_out_stay_as_they_are():
    sim, x = in_training()
    (layer,) = runtime_of(sim).layers.values()
    controls, then = layer.controls, layer.controls.clone()
    step(sim, x)
    assert torch.equal(controls, then) and not torch.equal(layer.controls, then)


@pytest.mark.parametrize("chip", ["bank16", "mrr4"])
def test_a_recording_holds_no_input_and_no_output(chip):
    sim, x = in_training(chip)
    with torch.no_grad():
        for _ in range(2):
            y = sim(x := torch.rand(30, 20))
            memory = [weakref.ref(values.untyped_storage()) for values in (x, y)]
            del x, y
            assert [held() for held in memory] == [None, None]


@pytest.mark.parametrize(("chip", "impairment"), [("bank16", "weights"), ("mrr4", "self_heating")])
def test_threads_that_share_a_model_get_their_own_results(chip, impairment):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 50)).eval(), torch.rand(200, 32, 64)
    sim = ps.compile(model, ps.Chip.load(chip).only(impairment), x[0])
    with ThreadPoolExecutor(4) as pool:
        with torch.no_grad():
            alone = [sim(batch) for batch in x]
        assert all(map(torch.equal, pool.map(torch.no_grad()(sim), x), alone))


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("encoding", ["auto", "static"])
def test_a_new_tensor_is_seen_at_the_address_that_a_shared_one_has_left(name, encoding):
    """Sharing a tensor with another process moves it, and the allocator may hand out its old memory."""
    x = torch.rand(8, 20)
    sim = ps.compile(nn.Linear(20, 9), ps.Chip.load("bank16").only("thermal"), x, encoding=encoding)
    parameter = getattr(sim, name)
    memory = parameter.detach().numpy().copy()
    parameter.data = torch.from_numpy(memory)
    for _ in range(6):
        step(sim, x)
    parameter.share_memory_()
    memory *= -1
    parameter.data = torch.from_numpy(memory)
    wanted = nn.functional.linear(x, sim.weight, sim.bias)
    assert (sim(x) - wanted).norm() < 0.03 * wanted.norm()


@pytest.mark.parametrize("case", ["cells", "one diode", "bent cells", "unsettled", "rings", "mesh"])
def test_float64_as_the_default_dtype_changes_only_the_rounding(case, request):
    """The kernel for a few vectors reads every array as float32."""
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    preset, changes, options = CASES[case]
    model, x, outputs = nn.Linear(20, 9), torch.rand(4, 20), []
    for dtype in (torch.float32, torch.float64):
        torch.set_default_dtype(dtype)
        sim = ps.compile(model, ps.Chip.load(preset, changes), x, **options)
        outputs.append(torch.stack([sim.train(training)(x) for training in (True, False)]))
    assert (outputs[1] - outputs[0]).norm() < 0.003 * outputs[0].norm()


def test_weights_that_are_put_back_after_an_interrupted_call_are_programmed_again(monkeypatch):
    def interrupted(steps):
        steps[0]()
        raise KeyboardInterrupt

    sim, x = in_training(steps=6)
    before = sim(x.detach()).detach()
    sim.weight.data.neg_()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recording, "replay", interrupted)
        sim(x)
    sim.weight.data.neg_()
    assert (sim.eval()(x) - before).norm() < 0.1 * before.norm()
