"""`photonsim serve`."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

from typer import Option

from photonsim.cli.options import Settings
from photonsim.cli.terminal import echo


def serve(
    chip: Annotated[str, Option("--chip", metavar="CHIP", help="A preset or a YAML file.")],
    seed: Annotated[int, Option(metavar="N", help="The seed of the simulated die.")] = 0,
    port: Annotated[int, Option(metavar="PORT", help="The TCP port; 0 picks a free one.")] = 5025,
    host: Annotated[str, Option(metavar="ADDRESS", help="The IPv4 address to listen on.")] = "127.0.0.1",
    settings: Settings = None,
) -> None:
    """Serve a simulated die as an SCPI instrument. It prints its VISA resource, and runs until Ctrl-C."""
    from photonsim.chip import Chip
    from photonsim.config import parse_settings

    datasheet = Chip.load(chip, parse_settings(settings or ()))

    from photonsim.bench import SimulatedBench
    from photonsim.bench.scpi.server import Server

    with Server(SimulatedBench(datasheet.fabricate(seed)), host, port) as server, suppress(KeyboardInterrupt):
        echo(server.resource)
        echo(f"Serving a simulated {datasheet.name}, seed {seed}. Ctrl-C stops it.", err=True)
        if not ip_address(server.socket.getsockname()[0]).is_loopback:
            echo("warning: SCPI has no passwords; anyone who reaches this port can drive it", err=True)
        server.serve_forever()
