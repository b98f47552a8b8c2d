"""The `photonsim` command. A command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
from collections.abc import Sequence

import typer

from photonsim.cli.calibrate import calibrate
from photonsim.cli.check import check
from photonsim.cli.chips import chips
from photonsim.cli.compare import compare
from photonsim.cli.fit import fit
from photonsim.cli.serve import serve
from photonsim.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(compare)
app.command()(check)
app.command()(chips)
app.command()(fit)
app.command()(serve)
app.command()(calibrate)


@app.callback()
def _photonsim() -> None:
    """Simulate photonic neural networks."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Bad input gets one message and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(arguments, prog_name="photonsim")
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        raise SystemExit(2) from None
