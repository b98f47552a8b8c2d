"""The fused programming of a layer against plain torch, and what inference keeps between its calls."""

import copy
import math
import pickle
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch import nn

import photonsim as ps
from photonsim.chip import layers
from photonsim.chip.banks import Circumstances, Results
from photonsim.kernels import blockwise, reductions, threads
from photonsim.network.interception import runtime_of
from photonsim.nn.encoding import BlockScaled, Ranges, Static
from photonsim.nn.program import Program
from photonsim.training.spending import Meter

CHIP = ps.Chip.load("bank16")
WARMING = CHIP.override({"drift.wander_k": 2.0, "bank.drift_per_k": 0.05})


def programmed(matrices, clip, die, kind="static"):
    (groups, _, inputs), width, ranges = matrices.shape, die.chip.bank.inputs, Ranges(1, 1, clip, 1, 0, 0)
    encoding = Static(ranges)
    if kind != "static":
        gain, centre = 0.5 + torch.rand(2, groups, inputs, generator=torch.Generator().manual_seed(0))
        encoding = BlockScaled.of(ranges, gain, centre, width & -width, width, kind == "by tile", True)
    tiling = encoding.tiling(matrices, die.chip, first_core=die.chip.cores - 1)
    return Program.of(matrices, encoding, die.twin(), tiling, None, True, False)


@pytest.mark.parametrize("clip", [1.0, 0.6])
@pytest.mark.parametrize(
    ("shape", "bank"),
    [((1, 37, 53), (16, 16)), ((3, 11, 9), (5, 7)), ((1, 70, 200), (64, 75)), ((2, 1, 1), (4, 4))],
)
@pytest.mark.parametrize("kind", ["static", "by tile", "by vector"])
def test_fused_programming_equals_torch(shape, bank, clip, kind, monkeypatch):
    sizes = {"bank.outputs": bank[0], "bank.inputs": bank[1], "cores": 3, "bank.bits": None}
    die, matrices = CHIP.override(sizes).fabricate(1), torch.randn(shape)

    def parts():
        program = programmed(matrices, clip, replace(die), kind)
        return [*program.scales[:4], program.controls, program.applied_by(die)]

    fused = parts()
    monkeypatch.setattr(threads, "takes", lambda *_: False)
    torch.testing.assert_close(fused, parts(), atol=3e-5, rtol=2e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"cores": 3, "bank.outputs": 5, "bank.heater.drive": "voltage", "bank.heater.nonlinearity": 0.2},
        {
            "bank.dead_fraction": 0.02,
            "bank.settle_time_us": 2,
            "laser.power_mw": 30,
            "laser.power_spread": 0.1,
        },
        {"bank.heater.bits": None, "bank.heater.nonlinearity": 0.2, "bank.weight_range": 0.95},
    ],
)
def test_a_fused_ring_bank_equals_torch(changes, monkeypatch):
    die = ps.Chip.load("mrr4", changes).override({"drift.offset_k": 0.1}).fabricate(1).in_light(0.3)
    shape = (45, die.chip.cores, die.chip.bank.outputs, 4)
    tiles, light, used = (
        2 * torch.rand(shape) - 1,
        torch.rand(44, *shape[1::2]),
        torch.randint(1, 5, shape[:2]),
    )
    monkeypatch.setattr(blockwise, "_CPU_PIECE", 20 * tiles[0].numel())
    cold = layers.solve_in_place(die, tiles.clone(), None)
    torch.testing.assert_close(cold, die.solve(tiles), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        layers.solve_in_place(die, tiles * 0.9, cold), die.solve(tiles * 0.9, cold), atol=1e-4, rtol=0
    )

    def responses():
        for before, lit in (None, None), (cold[:1], light), (cold[:1], None):
            out = Results(torch.empty_like(cold[1:]), *torch.empty(2, 44, *shape[1:3]))
            layers.respond(lambda: die, cold[1:], out, Circumstances(before, lit, used[1:], 1.1, 0.7))
            yield out[:3]

    fused = [*responses()]
    monkeypatch.setattr(threads, "takes", lambda *_: False)
    torch.testing.assert_close(fused, [*responses()], atol=2e-4, rtol=0)


@pytest.mark.parametrize("spread", [0, 0.1])
def test_the_rows_of_fused_cells_equal_torchs(spread, monkeypatch):
    die = CHIP.override({"cores": 3, "bank.outputs": 5, "laser.power_spread": spread}).fabricate(1)
    controls, used = 2 * torch.rand(9, 3, 5, 16) - 1, torch.randint(1, 17, (9, 3))

    def rows():
        out = Results(None, *torch.empty(2, 9, 3, 5))
        layers.respond(lambda: die, controls, out, Circumstances(None, None, used, 1.1, 0.7))
        return out[1:3]

    fused = rows()
    monkeypatch.setattr(threads, "takes", lambda *_: False)
    torch.testing.assert_close(fused, rows())


