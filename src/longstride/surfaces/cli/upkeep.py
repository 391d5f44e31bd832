"""The commands that look after settings and state."""

import click

COMMANDS: tuple[click.Command, ...] = ()
