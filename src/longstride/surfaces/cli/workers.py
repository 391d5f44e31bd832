"""`stride worker`."""

import click

COMMANDS: list[click.Command] = []
