"""A compiled model's own pooling gives just what torch's does."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import photonsim as ps
from photonsim.kernels import pooling


@pytest.mark.parametrize(
    "shape", [(2, 3, 2, 2), (1, 2, 11, 11), (3, 1, 26, 33), (2, 2, 5, 64), (40, 30, 4, 131)]
)
def test_the_kernel_equals_torch_even_where_pixels_are_not_finite(shape):
    images = torch.randn(shape)
    for value in (torch.nan, torch.inf, -torch.inf):
        images[torch.rand(shape) < 0.03] = value
    for averages, torchs in ((True, functional.avg_pool2d), (False, functional.max_pool2d)):
        found = pooling.halved(images, averages)
        torch.testing.assert_close(found, torchs(images, 2), rtol=0, atol=0, equal_nan=True)


POOLS = [
    nn.AvgPool2d(2),
    nn.MaxPool2d(2),
    nn.MaxPool2d((2, 2), [2, 2]),
    nn.AvgPool2d(2, 1),
    nn.AvgPool2d(2, padding=1),
    nn.AvgPool2d(2, ceil_mode=True),
    nn.AvgPool2d(2, divisor_override=1),
    nn.MaxPool2d(2, dilation=2),
    nn.MaxPool2d(2, ceil_mode=True),
    nn.MaxPool2d(2, return_indices=True),
    nn.MaxPool2d((2, 3)),
]


@pytest.mark.parametrize("pool", POOLS, ids=repr)
def test_every_option_pools_as_in_torch(pool):
    x = torch.rand(4, 3, 9, 9)
    sim = ps.compile(nn.Sequential(nn.Conv2d(3, 5, 3), pool), ps.Chip.load("bank16"), x)
    seen = []
    sim[0].register_forward_hook(lambda _, __, output: seen.append(output))
    for mode in (torch.no_grad, torch.enable_grad):
        with mode():
            torch.testing.assert_close(sim(x), pool(seen[-1]), rtol=0, atol=0)


def test_a_pooled_weight_is_still_a_weight():
    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.fine = nn.Parameter(torch.randn(4, 3, 6, 6), requires_grad=False)

        def forward(self, x):
            return functional.conv2d(x, functional.avg_pool2d(self.fine, 2))

    sim = ps.compile(Pooled(), ps.Chip.load("bank16"), torch.rand(2, 3, 8, 8))
    assert [layer.name for layer in ps.summary(sim).layers] == ["fine"]
