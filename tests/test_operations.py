"""Each kind of layer against PyTorch, and the count of its multiplies against torch's own."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrizations, parametrize, prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import photonsim as ps

IDEAL, BANK16 = ps.Chip.load("ideal"), ps.Chip.load("bank16")
FINE = IDEAL.override({"dac.bits": 24, "adc.bits": 24})

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|nested.tensor|oneDNN|trace)")


class Custom(nn.Module):
    """A model from a function of itself and its inputs. A shape stands for a random parameter."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, torch.Tensor):
                self.register_buffer(name, part)
            else:
                setattr(self, name, nn.Parameter(torch.randn(part) / 3) if isinstance(part, tuple) else part)

    def forward(self, *args):
        return self.function(self, *args)


class Scaled(nn.Linear):
    def forward(self, x):
        return functional.linear(x, self.weight * torch.full(self.weight.shape, 0.5), self.bias)


class Masked(nn.Linear):
    MASK = torch.ones(6, 8).tril()

    def forward(self, x):
        with torch.no_grad():
            self.weight.add_(0 * x.mean())  # as an initialization from data writes to it
        return functional.linear(x, self.weight * self.MASK, self.bias) + x @ self.weight.T


class LowRank(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(8, 2, bias=False), nn.Parameter(torch.randn(6, 2))

    def forward(self, weight):
        return weight + functional.linear(self.up, self.down.weight.T)


def attention(call=lambda m, x: m.a(x, x, x), **options):
    return lambda: Custom(call, a=nn.MultiheadAttention(8, 2, **options))


def packed(m, x):
    output, state = m.rnn(pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False))
    return pad_packed_sequence(output)[0], state


def by_hand(m, x):
    h = torch.zeros(len(x), 6)
    for step in x.unbind(1):
        h = torch.tanh(step @ m.u + h @ m.w)
    return h


def remembering(m, x):
    if not hasattr(m, "merged") or torch.is_grad_enabled():
        m.merged = m.w * 2
    return x @ m.merged


def pruned(module, name="weight"):
    return prune.l1_unstructured(module, name, 0.4)


def twice(layer):
    return nn.Sequential(layer, nn.Tanh(), layer)


CAUSAL, PADDING = torch.ones(5, 5).triu(1).bool(), torch.arange(5) >= torch.tensor([[5], [2], [4]])
SEQUENCES, BATCH_FIRST = (5, 3, 8), (3, 5, 8)  # every batch holds 3 samples

