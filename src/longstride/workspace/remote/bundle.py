"""The code that the other machine needs: `far/`, and all of ours that it imports."""

import functools
import json
import re
import zlib

from longstride.models.providers import KEY_VARIABLES
from longstride.settings import Backend
from longstride.workspace.sandbox.rules import PACKAGE

# One line with nothing in it that a login shell of any family would read between single quotes.
_BOOT = (
    'import json,sys,zlib;assert sys.version_info>=(3,10) and sys.platform=="linux",'
    '"it has Python %s on %s"%(sys.version.split()[0],sys.platform);'
    "i=sys.stdin.buffer;plan=json.loads(zlib.decompress(i.read(int(i.readline()))).decode());"
    'exec(plan["sources"]["longstride/workspace/remote/far/leases.py"]);main(plan)'
)
COMMAND = ("python3", "-I", "-S", "-c", _BOOT)

_IMPORT = re.compile(r"(?m)^from (longstride[\w.]*) import (\([^)]*\)|.*)")
_FOR_PYTHON_3_10 = """
import sys

if sys.version_info < (3, 11):
    import enum, hashlib, typing

    class StrEnum(str, enum.Enum):
        __str__, __format__ = str.__str__, str.__format__

    def file_digest(file, name):
        digest = hashlib.new(name)
        while chunk := file.read(2**17):
            digest.update(chunk)
        return digest

    enum.StrEnum, typing.Self, hashlib.file_digest = StrEnum, typing.Any, file_digest
"""
# The real ones import libraries, and the other machine needs one name of each.
_STAND_INS = {
    "longstride/__init__.py": _FOR_PYTHON_3_10,
    "longstride/settings.py": "from enum import StrEnum\n"
    f"Backend = StrEnum('Backend', { {it.name: it.value for it in Backend} })",
    "longstride/models/providers.py": f"KEY_VARIABLES = {sorted(KEY_VARIABLES)}",
}


def payload(name: str, holder: str, lease: float) -> bytes:
    """What `COMMAND` reads first."""
    packed = zlib.compress(json.dumps({"name": name, "holder": holder, "lease": lease, "sources": _sources()}).encode())
    return b"%d\n" % len(packed) + packed


@functools.cache
def _sources() -> dict[str, str]:
    top, sources = PACKAGE.parent, dict(_STAND_INS)
    pending = [PACKAGE / "workspace/remote/far/server.py", *sorted(PACKAGE.glob("workspace/sandbox/inside/*.py"))]
    for path in pending:
        if path.is_file() and (name := str(path.relative_to(top))) not in sources:
            sources[name] = path.read_text("utf-8")
            for module, names in _IMPORT.findall(sources[name]):
                below = top / module.replace(".", "/")
                pending += [below.with_suffix(".py"), *(below / f"{it}.py" for it in re.findall(r"\w+", names))]
    packages = sorted({name[: slash.end()] for name in sources for slash in re.finditer("/", name)})
    return {f"{package}__init__.py": "" for package in packages} | sources
