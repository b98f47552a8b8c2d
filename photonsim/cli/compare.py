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
    cases: Annotated[
        list[str] | None, typer.Option("--case", metavar="NAME", help="Run only this case; repeat for more.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare initializers on simulated chips, trained ex situ and in situ."""
    from photonsim.cli.terminal import print_table, progress
    from photonsim.config import parse_settings
    from photonsim.report import check_folder, write_report
    from photonsim.report.study import LABEL_COLUMNS, cases_table, error_table, files_of, finding
    from photonsim.studies import CasesResult, Study, run_cases, run_study

    plan = Study.load(study, parse_settings(settings or ()), data=data)
    plan = plan.with_cases(cases) if cases else plan
    check_folder(out, files_of(plan), overwrite=overwrite)
    with progress("Training") as on_progress:
        result = (run_cases if plan.cases else run_study)(plan, on_progress)
    report = write_report(result, out, overwrite=overwrite)
    if isinstance(result, CasesResult):
        print_table("Error in %, mean ± standard deviation over seeds", cases_table(result), LABEL_COLUMNS)
    else:
        print_table("Test error in %, mean ± standard deviation over seeds", error_table(result), labels=2)
        typer.echo(f"\n{finding(result)}")
    typer.echo(f"\nReport: {report}")