BATCHED = {
    "transposed 1d": (lambda: nn.ConvTranspose1d(4, 6, 3, 3, 2, 1, bias=False), (3, 4, 7)),
    "transposed 2d": (
        lambda: nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, True, (2, 1)),
        (3, 4, 5, 4),
    ),
    "transposed 3d": (lambda: nn.ConvTranspose3d(2, 2, 2, 1, 1, 1, 2, dilation=2), (3, 2, 3, 4, 2)),
    "output size": (
        lambda: Custom(lambda m, x: m.up(x, (8, 7)), up=nn.ConvTranspose2d(2, 3, 3, 2, 1)),
        (3, 2, 4, 4),
    ),
    "x @ w": (lambda: Custom(lambda m, x: x @ m.w, w=(8, 6)), BATCH_FIRST),
    "w @ x": (lambda: Custom(lambda m, x: torch.matmul(m.w, x).view(3, -1), w=(6, 5)), BATCH_FIRST),
    "mm": (lambda: Custom(lambda m, x: torch.mm(m.w, x.mm(m.w).T), w=(8, 8)), (3, 8)),
    "addmm": (lambda: Custom(lambda m, x: torch.addmm(m.b, x, m.w), w=(8, 6), b=(6,)), (3, 8)),
    "addmm, scaled": (lambda: Custom(lambda m, x: x.addmm(x, m.w.t(), beta=2, alpha=-3), w=(8, 8)), (3, 8)),
    "addmm, left": (lambda: Custom(lambda m, x: torch.addmm(m.b, m.w, x.T), w=(3, 8), b=(3,)), (3, 8)),
    "stack": (lambda: Custom(lambda m, x: x @ m.w[0] @ m.w[1], w=(2, 8, 8)), (3, 8)),
    "stored weight": (lambda: Custom(remembering, w=(8, 6)), (3, 8)),
    "recurrence by hand": (lambda: Custom(by_hand, u=(8, 6), w=(6, 6)), BATCH_FIRST),
    "self-attention": (attention(), SEQUENCES),
    "cross-attention": (
        attention(lambda m, x: m.a(x[:2], x, x, average_attn_weights=False), bias=False),
        SEQUENCES,
    ),
    "three sources": (attention(lambda m, x: m.a(x, x + 1, -x), batch_first=True), BATCH_FIRST),
    "kdim, vdim": (attention(lambda m, x: m.a(x, x[..., :3], x[..., :5]), kdim=3, vdim=5), SEQUENCES),
    "masks, extra keys": (
        attention(lambda m, x: m.a(x, x, x, PADDING, attn_mask=CAUSAL), add_bias_kv=True, add_zero_attn=True),
        SEQUENCES,
    ),
    "causal": (
        attention(lambda m, x: m.a(x, x, x, None, False, CAUSAL, is_causal=True), dropout=0.3),
        SEQUENCES,
    ),
    "transformer": (lambda: Custom(lambda m, x: m.t(x, x[:4]), t=nn.Transformer(8, 2, 1, 1, 16)), SEQUENCES),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True), BATCH_FIRST),
    "rnn": (lambda: nn.RNN(8, 6, 2, bias=False), SEQUENCES),
    "relu rnn": (lambda: nn.RNN(8, 6, nonlinearity="relu", batch_first=True), BATCH_FIRST),
    "gru": (lambda: nn.GRU(8, 6, 2, dropout=0.4, bidirectional=True, batch_first=True), BATCH_FIRST),
    "lstm": (lambda: nn.LSTM(8, 6, 2, dropout=0.4, bidirectional=True, proj_size=4), SEQUENCES),
    "lstm, no bias": (lambda: nn.LSTM(8, 6, bias=False, proj_size=4), SEQUENCES),
    "given state": (lambda: Custom(lambda m, x: m.rnn(x, (x[:1], x[1:2])), rnn=nn.LSTM(8, 8)), SEQUENCES),
    "packed": (lambda: Custom(packed, rnn=nn.LSTM(8, 6, 2, bidirectional=True)), SEQUENCES),
    "lstm cell": (lambda: Custom(lambda m, x: m.cell(x[1], m.cell(x[0])), cell=nn.LSTMCell(8, 6)), SEQUENCES),
    "gru cell": (lambda: Custom(lambda m, x: m.cell(x, x.sin()), cell=nn.GRUCell(8, 8, bias=False)), (3, 8)),
    "rnn cell": (lambda: Custom(lambda m, x: m.cell(x, x.sin()), cell=nn.RNNCell(8, 8)), (3, 8)),
    "subclass": (lambda: Scaled(8, 6), (3, 8)),
    "outside mask": (lambda: Masked(8, 6), (3, 8)),
    "shared": (lambda: twice(nn.Linear(8, 8)), (3, 8)),
    "two sizes": (
        lambda: Custom(lambda m, x: (m.conv(x), m.conv(x[..., :4])), conv=nn.Conv1d(5, 4, 3)),
        BATCH_FIRST,
    ),
    "weight norm": (lambda: parametrizations.weight_norm(nn.Conv1d(5, 4, 3)), BATCH_FIRST),
    "older weight norm": (lambda: nn.utils.weight_norm(nn.ConvTranspose1d(5, 4, 3)), BATCH_FIRST),
    "normed gru": (lambda: parametrizations.weight_norm(nn.GRU(8, 6), "weight_hh_l0"), SEQUENCES),
    "pruned": (lambda: nn.Sequential(pruned(nn.Linear(8, 6))), (3, 8)),
    "pruned gru": (lambda: pruned(nn.GRU(8, 6), "weight_hh_l0"), SEQUENCES),
}
SINGLE = {
    "one image": (lambda: nn.Sequential(nn.Conv2d(3, 2, 2), nn.ConvTranspose2d(2, 3, 2, 2)), (3, 4, 4)),
    "one vector": (lambda: Custom(lambda m, x: m.w @ (x @ m.w), w=(8, 6)), (8,)),
    "one attention": (attention(), (5, 8)),
    "one sequence": (lambda: nn.GRU(8, 6), (5, 8)),
}
COMPUTED = {  # their weights take digital products to make
    "spectral norm": (lambda: parametrizations.spectral_norm(nn.Linear(8, 6)), (3, 8)),
    "orthogonal": (lambda: parametrizations.orthogonal(nn.Linear(8, 8)), (3, 8)),
    "low rank": (lambda: parametrize.register_parametrization(nn.Linear(8, 6), "weight", LowRank()), (3, 8)),
    "merged": (lambda: Custom(lambda m, x: x @ (m.w + m.a @ m.b), w=(8, 6), a=(8, 2), b=(2, 6)), (3, 8)),
}
MODELS = BATCHED | SINGLE | COMPUTED


