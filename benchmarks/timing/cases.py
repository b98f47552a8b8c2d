"""The networks that are timed, with the chips and batches that they are timed on."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

import photonsim as ps
from timing.sheet import Target


def _resnet():
    from transformers import ResNetConfig, ResNetForImageClassification

    return ResNetForImageClassification(ResNetConfig(num_labels=1000))


def _bert():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 2048}
    return BertModel(BertConfig(vocab_size=1000, num_hidden_layers=4, **sizes))


def _tanh_mlp():
    return nn.Sequential(*(nn.Tanh() if isinstance(part, nn.ReLU) else part for part in _mlp("relu")))


class _OwnClass(nn.Module):
    """Its `forward` is not one that photonsim knows, so each call of torch is watched."""

    def __init__(self, build):
        super().__init__()
        self.layers = nn.ModuleList(build())

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def _uniform(*shape):
    return lambda batch: torch.rand(batch, *shape)


def _normal(*shape):
    return lambda batch: torch.randn(batch, *shape)


_mlp = partial(ps.models.mlp, [784, 1024, 1024, 10])
_small = partial(ps.models.mlp, [64] * 7 + [10])
MODELS: dict[str, tuple[Callable, Callable]] = {  # what builds each, and what draws a batch for it
    "cnn4": (partial(ps.models.cnn4, "relu"), _uniform(1, 28, 28)),
    "cnn4, MZM": (ps.models.cnn4, _uniform(1, 28, 28)),
    "MLP": (partial(_mlp, "relu"), _uniform(784)),
    "MLP, MZM": (_mlp, _uniform(784)),
    "MLP, signed": (_tanh_mlp, _normal(784)),
    "small MLP, MZM": (_small, _uniform(64)),
    "small MLP, MZM, own class": (partial(_OwnClass, _small), _uniform(64)),
    "MLP, own class": (partial(_OwnClass, partial(_mlp, "relu")), _uniform(784)),
    "MLP 777-1001-333-11": (partial(ps.models.mlp, [777, 1001, 333, 11], "relu"), _uniform(777)),
    "depthwise": (partial(nn.Conv2d, 128, 128, 3, padding=1, groups=128), _uniform(128, 28, 28)),
    "strided": (partial(nn.Conv2d, 64, 128, 3, stride=2, padding=1), _uniform(64, 56, 56)),
    "ResNet-50": (_resnet, _normal(3, 224, 224)),
    "BERT-small": (_bert, lambda batch: torch.randint(1000, (batch, 128))),
    "4096×4096": (partial(nn.Linear, 4096, 4096), _uniform(4096)),
}
CHIPS = {
    **{name: (name, {}) for name in ("ideal", "bank16", "bank64", "mrr16", "mzi8", "mzi64")},
    **{f"tile {n}": ("bank16", {"bank.inputs": n, "bank.outputs": n}) for n in (4, 8, 32, 128)},
    "bank16 at 15 GBd": ("bank16", {"symbol_rate_gbd": 15, "equalizer.taps": 5}),
    "bank16, analog": ("bank16", {"readout": "analog"}),
    "bank64, analog": ("bank64", {"readout": "analog"}),
}


@dataclass(frozen=True)
class Case:
    model: str
    chip: str
    batch: int
    training: bool = False
    cost: Target | None = None  # as a multiple of plain PyTorch, at the usual size
    speed_up: Target | None = None  # over the peer
    no_peer: str = ""  # why the peer does not run
    encoding: str = "auto"
    reads: int = 1
    sizes: tuple[int, ...] = (1, 10)
    threads: int | None = None
    device: str = "cpu"

    @property
    def task(self):
        options = ["static encoding"] * (self.encoding == "static") + [f"{self.reads} reads"] * (
            self.reads > 1
        )
        return ", ".join(["training" if self.training else "inference", *options])

    @property
    def name(self):
        return f"{self.model} on {self.chip}, {self.task}"

    def build(self):
        torch.manual_seed(0)
        return MODELS[self.model][0]().to(self.device)

    def weight_bytes(self):
        """Of the matrices that go on the chip."""
        with torch.device("meta"):
            parts = MODELS[self.model][0]().modules()
        return sum(part.weight.nbytes for part in parts if isinstance(part, nn.Linear | nn.Conv2d))

    def inputs(self, size=1):
        return MODELS[self.model][1](size * self.batch).to(self.device)

    def load_chip(self):
        return ps.Chip.load(*CHIPS[self.chip])

    def compile(self, model):
        return ps.compile(
            model, self.load_chip(), self.inputs()[:256], encoding=self.encoding, reads=self.reads
        )


def _held_to(limit, *arguments, **options):
    """A case that may cost so many times what plain PyTorch does."""
    case = Case(*arguments, **options)
    return replace(case, cost=Target(f"{case.name}, batch {case.batch}, over PyTorch", limit))


_HEADLINE = [
    _held_to(1.8, "MLP", "bank16", 256),
    _held_to(1.6, "MLP", "bank16", 128, training=True),
    _held_to(1.7, "cnn4", "bank16", 256),
    _held_to(1.4, "cnn4", "bank16", 128, training=True, sizes=(1,)),
    *(Case(model, "bank64", 256) for model in ("MLP", "cnn4")),
    *(Case(model, "bank64", 128, training=True, sizes=(1,)) for model in ("MLP", "cnn4")),
]


def _on_gpu():
    for tile, limit in ((16, 15), (64, 10)):
        target = Target(f"Speed-up on the GPU, tile {tile}", limit, at_least=True)
        for model, batch in (("4096×4096", 8192), ("ResNet-50", 32)):
            yield Case(model, f"bank{tile}", batch, speed_up=target, device="cuda")
        yield Case("cnn4", f"bank{tile}", 128, training=True, device="cuda")


_analog = partial(Case, cost=Target("The analog readout, over PyTorch", 1.5), no_peer="no such readout")
_feature = partial(Case, no_peer="no such feature")

_CORES = len(os.sched_getaffinity(0))
SECTIONS = {  # a title, and cases
    "headline": ("cnn4 and the MLP", _HEADLINE),
    "threads": (
        f"The same on {_CORES} threads",
        [replace(case, cost=None, sizes=(1,), threads=_CORES) for case in _HEADLINE[:4]],
    ),
    "small": (
        "Small networks",
        [
            _held_to(2.5, "small MLP, MZM", "bank16", 64, training=True),
            _held_to(5, "small MLP, MZM", "mrr16", 64, training=True),
            Case("small MLP, MZM, own class", "bank16", 64, training=True, sizes=(1,)),
        ],
    ),
    "models": (
        "Large models",
        [_held_to(2.2, "ResNet-50", "bank16", 1), _held_to(2.5, "BERT-small", "bank16", 1)],
    ),
    "batches": (
        "Small batches",
        [
            _held_to(3, "MLP", "bank16", 1),
            Case("MLP, own class", "bank16", 1, sizes=(1,)),
            Case("MLP", "bank16", 32),
            Case("cnn4", "bank16", 1),
        ],
    ),
    "chips": (
        "Tiles, banks and readouts",
        [
            _held_to(4, "MLP", "tile 4", 256),
            *(Case("MLP", f"tile {tile}", 256) for tile in (8, 32, 128)),
            Case("MLP", "mrr16", 1, sizes=(1,)),
            Case("cnn4", "mrr16", 64),
            Case("cnn4", "mrr16", 128, training=True, sizes=(1,)),
            _analog("MLP", "bank16, analog", 256),
            _analog("MLP", "bank64, analog", 256),
            _analog("MLP, MZM", "bank16, analog", 256),
            _held_to(1.1, "MLP", "ideal", 256, no_peer="no such chip"),
        ],
    ),
    "layers": (
        "Kinds of layer and input",
        [
            Case("MLP 777-1001-333-11", "bank16", 250),
            Case("MLP, signed", "bank16", 256),
            Case("cnn4, MZM", "bank16", 64),
            Case("strided", "bank16", 4),
            _held_to(8, "depthwise", "bank16", 16, no_peer="refuses groups"),
        ],
    ),
    "features": (
        "Encodings, reads, bandwidth and meshes",
        [
            Case("MLP", "bank16", 256, encoding="static"),
            Case("MLP", "bank16", 128, training=True, encoding="static"),
            Case("cnn4", "bank16", 64, encoding="static"),
            *(_feature("MLP", "bank16", 256, reads=reads) for reads in (4, 16)),
            _feature("MLP", "bank16 at 15 GBd", 256),
            _feature("MLP", "bank16 at 15 GBd", 128, training=True),
            _feature("cnn4", "bank16 at 15 GBd", 64),
            *(_feature("MLP", mesh, 256) for mesh in ("mzi8", "mzi64")),
            *(_feature("small MLP, MZM", mesh, 64, training=True) for mesh in ("mzi8", "mzi64")),
        ],
    ),
    "gpu": ("On the GPU", [*_on_gpu()]),
}
