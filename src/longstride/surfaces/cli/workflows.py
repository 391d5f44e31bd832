"""Workflows, and a session's agents."""

import click

COMMANDS: tuple[click.Command, ...] = ()
