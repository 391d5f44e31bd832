"""Measuring strides."""

import click

COMMANDS: tuple[click.Command, ...] = ()
