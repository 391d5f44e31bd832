"""Evaluating a model, and adapting to what that shows."""

import click

COMMANDS: tuple[click.Command, ...] = ()