@pytest.mark.parametrize("size", [1, 31, 32, 100])
def test_fused_extremes_equal_torch(size):
    rows = torch.cat([torch.randn(3, size), torch.rand(2, size), -torch.rand(1, size), torch.ones(3, size)])
    rows[-3:, size // 2] = torch.tensor([math.nan, math.inf, -math.inf])
    least, peaks = map(torch.from_numpy, reductions.extremes(rows))
    assert torch.equal(least[:-3], rows[:-3].amin(1).clamp(max=0))
    assert torch.equal(peaks[:-3], rows[:-3].abs().amax(1)) and not peaks[-3:].isfinite().any()


@pytest.mark.parametrize("kind", ["static", "by tile", "by vector"])
def test_a_perfect_bank_gives_back_the_weights(kind):
    die, matrices = (
        ps.Chip.load("ideal", {"cores": 2, "bank.inputs": 24}).fabricate(0),
        torch.randn(2, 19, 53),
    )
    torch.testing.assert_close(programmed(matrices, 1, die, kind).believed(matrices.shape), matrices)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("where", [0, 17, 39])
@pytest.mark.parametrize("kind", ["static", "by tile", "by vector"])
def test_a_row_that_is_not_finite_is_found(bad, where, kind):
    matrices = torch.randn(1, 5, 40)
    matrices[0, 2, where] = bad
    program = programmed(matrices, 0.9, CHIP.fabricate(0), kind)
    assert program.believed(matrices.shape).isnan().any(-1).tolist() == [[False, False, True, False, False]]
    assert program.controls.isfinite().all()


@pytest.mark.parametrize("kind", ["static", "by tile"])
def test_threads_change_no_control(kind):
    die, matrices = CHIP.fabricate(0), torch.randn(1, 1501, 1400)
    one = programmed(matrices, 0.8, die, kind)
    believed = one.believed(matrices.shape)
    torch.set_num_threads(2)
    two = programmed(matrices, 0.8, die, kind)
    assert torch.equal(one.controls, two.controls)
    assert torch.equal(one.scales.sums, two.scales.sums)
    assert torch.equal(believed, two.believed(matrices.shape))


@pytest.mark.parametrize(
    ("preset", "changes"), [("mrr4", {"cores": 3, "bank.outputs": 5}), ("mrr16", {}), ("mzi8", {"cores": 3})]
)
def test_threads_change_no_control_of_heaters(preset, changes):
    die, matrices = ps.Chip.load(preset, changes).fabricate(0), torch.randn(1, 203, 300)

    def parts():
        program = programmed(matrices, 0.8, die, "by tile")
        moved = Program.of(
            matrices * 1.01 + 0.01, program.encoding, die.twin(), program.tiling, program.controls, True, True
        )
        return program.controls, program.scales.sums, moved.controls, moved.applied_by(die)

    one = parts()
    torch.set_num_threads(2)
    assert all(map(torch.equal, one, parts()))


@pytest.mark.parametrize("transposed", [False, True])
def test_any_edit_of_the_weights_takes_effect_in_inference(transposed):
    model, x = nn.Linear(190, 190).eval(), torch.rand(2, 190)
    model.weight.data = model.weight.data.T if transposed else model.weight.data
    sim = ps.compile(model, CHIP, x)
    (layer,), weight = runtime_of(sim).layers.values(), sim.weight.data

    def last_bit():
        weight[-1, -1] = weight[-1, -1].nextafter(torch.tensor(1.0))

    edits = weight.neg_, weight[:, ::128].neg_, lambda: weight.copy_(weight.roll(1, 0)), last_bit
    with torch.no_grad():
        for count, edit in enumerate([lambda: None, *edits], 1):
            edit(), sim(x), sim(x)
            assert layer.tally.programmings == count


def pair(chip):
    """Twice the same model on the same die."""
    model, x = nn.Sequential(nn.Linear(40, 30), nn.ReLU(), nn.Linear(30, 5)).eval(), torch.rand(9, 40)
    return ps.compile(model, chip, x), ps.compile(model, chip, x), x


@pytest.mark.parametrize(
    "chip", [WARMING, ps.Chip.load("mrr4", {"drift.wander_k": 0.3})], ids=["cells", "rings"]
)
def test_inference_keeps_one_copy_of_the_weights_and_loses_nothing_by_it(chip):
    lean, full, x = pair(chip)
    with torch.no_grad():
        first = lean(x)
    photonic = runtime_of(lean).layers.values()
    assert all(layer.program.controls is None for layer in photonic)
    assert torch.equal(first, full(x))
    for sim in (lean, full):
        ps.advance(sim, 1000)
    with torch.no_grad():
        later = lean(x)
    assert (later - first).abs().max() > 0.02
    assert torch.equal(later, full(x))
    assert [layer.tally.programmings for layer in photonic] == [1, 1]


@pytest.mark.parametrize("encoding", ["auto", "static"])
@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("preset", ["bank16", "mrr4", "mzi8"])
def test_programming_in_pieces_gives_the_bits_of_programming_at_once(preset, cores, encoding, monkeypatch):
    """Even on a bank that keeps much of the tile before, and from call to call."""
    chip = ps.Chip.load(preset, {"cores": cores, "bank.settle_time_us": 2})
    model, x = nn.Sequential(nn.Linear(70, 50), nn.ReLU(), nn.Linear(50, 3)).eval(), torch.rand(9, 70)
    lean, full = (ps.compile(model, chip, x, encoding=encoding) for _ in range(2))
    wanted = [full(x) for _ in range(3)]
    monkeypatch.setattr(blockwise, "_CPU_PIECE", 1100)
    with torch.inference_mode():
        assert torch.equal(lean(x), wanted[0])
    with torch.no_grad():
        assert all(torch.equal(lean(x), y) for y in wanted[1:])
    assert all(layer.program.controls is None for layer in runtime_of(lean).layers.values())


@torch.no_grad()
def test_a_copy_that_shares_its_memory_settles_by_itself():
    sim, uncopied, x = pair(CHIP.override({"bank.settle_time_us": 2}))
    sim(x), uncopied(x)
    other = pickle.loads(ForkingPickler.dumps(sim))
    wanted = uncopied(x)
    assert torch.equal(other(x), wanted)
    other[0].weight.data, other[2].weight.data = other[0].weight.clone(), -other[2].weight
    other(x), other(x)
    assert torch.equal(sim(x), wanted) and torch.equal(sim(x), uncopied(x))


@pytest.mark.parametrize("preset", ["mrr4", "mzi8"])
def test_the_heaters_of_a_frozen_layer_are_paid_for(preset):
    def spent(training):
        sim, _, x = pair(ps.Chip.load(preset))
        meter = Meter(runtime_of(sim))
        meter.start()
        with torch.set_grad_enabled(training):
            sim(x)
        return meter.read(len(x))

    torch.manual_seed(0)
    frozen = spent(False)
    torch.manual_seed(0)
    assert frozen == spent(True)


def test_rings_start_from_the_same_controls_after_inference():
    lean, full, x = pair(ps.Chip.load("mrr4"))
    for sim, with_gradients in ((lean, False), (full, True)):
        with torch.set_grad_enabled(with_gradients):
            sim(x)
            sim[0].weight.data[:, ::2] *= 0.9
            sim(x)
    assert torch.equal(*(runtime_of(sim).layers["0"].controls for sim in (lean, full)))


def test_gradients_are_the_same_after_inference():
    lean, full, x = pair(CHIP)
    with torch.no_grad():
        lean(x)
    full(x)
    for sim in (lean, full):
        sim(x).square().sum().backward()
    assert torch.equal(lean[0].weight.grad, full[0].weight.grad)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_edited_bias_takes_effect_in_inference(sign):
    x = sign * torch.rand(9, 40)
    sim = ps.compile(nn.Linear(40, 5).eval(), CHIP, x)
    with torch.no_grad():
        sim(x)
        unchanged = copy.deepcopy(sim)
        sim.bias.data += 3
        torch.testing.assert_close(sim(x), unchanged(x) + 3)


@pytest.mark.parametrize("chip", ["bank16", "mrr4"])
@pytest.mark.parametrize("gradients", [False, True])
def test_the_same_weights_in_other_groups_are_programmed_again(chip, gradients):
    model, x = nn.Conv1d(3, 4, 2).eval(), torch.rand(8, 6, 5)
    sim = ps.compile(model, ps.Chip.load(chip).only("weights"), x[:, :3])
    with torch.set_grad_enabled(gradients):
        for groups in (1, 2, 1):
            sim.groups = model.groups = groups
            torch.testing.assert_close(sim(x[:, : 3 * groups]), model(x[:, : 3 * groups]), atol=0.05, rtol=0)


def test_one_weight_in_two_groupings_of_one_pass_is_two_layers():
    class Both(nn.Conv1d):
        def forward(self, x):
            return super().forward(x[:, :3]) + torch.conv1d(x, self.weight, groups=2)

    model, x = Both(3, 4, 2), torch.rand(8, 6, 5)
    sim = ps.compile(model, ps.Chip.load("bank16").only("weights"), x)
    torch.testing.assert_close(sim(x), model(x), atol=0.05, rtol=0)
    assert len(ps.summary(sim).layers) == 2


def test_a_lone_bias_may_be_a_slice():
    model, x = nn.Linear(5, 1), torch.rand(4, 5)
    model.bias = nn.Parameter(torch.ones(1, 4)[:, 1])
    with torch.no_grad():
        torch.testing.assert_close(
            ps.compile(model, ps.Chip.load("bank16"), x).eval()(x), model(x), atol=0.1, rtol=0
        )
