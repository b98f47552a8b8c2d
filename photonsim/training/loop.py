"""The training loop. It is the same for a digital model and for one compiled onto a chip."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from photonsim.training.evaluation import Score, evaluate
from photonsim.training.recipe import Recipe
from photonsim.training.samples import Samples


@dataclass(frozen=True)
class History:
    """What a run of training recorded."""

    losses: list[float]
    """Each step's loss on its batch."""
    curve: dict[int, Score]
    """The test score, by the number of steps taken."""
    diverged: bool
    """Whether training stopped early on a loss or a weight that was not finite."""

    def steps_to(self, error_pct: float) -> int | None:
        """The first point of the curve with this test error or less, if there is one."""
        return next((step for step, score in self.curve.items() if score.error_pct <= error_pct), None)


def train(
    model: nn.Module,
    samples: Samples,
    recipe: Recipe,
    *,
    seed: int = 0,
    test: Samples | None = None,
    on_step: Callable[[], None] | None = None,
    penalty: Callable[[], torch.Tensor | float] = lambda: 0.0,
) -> History:
    """Minimize cross-entropy in place, and leave the model in `eval()` mode.

    `seed` sets the order of the batches and the dropout masks; torch's global generator is left as
    it was. `test` is only scored for the learning curve, and never steers the training.
    `penalty` is called after each forward pass, and added to its loss.
    """
    steps = recipe.total_steps(len(samples))
    checkpoints = {math.ceil(steps * (i + 1) / recipe.checkpoints) for i in range(recipe.checkpoints)}
    optimizer = recipe.build_optimizer(model.parameters())
    batches = samples.shuffled_batches(recipe.batch_size, seed)
    losses: list[float] = []
    curve = {} if test is None else {0: evaluate(model, test)}
    model.train()
    with torch.random.fork_rng():
        # Not `seed` itself, or dropout would reuse the random numbers that ordered the batches.
        torch.manual_seed(~seed & 0xFFFF_FFFF)
        for step in range(1, steps + 1):
            batch = next(batches)
            loss = nn.functional.cross_entropy(model(batch.inputs), batch.labels) + penalty()
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.param_groups[0]["lr"] = recipe.learning_rate_at((step - 1) / steps)
            optimizer.step()
            losses.append(loss.item())
            if diverged := not (math.isfinite(losses[-1]) and _weights_are_finite(model)):
                break
            if test is not None and step in checkpoints:
                curve[step] = evaluate(model, test)
            if on_step is not None:
                on_step()
    model.eval()
    return History(losses, curve, diverged)


def _weights_are_finite(model: nn.Module) -> bool:
    return math.isfinite(nn.utils.get_total_norm(model.parameters()))
