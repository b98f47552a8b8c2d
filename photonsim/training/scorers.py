"""The losses and metrics of the built-in tasks. Each gives a value for each sample."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from photonsim.errors import InputError

Scorer = Callable[[Any, Tensor], Any]
IGNORED = -100
"""The label of a token that is not scored, such as padding."""


def main_output(outputs: Any) -> Tensor:
    """A model's `logits`, or else the first floating-point tensor that it returned."""
    if isinstance(outputs, Tensor) and outputs.is_floating_point() and outputs.ndim:
        return outputs
    named = outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", None)
    for leaf in tree_leaves(outputs if named is None else named):
        if isinstance(leaf, Tensor) and leaf.is_floating_point() and leaf.ndim:
            return leaf
    raise InputError(f"the model must return a floating-point tensor of results, not {outputs!r:.60}")


def cross_entropy(outputs: Any, labels: Tensor) -> Tensor:
    # On a GPU, a look at the labels would make each training step wait.
    logits, labels = _classes(outputs, labels, look=labels.is_cpu)
    return nn.functional.cross_entropy(_widened(logits), labels, reduction="none")


def accuracy(outputs: Any, labels: Tensor) -> Tensor:
    """100 for each sample whose highest score is that of its label. It gets 0 if that is not finite."""
    logits, labels = _classes(outputs, labels, look=True)
    return 100.0 * ((logits.argmax(1) == labels) & logits.amax(1).isfinite())


def error_pct(outputs: Any, labels: Tensor) -> Tensor:
    return 100 - accuracy(outputs, labels)


def squared_error(outputs: Any, labels: Tensor) -> Tensor:
    """The mean over each sample's targets."""
    found = _widened(main_output(outputs))
    if len(found) != len(labels) or found.squeeze().shape != labels.squeeze().shape:
        raise InputError(
            f"regression needs outputs of the labels' shape, {tuple(labels.shape)}, not {tuple(found.shape)}"
        )
    return (found - labels.reshape(found.shape)).square().reshape(len(labels), -1).mean(1)


def token_cross_entropy(outputs: Any, labels: Tensor) -> Tensor:
    """The mean over each text. Its labels are its own tokens: position t is scored against token t + 1."""
    logits = main_output(outputs)
    if logits.ndim != 3 or logits.shape[:2] != labels.shape or labels.shape[1] < 2:
        raise InputError(
            "next-token prediction needs outputs of shape (samples, tokens, vocabulary), and as labels the "
            f"inputs' own two or more tokens; not outputs of shape {tuple(logits.shape)} and labels of shape "
            f"{tuple(labels.shape)}"
        )
    if labels.is_cpu:
        _check_labels(labels[labels != IGNORED], logits.shape[2])
    following = nn.functional.pad(labels[:, 1:].long(), (0, 1), value=IGNORED)  # the logits are not copied
    losses = nn.functional.cross_entropy(
        _widened(logits).flatten(0, 1), following.flatten(), reduction="none"
    )
    return losses.view(labels.shape).sum(1) / predicted_tokens(labels).clamp(min=1)


def predicted_tokens(labels: Tensor) -> Tensor:
    return (labels[:, 1:] != IGNORED).sum(1)


def _classes(outputs: Any, labels: Tensor, look: bool) -> tuple[Tensor, Tensor]:
    logits = main_output(outputs)
    if logits.ndim != 2 or logits.shape[1] < 2 or labels.numel() != len(logits):
        raise InputError(
            "classification needs outputs of shape (samples, classes) and one class number for each sample, "
            f"not outputs of shape {tuple(logits.shape)} and labels of shape {tuple(labels.shape)}; "
            "for other models, give a metric or a task, such as task='regression' or task='next_token'"
        )
    if look or labels.is_floating_point():
        _check_labels(labels, logits.shape[1])
    return logits, labels.flatten().long()


def _check_labels(labels: Tensor, classes: int) -> None:
    if labels.numel() and labels.dtype == torch.int64:  # the usual case, which must be quick
        least, greatest = labels.aminmax()
        if least.item() >= 0 and greatest.item() < classes:
            return
    if (wrong := (labels < 0) | (labels >= classes) | (labels != labels.long())).any():
        raise InputError(
            f"the model scores {classes} classes, numbered from 0, "
            f"but the data has the label {labels[wrong][0].item()}, which is not one of the model's classes"
        )


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
