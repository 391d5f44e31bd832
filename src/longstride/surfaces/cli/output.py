"""All that the command prints goes through here, so that no text from a model or a file can steer the terminal."""

import json
import os
from typing import Any

import click
import msgspec

from longstride.text import inert

Piece = str | tuple[str, str]
"""Text, or text and its style: a colour, "dim" or "bold"."""


def say(*pieces: Piece, err: bool = False) -> None:
    click.echo("".join(map(styled, pieces)), err=err)


def styled(piece: Piece) -> str:
    text, style = (piece, "") if isinstance(piece, str) else piece
    if not style or os.environ.get("NO_COLOR"):
        return inert(text)
    if style in ("dim", "bold"):
        return click.style(inert(text), dim=style == "dim" or None, bold=style == "bold" or None)
    return click.style(inert(text), fg=style)


def emit(value: Any) -> None:
    """One line of JSON. It is ASCII, so no reader splits it at a Unicode line separator."""
    click.echo(json.dumps(value, default=msgspec.to_builtins))


def tell(value: Any, text: str, *, as_json: bool) -> None:
    """One result, as JSON or in words."""
    if as_json:
        emit(value)
    else:
        say(text)
