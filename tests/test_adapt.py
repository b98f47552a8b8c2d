import copy

import pytest
import torch
from torch import nn

import photonsim as ps
from photonsim.training import Recipe, evaluate, train

BRIEF = Recipe(steps=200, learning_rate=2e-2, schedule="cosine")


@pytest.fixture(scope="module")
def model(relu_on_digits):
    return relu_on_digits


def error(model, digits):
    return evaluate(model, digits.test).error_pct


def test_an_adapted_network_keeps_its_accuracy_and_the_original_is_untouched(model, digits):
    before = copy.deepcopy(model)
    adapted = ps.adapt(model, ((x[None], y[None]) for x, y in zip(*vars(digits.train).values(), strict=True)))
    assert error(adapted, digits) < error(model, digits) + 1.5
    assert repr(model) == repr(before) and all(map(torch.equal, model.parameters(), before.parameters()))
    plain = ps.models.mlp([64, 32, 32, 10], "mzm")
    assert repr(adapted) == repr(plain)
    plain.load_state_dict(model.state_dict())
    assert error(plain, digits) > 30  # swapping the activation alone is no good
    plain.load_state_dict(adapted.state_dict())
    assert torch.equal(plain(digits.test.inputs), adapted(digits.test.inputs))


class SharedRelu(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.relu = nn.Linear(32, 10), nn.ReLU(inplace=True)  # not in the order of their calls
        self.conv, self.norm, self.dense = (
            nn.Conv2d(1, 8, 3, bias=False),
            nn.BatchNorm2d(8),
            nn.Linear(72, 32),
        )

    def forward(self, x):
        x = nn.functional.max_pool2d(self.relu(self.norm(self.conv(x))), 2)
        return self.head(self.relu(self.dense(x.flatten(1))))


def test_rescaling_alone_follows_a_shared_relu_batch_norm_and_pooling(digits):
    model = SharedRelu()
    train(model, digits.train, Recipe(steps=100, learning_rate=1e-2))
    adapted = ps.adapt(model, digits.train, None)
    assert isinstance(adapted.relu, ps.nn.MZM)
    assert error(adapted, digits) < error(model, digits) + 3


def test_each_penalty_keeps_its_quantity_in_range(model, digits):
    def crest(net):
        rows = net[1].weight
        return (rows.abs().amax(1) / rows.square().mean(1).sqrt()).max().item()

    def overdrive(net):
        return (net[:4](digits.train.inputs) - 1).relu().square().mean().item()

    spiky = copy.deepcopy(model)
    spiky[1].weight.data[:, 0] = 3  # on a pixel that is always dark
    free = ps.adapt(spiky, digits.train, BRIEF)
    assert crest(ps.adapt(spiky, digits.train, BRIEF, weight_penalty=0.1)) < 3.5 < 5 < crest(free)
    assert overdrive(ps.adapt(spiky, digits.train, BRIEF, range_penalty=100)) < overdrive(free) / 4


class Odd(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.a, self.b, self.head = nn.Linear(64, 16), nn.Linear(16, 16), nn.Linear(16, 10)
        self.relu, self.middle = nn.ReLU(), middle

    def forward(self, x):
        return self.head(self.middle(self, self.a(x.flatten(1))))


def normed():
    model = ps.models.mlp([64, 16, 10], "relu")
    for layer in (model[1], model[3]):
        nn.utils.parametrizations.weight_norm(layer)
    return model


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Odd(lambda m, z: m.b(m.relu(z)).relu()), "calls relu other than through an nn.ReLU"),
        (lambda: Odd(lambda m, z: nn.functional.relu(z)), "calls relu other than through an nn.ReLU"),
        (lambda: Odd(lambda m, z: z + m.b(m.relu(z))), "cannot rescale around the ReLU 'relu'"),
        (lambda: Odd(lambda m, z: m.relu(m.b(m.relu(m.b(z))))), "cannot rescale"),
        (lambda: Odd(lambda m, z: m.relu(z).tanh()), "cannot rescale"),
        (normed, "cannot rescale around the ReLU '2'"),
        (lambda: ps.models.mlp([64, 16, 10]), "calls no nn.ReLU"),
        (lambda: ps.models.mlp([60, 16, 10], "relu"), "cannot take inputs of shape"),
        (lambda: ps.models.mlp([64, 16, 3], "relu"), "not one of the model's classes"),
    ],
)
def test_what_cannot_be_adapted_is_refused(digits, build, message):
    with pytest.raises(ps.InputError, match=message):
        ps.adapt(build(), digits.train)


def test_empty_data_is_refused(model):
    with pytest.raises(ps.InputError, match="one or more"):
        ps.adapt(model, [])
