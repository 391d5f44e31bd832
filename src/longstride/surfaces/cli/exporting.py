"""A session in the formats of public benchmarks."""

import click

COMMANDS: tuple[click.Command, ...] = ()
