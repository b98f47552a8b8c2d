"""Passes on many dies, in this process or in workers. Each worker has its own copy of the compiled model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from torch import nn

from photonsim.chip.die import Die
from photonsim.errors import InputError
from photonsim.network import reconnect
from photonsim.network.interception import runtime_of
from photonsim.studies.check.batches import Batch
from photonsim.studies.check.evaluation import Pass, run_die
from photonsim.studies.check.metric import Metric
from photonsim.studies.workers import Failure, Pool, Send

Item = TypeVar("Item")


class Subject(NamedTuple):
    """What all passes share."""

    sim: nn.Module
    metric: Metric
    data: Iterable[Batch]


class Visit(NamedTuple):
    """A pass on one die: over all the data, or in detail over a `block` of it."""

    die: Die
    seed: int
    block: Iterable[Batch] | None = None
    digital_layers: tuple[str, ...] = ()
    listen: bool = False
    first: Die | None = None
    """Where the chip is a changed one: the die that sets its ranges, whichever a worker meets first."""


def passes_on(pool: Pool, items: Sequence[Item], visit: Callable[[Item], Visit]) -> Iterator[Pass]:
    """In the order of `items`, so that sums are the same however many workers there are."""
    if pool.in_process:  # where an error keeps its traceback
        yield from (_visit(pool.shared, visit(item)) for item in items)
        return
    early, due = {}, 0
    for index, outcome in pool.run(_visit, items, visit):
        if isinstance(outcome, Failure):
            raise InputError(outcome.cause)
        early[index] = outcome
        while due in early:
            yield early.pop(due)
            due += 1


def _visit(subject: Subject, visit: Visit, send: Send | None = None) -> Pass:
    if visit.first is not None and runtime_of(subject.sim).hardware.datasheet != visit.die.chip:
        reconnect(subject.sim, visit.first)
    return run_die(
        subject.sim,
        visit.die,
        visit.seed,
        subject.data if visit.block is None else visit.block,
        subject.metric,
        detailed=visit.block is not None,
        digital_layers=visit.digital_layers,
        listen=visit.listen,
    )
