"""Finding Playwright and a Chromium."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from longstride.errors import MissingExtra, UsageError
from longstride.home import user_folder
from longstride.settings import Settings
from longstride.workspace.sandbox.lookup import path_outside

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge")
_ON_A_MAC = ("Google Chrome", "Chromium", "Microsoft Edge")


def playwright() -> Path:
    """The folder that holds it."""
    if not ((spec := importlib.util.find_spec("playwright")) and spec.origin):
        raise MissingExtra("browser", "The browser")
    return Path(spec.origin).parents[1]


def chromium(settings: Settings, environ: Mapping[str, str], roots: Collection[Path]) -> Path:
    path, user = path_outside(roots, environ), user_folder(environ)
    if name := settings.browser:
        if not (found := shutil.which(user / name.removeprefix("~/") if "/" in name else name, path=path)):
            raise UsageError(
                f"The setting `browser` names {name}, which is not a program. Give the path of a Chromium."
            )
        return Path(found)
    cache = (
        user / "Library/Caches" if sys.platform == "darwin" else Path(environ.get("XDG_CACHE_HOME") or user / ".cache")
    )
    downloads = Path(environ.get("PLAYWRIGHT_BROWSERS_PATH") or cache / "ms-playwright")
    candidates = [
        *(Path(found) for name in _NAMES if (found := shutil.which(name, path=path))),
        *(Path(f"/Applications/{name}.app/Contents/MacOS/{name}") for name in _ON_A_MAC),
        *sorted(downloads.glob("chromium_headless_shell-*/*/*headless[-_]shell"), reverse=True),
    ]
    for program in candidates:
        if os.path.isfile(program) and not _is_snap(program):
            return program
    raise UsageError(
        f"No Chromium was found. Install one with `{sys.executable} -m playwright install chromium` or from your "
        "system's packages (a snap does not do), or name one in the setting `browser`."
    )


def _is_snap(program: Path) -> bool:
    """Ubuntu's is, and a snap does not start in a sandbox."""
    with open(program, "rb") as file:
        return program.resolve().name == "snap" or b"/snap/bin/" in file.read(4096)
