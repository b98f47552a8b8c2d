"""The training loop. It is the same for a digital model and for one compiled onto a chip."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import nn

from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.kernels import streams
from photonsim.kernels.placement import device_of, forked, generators
from photonsim.network.interception import is_compiled, runtime_of
from photonsim.network.model_checks import check_module
from photonsim.network.runtime import Runtime, fingerprint
from photonsim.network.state import restore_runtime, runtime_state
from photonsim.training.checkpoint import Checkpoint
from photonsim.training.evaluation import evaluate
from photonsim.training.gradient_angles import angle_deg
from photonsim.training.history import History
from photonsim.training.loaders import Data, Loader, source
from photonsim.training.methods import LossOf, Method
from photonsim.training.recipe import Recipe
from photonsim.training.samples import Samples
from photonsim.training.spending import Spent
from photonsim.training.task import CLASSIFICATION, NEXT_TOKEN, Task

_READ_EVERY = 64  # steps, on an accelerator


def train(
    model: nn.Module,
    samples: Data,
    recipe: Recipe,
    *,
    task: Task | str = "classification",
    seed: int = 0,
    test: Data | None = None,
    on_step: Callable[[], None] | None = None,
    penalty: Callable[[], torch.Tensor | float] = lambda: 0.0,
    method: Method | None = None,
    true_gradient: Callable[[LossOf], torch.Tensor] | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Minimize the task's loss in place, and leave the model in `eval()` mode.

    Args:
        model: a digital or a compiled model. Batches go to its device.
        samples: `Samples`, or a `DataLoader` or a list of batches, which keep their own batch size.
        recipe: the optimizer and the length of the run.
        task: `"classification"`, `"regression"`, `"next_token"` or a `Task`.
        seed: sets the order of the batches, their augmentation and the dropout masks. torch's global
            generator is left as it was.
        test: samples that are scored for the learning curve. They never steer the training.
        on_step: a function that is called after each step.
        penalty: a function that is called after each forward pass, and added to its loss.
        method: what gives the gradients. By default, backpropagation.
        true_gradient: what gives the gradients that the method's are compared with.
        checkpoint: where the run saves itself. If that file exists, the run goes on from it.
    """
    check_module(model)
    if not isinstance(method := method or Method(model), Method):
        raise InputError(f"a method must be an instance of ps.training.Method, not {method!r:.60}")
    task, data = Task.of(task), source(samples)
    steps = _steps(recipe, data)
    if task is NEXT_TOKEN and is_compiled(model):
        _check_causal(runtime_of(model).refitted())
    scored = {math.ceil(steps * (i + 1) / recipe.checkpoints) for i in range(recipe.checkpoints)}
    compared = {1, *scored} if true_gradient else set()
    device, unread = device_of(model), list[tuple[torch.Tensor, torch.Tensor, Spent]]()
    optimizer = recipe.build_optimizer(parameters := list(model.parameters()), bare=True)
    shares = [group["lr"] / recipe.learning_rate_at(0) for group in optimizer.param_groups]
    run = 0
    if checkpoint is not None:
        run = _identity(method, [samples, test], recipe, task, seed, bool(true_gradient))

    model.train()
    # Not `seed` itself, or dropout would reuse the random numbers that ordered the batches.
    with forked(device, ~seed & 0xFFFF_FFFF):
        if checkpoint is not None and (saved := checkpoint.load(run)):
            history = _resume(saved, method, optimizer)
        else:
            history = History(
                [], {} if test is None else {0: evaluate(model, test, task=task)}, False, {0: Spent()}
            )
        start = len(history.losses)
        batches = islice(data.shuffled_batches(recipe.batch_size, seed, start), steps - start)
        for step, batch in enumerate(batches, start + 1):
            optimizer.zero_grad()
            loss_on_batch = LossOf(batch.to(device), task, penalty, first=step == 1)
            true = true_gradient(loss_on_batch) if true_gradient and step in compared else None
            loss = _gradients(method, step, loss_on_batch)
            if true is not None:
                history.angles_deg[step] = angle_deg(model, true)
            for group, share in zip(optimizer.param_groups, shares, strict=True):
                group["lr"] = share * recipe.learning_rate_at((step - 1) / steps)
            optimizer.step()
            unread.append((loss, _size(parameters), method.spent()))
            saving = checkpoint is not None and checkpoint.due
            needed = saving or step in scored or step + 1 in compared or step % _READ_EVERY == 0
            if (needed or device.type == "cpu") and not _recorded(history, unread):
                history = replace(history, diverged=True)
                break
            if step in scored:
                history.spent[step] = method.spent()
                if test is not None:
                    history.curve[step] = evaluate(model, test, task=task)
            if checkpoint is not None and saving:
                checkpoint.save(run, _state(history, method, optimizer))
            if on_step is not None:
                on_step()
    model.eval()
    return history


