"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result in that folder.")]
Data = Annotated[
    str | None,
    typer.Option(
        "--data",
        metavar="DATA",
        help="digits, mnist, fashion-mnist, cifar-10, a folder with one's official files, or an .npz.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Change a chip's field, such as laser.power_mw=2. Repeat for more.",
    ),
]
Jobs = Annotated[
    int | None, typer.Option("--jobs", metavar="N", help="Worker processes; 1 stays in this process.")
]
Device = Annotated[
    str,
    typer.Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N; auto takes a GPU if there is one."),
]
Ray = Annotated[
    str | None, typer.Option("--ray", metavar="HOST:PORT", help="Run on the Ray cluster with this head node.")
]
