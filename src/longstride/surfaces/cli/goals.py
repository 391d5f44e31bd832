"""The commands of goals."""

import click

COMMANDS: tuple[click.Command, ...] = ()
