"""The optics of a mesh in plain torch, differentiable in every argument. It defines what `fields` must do.

A splitter of error α is B(α) = [[cos(π/4 + α), i·sin(π/4 + α)], [i·sin(π/4 + α), cos(π/4 + α)]], and an
interferometer is B(β) · diag(e^{iθ}, 1) · B(α) · diag(e^{iφ}, 1). `spec` has the layout. A splitter's error
lies at the place of the phase before it.
"""

import math

import torch
from torch import Tensor

from photonsim.chip.mesh.spec import partners


def _turned(phase: Tensor) -> Tensor:
    return torch.complex(phase.cos(), phase.sin())


def interferometer(*, theta: Tensor, alpha: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """B(β) · diag(e^{iθ}, 1) · B(α), row by row."""
    (c1, s1), (c2, s2) = (
        ((math.pi / 4 + error).cos(), (math.pi / 4 + error).sin()) for error in (alpha, beta)
    )
    arm = _turned(theta)
    return (
        c1 * c2 * arm - s1 * s2,
        1j * (s1 * c2 * arm + c1 * s2),
        1j * (c1 * s2 * arm + s1 * c2),
        c1 * c2 - s1 * s2 * arm,
    )


def mesh(phases: Tensor, splitters: Tensor, amplitudes: Tensor, fields: Tensor | None = None) -> Tensor:
    """One mesh's matrix, times `fields` if they are given: shape (..., N, N).

    `phases` are (..., N + 1, N). `splitters` are (..., N, N), and so are `amplitudes`: the share of its field
    that each waveguide keeps as it enters each column.
    """
    ports = phases.shape[-1]
    other = partners(own := torch.arange(ports, device=phases.device))

    def at(values: Tensor, guides: Tensor) -> Tensor:
        return values[..., own[:, None], guides]

    upper, lower = torch.minimum(own, other), torch.maximum(own, other)
    bar, down, up, lower_bar = interferometer(
        theta=at(phases, lower), alpha=at(splitters, upper), beta=at(splitters, lower)
    )
    before = _turned(at(phases, upper))
    kept = torch.where(own < other, bar * before, lower_bar).where(own != other, 1) * amplitudes
    taken = torch.where(own < other, down, up * before).where(own != other, 0) * at(amplitudes, other)
    if fields is None:
        fields = torch.eye(ports, dtype=kept.dtype, device=kept.device)
    for guides, of_own, of_other in zip(
        other, kept[..., None].unbind(-3), taken[..., None].unbind(-3), strict=True
    ):
        fields = of_own * fields + of_other * fields.index_select(-2, guides)
    return _turned(phases[..., -1, :, None]) * fields


def tile(phases: Tensor, splitters: Tensor, amplitudes: Tensor) -> Tensor:
    """The matrix of a whole tile. The arguments have 2N + 3, 2N + 2 and 2N + 1 columns."""
    n = phases.shape[-1]
    fields = mesh(phases[..., : n + 1, :], splitters[..., :n, :], amplitudes[..., :n, :])
    passed = interferometer(
        theta=phases[..., n + 1, :], alpha=splitters[..., n, :], beta=splitters[..., n + 1, :]
    )
    fields = (passed[0] * amplitudes[..., n, :])[..., None] * fields
    return mesh(phases[..., n + 2 :, :], splitters[..., n + 2 :, :], amplitudes[..., n + 1 :, :], fields)
