"""One running language server: the files that it has been shown, and what it says of them."""

import asyncio
import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from longstride.text import one_line
from longstride.tools.code.channel import Channel, Declined, Message, understood
from longstride.tools.code.languages import Language
from longstride.tools.code.protocol import Diagnostic, Position, Published, Range, Report, Text, path_of
from longstride.workspace.shell import Shell

SECONDS = 180
"""For one answer. The first search for references may have to read the whole project."""
FIRST_WORD, NEXT_WORD = 20, 5
"""Seconds after which a server that says nothing of an opened, or a changed, file is taken to have nothing to say."""
QUIET = 0.2
MOST_MESSAGES, MOST_BYTES = 50_000, 256 * 2**20
"""That it may send between two of ours."""
_TRY_AGAIN = (-32801, -32802)
_NO_SUCH_METHOD, _BAD_PARAMS = -32601, -32602
_TSSERVER = "typescript.tsserverRequest"
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "workspaceEdit": {"documentChanges": True},
        "didChangeWatchedFiles": {"dynamicRegistration": True, "relativePatternSupport": True},
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {"dynamicRegistration": True},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
    },
}
_AGREED = ("client/", "window/", "workspace/diagnostic/refresh")
T = TypeVar("T")


@dataclass
class Document:
    text: Text
    version: int
    errors: list[Diagnostic] = field(default_factory=list)
    checked: int | None = None
    """The server's epoch for which `errors` hold."""
    due: float = 0
    """Until when to wait for a word on this text, from a server that cannot be asked."""


class _Spot(msgspec.Struct):
    line: int
    offset: int


class _Complaint(msgspec.Struct):
    start: _Spot
    text: str
    category: str


class _Complaints(msgspec.Struct):
    body: list[_Complaint] = []


class _Section(msgspec.Struct):
    section: str | None = None


class _Sections(msgspec.Struct):
    items: list[_Section]


