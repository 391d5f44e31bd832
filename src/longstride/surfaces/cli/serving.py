"""`stride serve`."""

import click

COMMANDS: list[click.Command] = []