def _check_causal(runtime: Runtime) -> None:
    for reads in {layer.reads for layer in runtime.layers.values()}:
        if runtime.hardware.taps(reads, of_die=True).after:
            raise InputError(
                f"on {runtime.hardware.datasheet.name}, each token's light mixes with the next one's, so a "
                "language model would learn to read its answer; lower symbol_rate_gbd, set equalizer.taps "
                "to 0, or disable the impairment bandwidth"
            )


def _steps(recipe: Recipe, data: Samples | Loader) -> int:
    if not isinstance(recipe, Recipe):
        raise InputError(f"a recipe is a ps.training.Recipe, such as Recipe(epochs=1), not {recipe!r:.60}")
    if isinstance(data, Samples):
        return recipe.total_steps(len(data))
    if recipe.steps is not None:
        return recipe.steps
    if not data.batches_an_epoch:
        raise InputError("the data has no length, or no batches, so it has no epochs; give the recipe steps")
    return (recipe.epochs or 0) * data.batches_an_epoch


def _gradients(method: Method, step: int, loss_of: LossOf) -> torch.Tensor:
    """The step's loss. The method may be the user's."""
    loss = method.gradients(step, loss_of)
    if not (isinstance(loss, torch.Tensor) and loss.numel() == 1):
        raise InputError(f"a rule's gradients() must return the loss, as a tensor, not {loss!r:.60}")
    if step == 1 and all(parameter.grad is None for parameter in method.model.parameters()):
        raise InputError("a rule's gradients() must fill the parameters' grad, and it filled none")
    return loss.detach()


def _size(parameters: list[nn.Parameter]) -> torch.Tensor:
    """It is finite if they all are."""
    with torch.no_grad():
        return torch.stack(torch._foreach_norm(parameters)).sum()  # type: ignore[arg-type]


def _recorded(history: History, unread: list[tuple[torch.Tensor, torch.Tensor, Spent]]) -> bool:
    """Move steps into the history, up to the first whose loss or weights are not finite. False if one is."""
    for loss, norm, spent in unread:
        history.losses.append(loss.item())
        if not (math.isfinite(history.losses[-1]) and math.isfinite(norm.item())):
            history.spent[len(history.losses)] = spent
            return False
    unread.clear()
    return True


def _identity(
    method: Method, data: list[Data | None], recipe: Recipe, task: Task, seed: int, angles: bool
) -> int:
    """A setting that has its default adds nothing, so a checkpoint outlasts the coming of a new one."""
    model = method.model
    settings = recipe.model_dump_json(exclude={"weight_decay"} if recipe.weight_decay is None else None)
    return streams.key(
        model,  # as it prints, since the weights alone do not tell one activation or dropout from another
        fingerprint(dict(model.named_parameters())),
        [None if part is None else source(part).fingerprint() for part in data],
        _hardware(runtime_of(model)) if is_compiled(model) else None,
        *(settings, seed, method.description, angles, device_of(model).type),
        *([] if task is CLASSIFICATION else task.identity),
    )


def _hardware(runtime: Runtime) -> list[object]:
    """A bench's clock goes on between two tries, and a real one never calibrates to the same twin twice."""
    hardware = runtime.hardware
    dies = [] if (die := hardware.simulated_die) is None else [die, hardware.twin]
    return [
        hardware.target.time_s if isinstance(hardware.target, Die) else "bench",
        *(die.chip.figures for die in dies),
        *(fingerprint(dict(die.deviations)) for die in dies),
        *(runtime.scheme, runtime.reads, sorted(runtime.digital)),
    ]


def _state(history: History, method: Method, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    return {
        "history": history.plain(),
        "weights": method.model.state_dict(),
        "method": method.state()
        | ({"runtime": runtime_state(model)} if is_compiled(model := method.model) else {}),
        "optimizer": optimizer.state_dict(),
        "generators": [generator.get_state() for generator in generators(device_of(method.model))],
    }


def _resume(saved: dict[str, Any], method: Method, optimizer: torch.optim.Optimizer) -> History:
    history = History.from_plain(saved["history"])
    method.model.load_state_dict(saved["weights"])
    method.restore(saved["method"], len(history.losses))
    if "runtime" in saved["method"]:
        header, tensors = saved["method"]["runtime"]
        restore_runtime(method.model, header, tensors, "the checkpoint")
    optimizer.load_state_dict(saved["optimizer"])
    for generator, state in zip(generators(device_of(method.model)), saved["generators"], strict=True):
        generator.set_state(state)
    return history