def outputs(model, x):
    torch.manual_seed(1)  # for dropout
    return [leaf for leaf in tree_leaves(model(x)) if leaf is not None]


def outputs_and_gradients(model, x):
    results = outputs(model, x := x.clone().requires_grad_())
    loss = sum((y * torch.arange(y.numel()).view(y.shape).cos()).sum() for y in results)
    return *results, *torch.autograd.grad(loss, [x, *model.parameters()])


def assert_match(got, wanted, tolerance=1e-4):
    for ours, theirs in zip(got, wanted, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * max(theirs.abs().max().item(), 0.1))


def torchs_macs(model, x):
    with (
        FlopCounterMode(display=False) as counter,
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(False),
    ):
        model(x)
    return counter.get_total_flops() // 2


def digital_work(sim):
    return {(work.name, work.operation, work.uses_weights): work.macs for work in ps.summary(sim).digital}


def names(sim):
    return [layer.name for layer in ps.summary(sim).layers]


@pytest.mark.parametrize("chip", [IDEAL, FINE], ids=["ideal", "24 bits"])
@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_equal_pytorch(name, chip):
    build, shape = MODELS[name]
    model, x = build(), torch.randn(shape)
    sim = ps.compile(model, chip, x)
    assert_match(outputs_and_gradients(sim, x), outputs_and_gradients(model, x))


@pytest.mark.parametrize("name", MODELS)
def test_every_layer_is_on_the_chip_under_eval_and_no_grad(name):
    build, shape = MODELS[name]
    model, x = build().eval(), torch.randn(shape)
    sim = ps.compile(model, BANK16, x)
    with torch.no_grad():
        assert not torch.equal(outputs(sim, x)[0], outputs(sim, x)[0])
    summary = ps.summary(sim)
    assert summary.layers
    assert all(layer.clipped_inputs is not None for layer in summary.layers)  # each was called
    assert any(work.uses_weights for work in summary.digital) == (name in COMPUTED)


@pytest.mark.parametrize("name", [name for name in BATCHED | SINGLE if name != "one vector"])
def test_macs_of_one_sample_equal_torchs_count(name):
    build, shape = MODELS[name]
    model, x = build(), torch.randn(shape)
    summary = ps.summary(ps.compile(model, IDEAL, x))
    assert (summary.photonic_macs + summary.digital_macs) * (3 if name in BATCHED else 1) == torchs_macs(
        model, x
    )


@pytest.mark.parametrize("name", ["transposed 2d", "w @ x", "self-attention", "lstm"])
@pytest.mark.parametrize("impairment", BANK16.impairments)
def test_each_impairment_alone_changes_each_layer(name, impairment):
    build, shape = MODELS[name]
    model, x = build().eval(), torch.randn(shape)
    sim = ps.compile(model, BANK16.only(impairment), x)
    ps.advance(sim, 3600)
    got, wanted = outputs(sim, x)[0], outputs(model, x)[0]
    assert 1e-5 < (got - wanted).norm() / wanted.norm() < 0.1


