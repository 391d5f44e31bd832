"""The optimizer."""

import click

COMMANDS: tuple[click.Command, ...] = ()
