"""`stride mcp` and `stride acp`."""

import click

COMMANDS: list[click.Command] = []
