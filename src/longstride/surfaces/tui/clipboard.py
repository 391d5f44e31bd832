"""The system's clipboard, through the program that each desktop has for it."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from longstride.workspace.sandbox.lookup import path_outside

# The variable that shows the desktop to be there, and the program.
_COPY = (
    ("WAYLAND_DISPLAY", ["wl-copy"]),
    ("DISPLAY", ["xclip", "-selection", "clipboard"]),
    ("darwin", ["pbcopy"]),
    ("TMUX", ["tmux", "load-buffer", "-w", "-"]),
)
_PASTE_IMAGE = (
    ("WAYLAND_DISPLAY", ["wl-paste", "--no-newline", "--type", "image/png"]),
    ("DISPLAY", ["xclip", "-selection", "clipboard", "-target", "image/png", "-out"]),
    ("darwin", ["osascript", "-e", "the clipboard as «class PNGf»"]),
)
_SECONDS = 5


def copy(text: str, workspace: Path) -> None:
    """Beside OSC 52, which tmux and some terminals ignore."""
    for command in _usable(_COPY, workspace):
        with suppress(OSError, subprocess.TimeoutExpired):
            quiet = subprocess.DEVNULL
            subprocess.run(command, input=text.encode(), stdout=quiet, stderr=quiet, timeout=_SECONDS)


def image(workspace: Path) -> bytes | None:
    for command in _usable(_PASTE_IMAGE, workspace):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            found = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=True)
            if command[0].endswith("/osascript"):
                return bytes.fromhex(found.stdout.decode().strip().removeprefix("«data PNGf").removesuffix("»"))
            return found.stdout
    return None


def _usable(table: tuple[tuple[str, list[str]], ...], workspace: Path) -> list[list[str]]:
    path = path_outside([workspace], os.environ)
    return [
        [program, *words]
        for sign, (name, *words) in table
        if (sign == sys.platform or os.environ.get(sign)) and (program := shutil.which(name, path=path))
    ]
