"""`photonsim chips`."""

from pathlib import Path
from typing import Annotated

import typer

from photonsim.cli.options import Overwrite, Settings
from photonsim.errors import InputError


def chips(
    chip: Annotated[str | None, typer.Argument(metavar="[CHIP]", help="A preset or a YAML file.")] = None,
    settings: Settings = None,
    vectors: Annotated[
        int, typer.Option("--vectors", metavar="N", help="Vectors sent through a tile for each loading.")
    ] = 1024,
    seed: Annotated[int, typer.Option("--seed", metavar="N", help="The die to simulate.")] = 0,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="A folder for the plots and the report.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """List the chip presets, or show one chip's link budget, effective bits, energy and throughput."""
    from photonsim.chip import Chip
    from photonsim.cli.terminal import print_table
    from photonsim.config import parse_settings

    if chip is None:
        if settings or out:
            raise InputError("--set and --out need a chip, as in: photonsim chips mrr16 --out budget")
        rows = [
            [preset.name, preset.bank.kind, f"{preset.bank.outputs}×{preset.bank.inputs}", preset.description]
            for preset in map(Chip.load, Chip.presets())
        ]
        print_table("Chip presets", [["name", "bank", "size", "description"], *rows], labels=4)
        return
    datasheet = Chip.load(chip, parse_settings(settings or ()))

    from photonsim.chip.budget import budget
    from photonsim.report import check_folder, write_report
    from photonsim.report.budget import FILES, finding, tables, warnings

    if out:
        check_folder(out, FILES, overwrite=overwrite)
    result = budget(datasheet, vectors_per_load=vectors, seed=seed)
    for table in tables(result):
        print_table(table.title, table.rows, table.labels)
        typer.echo(f"{table.note}\n")
    typer.echo(finding(result))
    for warning in warnings(result):
        typer.echo(f"warning: {warning}", err=True)
    if out:
        typer.echo(f"\nReport: {write_report(result, out, overwrite=overwrite)}")
    else:
        typer.echo("\nAdd --out DIR for plots and a report.")
