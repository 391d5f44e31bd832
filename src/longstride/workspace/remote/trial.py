"""Trying a machine out, for `stride doctor`."""

import os
from collections.abc import Mapping
from pathlib import Path

from longstride.settings import Settings
from longstride.text import one_line, valid
from longstride.workspace.remote import bundle
from longstride.workspace.remote.machine import Machine
from longstride.workspace.sandbox.lookup import path_outside


async def try_out(settings: Settings, environ: Mapping[str, str], root: Path) -> list[str]:
    """Its sandbox, and then what that does not stop. No file of the workspace is sent."""
    assert settings.remote
    environ = {**environ, "PATH": path_outside([root], environ)}
    machine = await Machine(settings.remote).open(
        environ, bundle.payload("trial", os.urandom(8).hex(), 1), name="trial", excludes=""
    )
    await machine.close()
    gaps = (f"but {valid(one_line(gap, 200))}" for gap in machine.facts.gaps[:20])
    return [f"{machine.facts.backend} on {settings.remote}", *gaps]
