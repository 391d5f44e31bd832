"""`stride journal`."""

import click

COMMANDS: list[click.Command] = []