@pytest.mark.parametrize("name", ["transposed 2d", "addmm, scaled", "encoder", "gru", "packed"])
def test_other_dtypes_autocast_and_nan(name):
    build, shape = MODELS[name]
    model, x = build().eval(), torch.randn(shape)
    sim, wanted = ps.compile(model, FINE, x), outputs(model, x)[0]
    with torch.autocast("cpu"):
        assert_match([outputs_and_gradients(sim, x)[0].float()], [wanted], 0.05)
    for dtype in (torch.float64, torch.bfloat16):
        assert_match(outputs(sim.to(dtype), x.to(dtype))[:1], [wanted.to(dtype)], 0.05)
    x[(1,) * x.ndim] = torch.nan
    samples = outputs(sim.float(), x)[0].movedim(int(shape == SEQUENCES), 0)
    assert samples.flatten(1).isnan().any(1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("transposed 2d", (3, 5, 5, 4)),
        ("x @ w", (3, 7)),
        ("mm", (2, 3, 8)),
        ("w @ x", (3, 4, 8)),
        ("gru", (3, 5, 7)),
    ],
)
def test_wrong_shapes_raise_as_in_pytorch(name, wrong):
    build, shape = MODELS[name]
    with pytest.raises(RuntimeError):
        ps.compile(build(), FINE, torch.randn(shape))(torch.randn(wrong))


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("x @ w", ["w"]),
        ("mm", ["w", "w.T"]),
        ("stack", ["w[0]", "w[1]"]),
        ("shared", ["0"]),
        ("pruned", ["0"]),
        ("low rank", ["weight"]),
        ("cross-attention", ["a.in_proj_weight[0:8]", "a.in_proj_weight[8:24]", "a.out_proj"]),
        ("normed gru", ["weight_ih_l0", "weight_hh_l0"]),
    ],
)
def test_layer_names(name, wanted):
    build, shape = MODELS[name]
    assert names(ps.compile(build(), IDEAL, torch.randn(shape))) == wanted


@pytest.mark.parametrize(("length", "batch"), [(2, 8), (8, 2), (4, 4), (6, 1), (1, 6)])
@pytest.mark.parametrize("name", ["rnn", "gru", "self-attention", "encoder", "lstm cell"])
def test_counts_do_not_depend_on_the_size_of_the_batch(name, length, batch):
    build, shape = MODELS[name]

    def macs(samples):
        x = torch.randn(length + (name == "lstm cell"), samples, 8)
        return ps.summary(
            ps.compile(build(), IDEAL, x if shape == SEQUENCES else x.transpose(0, 1))
        ).photonic_macs

    assert macs(batch) == macs(3)


@pytest.mark.parametrize("keywords", [False, True])
def test_several_inputs_and_a_filter(keywords):
    model = nn.TransformerDecoderLayer(8, 2, 16).eval()
    inputs = {"tgt": torch.randn(SEQUENCES), "memory": torch.randn(4, 3, 8), "tgt_mask": CAUSAL}
    digital = (
        (lambda name, _: name in ("self_attn", "multihead_attn.out_proj"))
        if keywords
        else ["self_*", "*.out_proj"]
    )
    sim = ps.compile(model, FINE, inputs if keywords else tuple(inputs.values()), digital=digital)
    assert_match([sim(**inputs)], [model(**inputs)])
    assert names(sim) == [
        *(f"multihead_attn.in_proj_weight[{rows}]" for rows in ("0:8", "8:24")),
        "linear1",
        "linear2",
    ]
    assert digital_work(sim)["self_attn", "linear", True] == 5 * 4 * 64


def test_a_packed_sequence_as_the_input():
    model, x = nn.GRU(8, 6), pack_padded_sequence(torch.randn(SEQUENCES), [5, 3, 1])
    sim = ps.compile(model, FINE, x)
    assert_match([sim(x)[1]], [model(x)[1]])
    assert ps.summary(sim).photonic_macs == 3 * 18 * (8 + 6)


def test_a_cached_parametrization_stays_on_the_chip():
    x = torch.randn(3, 8)
    sim = ps.compile(parametrizations.weight_norm(nn.Linear(8, 6)), BANK16, x)
    with parametrize.cached():
        sim(x)
        assert not torch.equal(sim(x), sim(x))
    assert names(sim) == ["weight"]


@pytest.mark.parametrize("through_linear", [True, False])
def test_ties_hold_and_the_embedding_stays_exact(through_linear):
    def forward(m, tokens):
        h = m.embed(tokens)
        return h, m.head(h) if through_linear else h @ m.embed.weight.T

    model, tokens = (
        Custom(forward, embed=nn.Embedding(11, 8), head=nn.Linear(8, 11, False)),
        torch.randint(11, (3, 5)),
    )
    model.head.weight = model.embed.weight
    sim = ps.compile(model, BANK16, tokens)
    sim(tokens)[1].sum().backward()
    torch.optim.SGD(sim.parameters(), 0.01).step()
    embedded, logits = sim(tokens)
    assert sim.head.weight is sim.embed.weight
    assert torch.equal(embedded, sim.embed.weight[tokens])
    assert 1e-4 < (logits - embedded @ sim.embed.weight.T).norm() / logits.norm() < 0.1
    assert names(sim) == ["head" if through_linear else "embed"]


