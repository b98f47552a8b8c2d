"""`photonsim serve`."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

import typer
from typer import Option

from photonsim.cli.options import Settings


def serve(
    chip: Annotated[str, Option("--chip", metavar="CHIP", help="A preset or a YAML file.")],
    seed: Annotated[int, Option(metavar="N", help="The die to simulate.")] = 0,
    port: Annotated[int, Option(metavar="P", min=0, max=65535, help="0 picks a free one.")] = 5025,
    host: Annotated[str, Option(metavar="ADDRESS", help="The IPv4 address to listen on.")] = "127.0.0.1",
    settings: Settings = None,
) -> None:
    """Present a simulated die as an SCPI instrument on TCP, until Ctrl-C. Prints its VISA resource."""
    from photonsim.chip import Chip
    from photonsim.config import parse_settings

    datasheet = Chip.load(chip, parse_settings(settings or ()))

    from photonsim.bench import SimulatedBench
    from photonsim.bench.scpi.server import Server

    with Server(SimulatedBench(datasheet.fabricate(seed)), host, port) as server, suppress(KeyboardInterrupt):
        typer.echo(server.resource)
        typer.echo(f"Serving a simulated {datasheet.name}, seed {seed}. Ctrl-C stops it.", err=True)
        if not ip_address(server.socket.getsockname()[0]).is_loopback:
            typer.echo("warning: SCPI has no passwords; anyone who reaches this port can drive it", err=True)
        server.serve_forever()
