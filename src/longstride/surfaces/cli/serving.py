"""`stride serve`, and the commands that say who may use it."""

import os
import stat
import sys
from datetime import datetime
from typing import Any

import click

from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say

_read_only = flag("--read-only", is_flag=True, help="Let it look, and change nothing.")


@click.group(invoke_without_command=True)
@flag(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=7433,
    help="Listen on this port; 0 takes a free one. Default: 7433.",
)
@flag(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    help="Listen on this address. Default: loopback; any other needs TLS.",
)
@flag("--tls", is_flag=True, help="Serve HTTPS, with a certificate of its own.")
@flag("--tls-cert", "cert", metavar="FILE", help="Serve HTTPS, with this certificate.")
@flag("--tls-key", "key", metavar="FILE", help="The certificate's key, if that is in another file.")
@flag("--origin", "origins", metavar="URL", multiple=True, help="The https:// address of a tunnel to it.")
@flag("--goal", "goals", metavar="GOAL", multiple=True, help="Also keep this goal going.")
@flag("--paired-only", is_flag=True, help="Print no token, as for a service: only paired devices get in.")
@click.pass_context
def serve(context: click.Context, /, **flags: Any) -> None:
    """Serve the dashboard and the JSON API, for all your projects.

    The first line that it prints is the address to open.
    """
    if context.invoked_subcommand:
        return
    from longstride.surfaces.cli import running
    from longstride.surfaces.web import server

    def announce(address: str, notes: list[str]) -> None:
        say(address)
        if not flags["paired_only"] and stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            say(
                ("The token has gone into a file, which agents may be able to read. See --paired-only.", "yellow"),
                err=True,
            )
        for note in [*notes, "Ctrl-C stops it. The work that it hosts goes on when it is started again."]:
            say((note, "dim"), err=True)

    running.finish(server.serve(server.Flags(**flags), announce))


@serve.command()
@_read_only
@options.as_json
def pair(read_only: bool, as_json: bool) -> None:
    """Print a code that lets one more device in."""
    from longstride.policy.devices import CODE_LASTS, Devices

    with open_journal() as journal:
        code, until = Devices(journal).invite(read_only=read_only)
    if as_json:
        return emit({"code": code, "until": until, "read_only": read_only})
    say(code)
    return say(f"Open the dashboard on the device, and enter this within {CODE_LASTS // 60} minutes.", err=True)


@serve.command()
@click.argument("name")
@_read_only
@options.as_json
def token(name: str, read_only: bool, as_json: bool) -> None:
    """Print a token for a bot or a CI job, listed under NAME."""
    from longstride.policy.devices import Devices

    with open_journal() as journal:
        device, secret = Devices(journal).add(name, read_only=read_only)
    if as_json:
        return emit(device.fields | {"token": secret})
    say(secret)
    return say(f"It cannot be shown again. `stride serve revoke {device.id}` ends it.", err=True)


@serve.command()
@options.as_json
def devices(as_json: bool) -> None:
    """List the paired devices and tokens."""
    from longstride.policy.devices import Devices

    with open_journal() as journal:
        paired = Devices(journal).paired
    if as_json:
        return emit([it.fields for it in paired])
    for it in paired:
        facts = f"  {datetime.fromtimestamp(it.paired):%Y-%m-%d %H:%M}  {'read-only' if it.read_only else 'full':<11}"
        say((it.id, "cyan"), (facts, "dim"), it.name)
    if not paired:
        say("No device is paired. `stride serve pair` lets one in.")
    return None


@serve.command()
@click.argument("device")
def revoke(device: str) -> None:
    """End a device's token, also in a running server. DEVICE is its id or its name."""
    from longstride.policy.devices import Devices

    with open_journal() as journal:
        say(f"Revoked: {Devices(journal).revoke(device).name}.")


COMMANDS = (serve,)
