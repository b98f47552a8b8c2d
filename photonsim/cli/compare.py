"""`photonsim compare`."""

from pathlib import Path
from typing import Annotated

import typer

from photonsim.cli.options import Data, Out, Overwrite, Settings


def compare(
    study: Annotated[str, typer.Argument(metavar="[STUDY]", help="A preset or a YAML file.")] = "default",
    out: Out = Path("results"),
    data: Data = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare initializers on simulated chips, trained ex situ and in situ."""
    from photonsim.cli.terminal import print_table, progress
    from photonsim.config import parse_settings
    from photonsim.report import check_folder, write_report
    from photonsim.report.study import FILES, error_table, finding
    from photonsim.studies import Study, run_study

    plan = Study.load(study, parse_settings(settings or ()), data=data)
    check_folder(out, FILES, overwrite=overwrite)
    with progress("Training") as on_progress:
        result = run_study(plan, on_progress)
    report = write_report(result, out, overwrite=overwrite)
    print_table("Test error in %, mean ± standard deviation over seeds", error_table(result), labels=2)
    typer.echo(f"\n{finding(result)}\n\nReport: {report}")
