"""Changing a `config.toml` as its owner would: comments, order and line ends stay, and nothing invalid is written."""

import codecs
import os
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from longstride.conventions import documents
from longstride.errors import UsageError
from longstride.home import Home
from longstride.policy import config
from longstride.settings import Settings, spelt, updated
from longstride.workspace.files import open_file, replace_file

Table = MutableMapping[str, Any]


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    root: Path | None = None
    """The workspace, if the file is a project's. The user's own may hold secrets, so only they may read it."""

    @classmethod
    def of(cls, home: Home, root: Path | None = None) -> "SettingsFile":
        return cls(root / config.PROJECT_FILE, root) if root else cls(home.config)

    def content(self) -> bytes:
        try:
            with open_file(self._real) as file:
                return config.bounded(file.read(config.LARGEST_FILE + 1), self.path)
        except FileNotFoundError:
            return b""

    def document(self) -> Table:
        try:
            return tomlkit.parse(self.content().decode("utf-8-sig").replace("\r\n", "\n"))
        except (ValueError, TOMLKitError) as error:
            raise UsageError(
                f"{self.path} is not valid TOML in UTF-8: {error}. `stride config edit` opens it."
            ) from error

    def encoded(self, document: Table) -> bytes:
        old, text = self.content(), tomlkit.dumps(document)
        text = text.replace("\n", "\r\n") if b"\r\n" in old else text
        return codecs.BOM_UTF8 * old.startswith(codecs.BOM_UTF8) + text.encode(errors="surrogateescape")

    def check(self, content: bytes) -> None:
        """As a session would, when it starts."""
        config.bounded(content, self.path)
        parsed = config.ProjectSettings.parse(content, self.root or self.path.parent, str(self.path))
        config.with_options(updated(Settings(), parsed.values, str(self.path)), {}, {})

    def write(self, content: bytes) -> None:
        if self.root:
            return replace_file(self._real, content)
        return write_private(self._real, content)

    @property
    def _real(self) -> Path:
        try:
            return documents.real(self.path, self.root)
        except documents.Unusable as error:
            raise UsageError(f"Cannot use {self.path}: {error}. Make it a plain file.") from error


def write_private(path: Path, content: bytes) -> None:
    """Closed to others from its first byte."""
    usual = os.umask(0o077)
    try:
        if path.exists():
            path.chmod(0o600)
        replace_file(path, content)
    finally:
        os.umask(usual)


def key_in(table: Table, key: str) -> str:
    """As the file spells it, if it has it."""
    return key if key in table else next((it for it in table if spelt(it) == spelt(key)), key)


def put(table: Table, keys: Sequence[str], value: Any) -> None:
    key = _key(table, keys, 0)
    for depth in range(1, len(keys)):
        if not isinstance(table.get(key), MutableMapping):
            for inner in reversed(keys[depth:]):
                value = {inner: value}
            break
        table, key = table[key], _key(table[key], keys, depth)
    table[key] = value


def take(table: Table, keys: Sequence[str]) -> bool:
    """Remove a key, and say whether it was there."""
    for depth in range(len(keys) - 1):
        if not isinstance(table := table.get(_key(table, keys, depth)), MutableMapping):  # type: ignore[assignment]
            return False
    return table.pop(_key(table, keys, len(keys) - 1), None) is not None


def _key(table: Table, keys: Sequence[str], depth: int) -> str:
    """Our own keys take any spelling; those between them, a server's name or a variable's, are exact."""
    return keys[depth] if depth % 2 else key_in(table, keys[depth])
