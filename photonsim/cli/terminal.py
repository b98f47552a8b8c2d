"""Text, progress and tables on the terminal. No name from a user's file can drive it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Column, Table

from photonsim.printable import printable


def echo(text: str = "", *, err: bool = False) -> None:
    typer.echo(printable(text), err=err)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """A function of (done, total) that moves a bar on stderr or, in a log, prints each tenth."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        tenths = -1

        def update(done: int, total: int) -> None:
            nonlocal tenths
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and 10 * done // total > tenths:
                tenths = 10 * done // total
                console.print(f"{description}: {10 * tenths}%")

        yield update


def print_table(title: str, rows: list[list[str]], labels: int) -> None:
    """Rows of plain text, the header first. The columns after the first `labels` are numbers."""
    columns = [
        Column(printable(name), justify="left" if index < labels else "right", overflow="fold")
        for index, name in enumerate(rows[0])
    ]
    table = Table(
        *columns, title=title, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows[1:]:
        table.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # A log keeps each row on one line.
    console.print(table)
