"""Known secret values, and masking them."""

import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path, PurePath
from urllib.parse import unquote

from longstride.models.providers import KEY_VARIABLES
from longstride.workspace.files import open_file

_SECRET_NAME = r"secret|token|passw|passphrase|credential|private|(^|_)(api_?)?key($|_)|_(pass|pwd|dsn)$"
_NAMES_A_PLACE = ("_file", "_path", "_dir", "_url", "_uri", "_sock", "_id", "_name", "_type")
_URL_PASSWORD = r"://[^:/@\s]*:([^@/\s]+)@"
_QUERY_PASSWORD = r"[?&](?:ssl)?password=([^&\s]+)"
_RANDOM = r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+/=-]{15,}"
# Masking `postgres` or `true` wherever it stands would garble the project's own code.
_ORDINARY = r"[a-z]{0,11}|[\d.]{0,9}|.{0,5}|(?i:true|false)|[~.]*/.*"
_SAMPLES = (".example", ".sample", ".template", ".dist")
_NOT_THE_PROJECTS = ("node_modules", "target", "vendor", "venv", "build", "dist", "__pycache__")
_MOST_FOLDERS = 200
_LARGEST_FILE = 2**20
MASK = r"\[secret:\w+\]"


class Secrets:
    def __init__(self, environ: Mapping[str, str], folders: Iterable[Path], lent: Iterable[str] = ()) -> None:
        self._masks: dict[str, str] = {}
        self._folders = list(dict.fromkeys(folders))
        self._read: dict[Path, int] = {}
        self.values: dict[str, str] = dict(environ)
        """By name, from the environment and then from `.env` files."""
        for name, value in environ.items():
            self.consider(name, value, secret=name in KEY_VARIABLES)
        self._search(self._folders, most=_MOST_FOLDERS)
        for name in lent:
            self.add(name, self.values.get(name, ""))

    def add(self, name: str, value: str) -> None:
        self._add_all([(name, value)])

    def consider(self, name: str, value: str, *, secret: bool) -> None:
        self._add_all(_secrets_of(name, value, secret=secret))

    def _add_all(self, secrets: Iterable[tuple[str, str]]) -> None:
        """Line by line, and also as it looks between double quotes, in JSON or in a `.env` file."""
        new: dict[str, str] = {}
        for name, value in secrets:
            mask = f"[secret:{re.sub(r'[^A-Za-z0-9_]', '_', name)}]"
            for line in value.splitlines():
                if len(line) >= 6 and not line.startswith("-----"):
                    for form in (line, json.dumps(line)[1:-1], json.dumps(line, ensure_ascii=False)[1:-1]):
                        new.setdefault(form, mask)
        if new:
            self._masks = new | self._masks  # never in place, since other threads mask meanwhile

    def refresh(self) -> None:
        """Take in `.env` files that are new or have changed."""
        for path in list(self._read):
            self.learn(path)
        self._search(self._folders, most=len(self._folders))

    def _search(self, tops: list[Path], *, most: int) -> None:
        """The nearest folders first. It is on the start-up path, so it looks into no more than `most`."""
        folders = list(tops)
        for folder in islice(folders, most):
            with suppress(OSError):
                for entry in sorted(islice(os.scandir(folder), 1000), key=lambda entry: entry.name):
                    if entry.is_dir(follow_symlinks=False):
                        if not entry.name.startswith(".") and entry.name not in _NOT_THE_PROJECTS:
                            folders.append(folder / entry.name)
                    elif ".env" in entry.name.lower():
                        self.learn(folder / entry.name)

    def learn(self, path: Path) -> None:
        if not _holds_secrets(path):
            return
        try:
            if self._read.get(path) == (changed := os.stat(path).st_ctime_ns):
                return
            with open_file(path.resolve()) as file:
                content = file.read(_LARGEST_FILE)
        except OSError:
            return
        self._read[path] = changed
        for name, value in self._take_in(content):
            self.values.setdefault(name, value)

    def learn_member(self, path: PurePath, content: bytes) -> None:
        """A `.env` file in an archive. Its values are masked, but are not the project's to lend."""
        if _holds_secrets(path):
            self._take_in(content[:_LARGEST_FILE])

    def _take_in(self, content: bytes) -> list[tuple[str, str]]:
        from dotenv.parser import parse_stream

        lines = parse_stream(io.StringIO(content.decode("utf-8-sig", errors="replace")))
        pairs = [(line.key, line.value) for line in lines if line.key and line.value]
        found = (_secrets_of(name, value, secret=bool(re.fullmatch(_RANDOM, value))) for name, value in pairs)
        self._add_all(chain.from_iterable(found))
        return pairs

    def mask(self, text: str) -> str:
        """In one pass, the longest value first, and sparing the masks: text is often masked twice."""
        masks = self._masks
        if not (present := sorted((value for value in masks if value in text), key=len, reverse=True)):
            return text
        pattern = "|".join(map(re.escape, [*set(masks.values()), *present]))
        return re.sub(pattern, lambda found: masks.get(found[0], found[0]), text)

    def mask_bytes(self, content: bytes) -> bytes:
        if not any(os.fsencode(value) in content for value in self._masks):
            return content
        return os.fsencode(self.mask(os.fsdecode(content)))

    def masks_in(self, text: str) -> list[str]:
        return sorted(set(re.findall(MASK, text)).intersection(self._masks.values()))


def _secrets_of(name: str, value: str, *, secret: bool) -> list[tuple[str, str]]:
    """The value itself, or the passwords of an address in it."""
    named = re.search(_SECRET_NAME, name.lower()) and not name.lower().endswith(_NAMES_A_PLACE)
    passwords = re.findall(_URL_PASSWORD, value) + re.findall(_QUERY_PASSWORD, value) if "://" in value else []
    candidates = [value] * bool(secret or named) + passwords + list(map(unquote, passwords))
    return [(name, it) for it in candidates if not re.fullmatch(_ORDINARY, it)]


def _holds_secrets(path: PurePath) -> bool:
    name = path.name.lower()
    return (name.startswith(".env") or name.endswith(".env")) and not name.endswith(_SAMPLES)