class Server:
    def __init__(self, shell: Shell, command: str, language: Language, root: Path, logs: Path, python: str) -> None:
        self.documents: dict[Path, Document] = {}
        """The one that was last needed is last."""
        self.epoch = 0
        """Goes up with every change that could alter what the server says."""
        self._language, self._folder = language, {"uri": root.as_uri(), "name": root.name}
        self._configuration = {"python": {"pythonPath": python}}
        self._numbers = itertools.count(1)
        self._can: dict[str, Any] = {}
        self._pulls = self._is_tsserver = False
        self._busy: set[str] = set()
        self._last_word = 0.0
        self._messages = self._bytes_before = 0
        self.channel = Channel(shell, command, root, logs, self._receive)

    async def start(self) -> None:
        hello = {
            "processId": None,  # ours means nothing in the sandbox, and a server leaves if it cannot find it
            "rootUri": self._folder["uri"],
            "workspaceFolders": [self._folder],
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._language.options or {},
        }
        can = (await self.ask("initialize", hello, dict[str, Any]) or {}).get("capabilities")
        self._can = understood(can, dict[str, Any])
        self._pulls = self.offers("diagnosticProvider")
        self._is_tsserver = _TSSERVER in str(self._can.get("executeCommandProvider"))
        self._tell("initialized", {})
        self._tell("workspace/didChangeConfiguration", {"settings": self._configuration})

    def offers(self, capability: str) -> bool:
        return self._can.get(capability) not in (None, False)

    def show(self, path: Path, text: Text | None) -> None:
        """`None` closes it."""
        document, name = self.documents.pop(path, None), {"uri": path.as_uri()}
        if text is None:
            if document:
                self._tell("textDocument/didClose", {"textDocument": name})
            return
        if not document:
            document = Document(text, next(self._numbers), due=time.monotonic() + FIRST_WORD)
            kind = self._language.suffixes.get(path.suffix, self._language.name)
            opened = name | {"languageId": kind, "version": document.version, "text": text.sent}
            self._tell("textDocument/didOpen", {"textDocument": opened})
        elif document.text.whole != text.whole:
            document.text, document.version, document.due = text, next(self._numbers), time.monotonic() + NEXT_WORD
            self.epoch += 1
            changed = {"textDocument": name | {"version": document.version}, "contentChanges": [{"text": text.sent}]}
            self._tell("textDocument/didChange", changed)
            match self._can.get("textDocumentSync"):
                case {"save": {"includeText": True}}:
                    self._tell("textDocument/didSave", {"textDocument": name, "text": text.sent})
                case {"save": True | dict()} | 1 | 2:
                    self._tell("textDocument/didSave", {"textDocument": name})
        self.documents[path] = document

    def touched(self, files: Mapping[Path, int]) -> None:
        """They were created, changed or deleted on disk."""
        if files:
            self.epoch += 1
            changes = [{"uri": path.as_uri(), "type": kind} for path, kind in files.items()]
            self._tell("workspace/didChangeWatchedFiles", {"changes": changes})

    async def check(self, path: Path) -> None:
        """Brings the errors of an open file up to date."""
        document = self.documents[path]
        if document.checked == self.epoch:
            return
        await self.settle([document])
        if self._is_tsserver:
            document.errors = await self._from_tsserver(path)
        elif self._pulls:
            report = await self.ask("textDocument/diagnostic", {"textDocument": {"uri": path.as_uri()}}, Report)
            document.errors = _errors(report.items if report else [])
        elif (lull := self._last_word + QUIET - time.monotonic()) > 0:  # they may come in several parts
            await asyncio.sleep(lull)
        document.checked = self.epoch

    async def settle(self, documents: Sequence[Document] = ()) -> None:
        """A server that is still reading these files, or the project, answers from a part."""
        seconds = max((it.due for it in documents), default=0) - time.monotonic()
        await self.channel.until(lambda: self._can_be_asked or not any(it.due for it in documents), seconds)
        for document in documents:
            document.due = 0
        if not await self.channel.until(lambda: not self._busy, SECONDS / 3):
            self._busy.clear()

    async def ask(self, method: str, params: object, kind: type[T]) -> T | None:
        for pause in (0.1, 0.5, 2, None):
            id = next(self._numbers)
            request = {"jsonrpc": "2.0", "id": id, "method": method, "params": msgspec.to_builtins(params)}
            self._count_afresh()
            answer = await self.channel.ask(id, request, SECONDS)
            if not (error := answer.get("error")):
                break
            error = understood(error, dict[str, Any])
            if error.get("code") not in _TRY_AGAIN or not pause:
                raise Declined(one_line(str(error.get("message")), 300))
            await asyncio.sleep(pause)
            await self.settle()
        return None if answer.get("result") is None else understood(answer["result"], kind)

    @property
    def _can_be_asked(self) -> bool:
        return self._pulls or self._is_tsserver

    async def _from_tsserver(self, path: Path) -> list[Diagnostic]:
        """What this server publishes has no version, and no end."""
        errors = []
        for command in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
            order = {"command": _TSSERVER, "arguments": [command, {"file": path.as_uri()}]}
            found = await self.ask("workspace/executeCommand", order, _Complaints)
            for it in found.body if found else ():
                at = Position(it.start.line - 1, it.start.offset - 1)
                errors += [Diagnostic(Range(at, at), it.text)] * (it.category == "error")
        return errors

    def _tell(self, method: str, params: object) -> None:
        self._count_afresh()
        self.channel.send({"jsonrpc": "2.0", "method": method, "params": params})

    def _count_afresh(self) -> None:
        self._messages, self._bytes_before = 0, self.channel.received

    def _receive(self, message: Message) -> None:
        self._messages += 1
        method, params = message.get("method"), message.get("params")
        if self._messages > MOST_MESSAGES or self.channel.received > self._bytes_before + MOST_BYTES:
            self.channel.close("sent a flood of messages")
        elif not isinstance(method, str):
            self.channel.answered(message.get("id"), message)
        elif "id" in message:
            self.channel.send({"jsonrpc": "2.0", "id": message["id"], **self._answer(method, params)})
        elif method == "textDocument/publishDiagnostics" and not self._can_be_asked:
            self._published(understood(params, Published))
        elif method == "$/progress" and isinstance(params, dict) and isinstance(value := params.get("value"), dict):
            if value.get("kind") == "begin":
                self._busy.add(str(params.get("token")))
            elif value.get("kind") == "end":
                self._busy.discard(str(params.get("token")))

    def _published(self, published: Published) -> None:
        document = self.documents.get(path_of(published.uri) or Path())
        if document and published.version in (None, document.version):
            document.errors, document.due = _errors(published.diagnostics or []), 0
            self._last_word = time.monotonic()

    def _answer(self, method: str, params: Any) -> Message:
        """A server may not change files, so `workspace/applyEdit` is among the methods that do not exist."""
        if method == "workspace/configuration":
            try:
                return {"result": [self._section(it.section) for it in understood(params, _Sections).items]}
            except Declined as error:  # it would wait for ever
                return {"error": {"code": _BAD_PARAMS, "message": str(error)}}
        if method == "workspace/workspaceFolders":
            return {"result": [self._folder]}
        self._pulls |= method == "client/registerCapability" and "textDocument/diagnostic" in str(params)
        if method.startswith(_AGREED):
            return {"result": None}
        return {"error": {"code": _NO_SUCH_METHOD, "message": f"{method} is not supported"}}

    def _section(self, name: str | None) -> object:
        found: object = self._configuration
        for key in name.split(".") if name else ():
            found = found.get(key) if isinstance(found, dict) else None
        return found


def _errors(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    return [it for it in diagnostics if it.severity in (None, 1)]