def script(module):
    """Torch cannot copy a recurrent layer that it has scripted, so those are traced."""
    if isinstance(module, nn.RNNBase):
        return torch.jit.trace(module, torch.randn(BATCH_FIRST))
    return torch.jit.script(module.eval())


def biased_attention(m, x):
    return functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], m.bias)


def written_in_place(m, x):
    made = torch.zeros(8, 8)
    made[:3].copy_(x[:, 0])
    return x @ (made + m.w)


# Of inputs (3, 5, 8): the part, the operation, whether it uses weights, and its MACs for one sample.
DIGITAL = {
    "activations": (lambda: Custom(lambda m, x: x @ x.mT), {("", "matmul", False): 5 * 8 * 5}),
    "buffer": (
        lambda: Custom(lambda m, x: x @ m.table, table=torch.rand(8, 4)),
        {("", "matmul", False): 160},
    ),
    "sparse buffer": (
        lambda: Custom(lambda m, x: m.graph @ x.flatten(0, 1), graph=torch.eye(15).to_sparse()),
        {("", "matmul", False): 5 * 8},
    ),
    "two weights": (lambda: Custom(lambda m, x: m.a @ m.b, a=(3, 4), b=(4, 5)), {("", "matmul", True): 20}),
    "written in place": (lambda: Custom(written_in_place, w=(8, 8)), {("", "matmul", False): 320}),
    "einsum": (
        lambda: Custom(lambda m, x: torch.einsum("bti,io->bto", x, m.w), w=(8, 6)),
        {("", "einsum", True): 240},
    ),
    "tensordot": (
        lambda: Custom(lambda m, x: torch.tensordot(x, m.w), w=(5, 8, 2)),
        {("", "tensordot", True): 80},
    ),
    "batched weights": (lambda: Custom(lambda m, x: x.bmm(m.w), w=(3, 8, 2)), {("", "bmm", True): 80}),
    "learned bias": (
        lambda: Custom(biased_attention, bias=(5, 5)),
        {("", "scaled_dot_product_attention", False): 2 * 5 * 5 * 8},
    ),
    "bilinear": (
        lambda: Custom(lambda m, x: m.b(x, x), b=nn.Bilinear(8, 8, 2)),
        {(".b", "bilinear", True): 5 * 128, (".b", "bilinear", False): 5 * 16},
    ),
    "script": (lambda: nn.Sequential(script(nn.Linear(8, 6))), {(".0", "addmm", True): 240}),
    "quantized": (
        lambda: torch.ao.nn.quantized.dynamic.Linear(8, 6),
        {("", "linear_dynamic", True): 240},
    ),
}


@pytest.mark.parametrize("name", DIGITAL)
def test_what_stays_digital_is_counted_and_named(name):
    build, wanted = DIGITAL[name]
    sim = ps.compile(nn.Sequential(nn.Linear(8, 8), build()), FINE, torch.randn(BATCH_FIRST))
    assert names(sim) == ["0"]
    assert digital_work(sim) == {(f"1{part}", *rest): macs for (part, *rest), macs in wanted.items()}


@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(8, 6, batch_first=True),
        lambda: nn.ConvTranspose1d(5, 4, 3, 2),
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    ],
    ids=["lstm", "gru", "transposed", "encoder"],
)
def test_a_layer_kept_digital_is_exact_and_has_the_macs_that_it_had_on_the_chip(build, scripted):
    model, x = nn.Sequential(nn.Linear(8, 8), build()).eval(), torch.randn(BATCH_FIRST)
    whole = ps.summary(ps.compile(model, BANK16, x))
    if scripted:
        model[1] = script(model[1])
    sim = ps.compile(model, BANK16, x, digital=() if scripted else "1")
    assert_match(outputs(sim[1], x), outputs(model[1], x), 1e-6)
    part = ps.summary(sim)
    assert sum(work.macs for work in part.digital if work.uses_weights) == whole.photonic_macs - 5 * 64
    assert sum(work.macs for work in part.digital if not work.uses_weights) == whole.digital_macs
