"""Known secret values, and masking them."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from longstride.models.providers import KEY_VARIABLES
from longstride.workspace.files import open_file

_SECRET_NAME = re.compile(
    r"(?i)secret|token|passw|passphrase|credential|private|(^|_)(api_?)?key($|_)|_(pass|pwd|dsn)$"
)
_NAMES_A_PLACE = re.compile(r"(?i)_(file|path|dir|url|uri|sock|id|name|type)$")
_URL_PASSWORD = re.compile(r"://[^:/@\s]*:([^@/\s]+)@")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+/=-]{15,}")
# Masking `postgres` or `true` wherever it stands would garble the project's own code.
_ORDINARY = re.compile(r"[a-z]{0,11}|[\d.]{0,9}|.{0,5}|(?i:true|false)|[~.]*/.*")
_SAMPLES = (".example", ".sample", ".template", ".dist")
MASK = re.compile(r"\[secret:\w+\]")


class Secrets:
    def __init__(self, environ: Mapping[str, str], folders: Iterable[Path], lent: Iterable[str] = ()) -> None:
        self._masks: dict[str, str] = {}
        self._folders = list(dict.fromkeys(folders))
        self._read: dict[str, int] = {}
        self.values: dict[str, str] = dict(environ)
        """By name, from the environment and then from `.env` files."""
        for name, value in environ.items():
            self.consider(name, value, secret=name in KEY_VARIABLES)
        self.refresh()
        for name in lent:
            self.add(name, self.values.get(name, ""))

    def add(self, name: str, value: str) -> None:
        for line in value.splitlines():
            if len(line) >= 6 and line not in self._masks and not line.startswith("-----"):
                self._masks[line] = f"[secret:{re.sub(r'[^A-Za-z0-9_]', '_', name)}]"
                self._masks = dict(sorted(self._masks.items(), key=lambda item: -len(item[0])))

    def refresh(self) -> None:
        """Take in `.env` files that are new or have changed."""
        for folder in self._folders:
            for name in (".env", ".env.local", ".env.development", ".env.production", ".env.test", ".envrc"):
                self.learn(folder / name)

    def learn(self, path: Path) -> None:
        if not (path.name.lower().startswith(".env") or path.suffix == ".env") or path.name.endswith(_SAMPLES):
            return
        try:
            if self._read.get(str(path)) == (changed := os.stat(path).st_ctime_ns):
                return
            with open_file(path.resolve()) as file:
                text = file.read(2**20).decode("utf-8-sig", errors="replace")
        except OSError:
            return
        from dotenv.parser import parse_stream

        self._read[str(path)] = changed
        for line in parse_stream(io.StringIO(text)):
            if line.key and line.value:
                self.values.setdefault(line.key, line.value)
                self.consider(line.key, line.value, secret=bool(_RANDOM.fullmatch(line.value)))

    def mask(self, text: str) -> str:
        for value, mask in self._masks.items():
            text = text.replace(value, mask)
        return text

    def mask_bytes(self, content: bytes) -> bytes:
        for value, mask in self._masks.items():
            content = content.replace(os.fsencode(value), mask.encode())
        return content

    def masks_in(self, text: str) -> list[str]:
        return [mask for mask in MASK.findall(text) if mask in self._masks.values()]

    def consider(self, name: str, value: str, *, secret: bool) -> None:
        named = _SECRET_NAME.search(name) and not _NAMES_A_PLACE.search(name)
        for candidate in [value] * bool(secret or named) + _URL_PASSWORD.findall(value):
            if not _ORDINARY.fullmatch(candidate):
                self.add(name, candidate)
