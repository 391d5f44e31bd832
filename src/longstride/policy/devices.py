"""The devices that may use the dashboard. Each has a token of its own, of which only the hash is kept."""

import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from longstride.errors import UsageError
from longstride.journal.blobs import digest
from longstride.journal.store import Conflict, Journal, Kind, Stream, new_id
from longstride.journal.web_events import Invited, Paired, Unpaired
from longstride.text import inert, one_line, valid

CODE_LASTS = 600
_STREAM = Stream("devices", Kind.DEVICES, "")
_DECODER = msgspec.json.Decoder(Invited | Paired | Unpaired)
_LETTERS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # twelve of them are 60 bits, which nobody guesses in time
_MISREAD = str.maketrans("OIL", "011")


@dataclass
class Device:
    id: str
    name: str
    token: str
    """Its hash."""
    read_only: bool = False
    paired: float = 0
    revoked: float | None = None

    @property
    def fields(self) -> dict[str, Any]:
        return {"id": self.id, "name": self.name, "read_only": self.read_only, "paired": self.paired or None}


def new_token() -> str:
    return secrets.token_hex(24)


def hashed(secret: str) -> str:
    return digest(valid(secret).encode())


class Devices:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._read()

    @property
    def paired(self) -> list[Device]:
        return [it for it in self.ever.values() if not it.revoked]

    def invite(self, *, read_only: bool) -> tuple[str, float]:
        """A code that pairs one device, and until when."""
        code, until = "".join(secrets.choice(_LETTERS) for _ in range(12)), time.time() + CODE_LASTS
        self._journal.append(_STREAM, [Invited(hashed(code), read_only, until)], after=None)
        return "-".join(re.findall("....", code)), until

    def redeem(self, code: str, name: str) -> tuple[Device, str]:
        """Of two who bring the same code at once, one gets a token."""
        code = hashed(re.sub(r"[\s-]", "", code).upper().translate(_MISREAD))
        while (invited := self._invited.get(code)) and time.time() < invited.until:
            with suppress(Conflict):
                return self._add(name, invited.read_only, code, after=self._length)
            self._read()
        raise UsageError("That code is wrong, used or too old. `stride serve pair` gives a new one.")

    def add(self, name: str, *, read_only: bool) -> tuple[Device, str]:
        return self._add(name, read_only, None, after=None)

    def revoke(self, name: str) -> Device:
        """By its id, or by a name that no other has."""
        found = [it for it in self.paired if name.strip().casefold() in (it.id, it.name.casefold())]
        if len(found) != 1:
            problem = "Several devices are called" if found else "There is no device"
            raise UsageError(f"{problem} {one_line(name, 60)!r}. `stride serve devices` lists their ids.")
        self._journal.append(_STREAM, [Unpaired(found[0].id)], after=None)
        return found[0]

    def _add(self, name: str, read_only: bool, code: str | None, *, after: int | None) -> tuple[Device, str]:
        id, token = new_id(), new_token()
        paired = Paired(id, one_line(inert(name), 60) or "unnamed", hashed(token), read_only, code)
        self._journal.append(_STREAM, [paired], after=after)
        self._read()
        return self.ever[id], token

    def _read(self) -> None:
        self.ever: dict[str, Device] = {}
        self._invited: dict[str | None, Invited] = {}
        entries = self._journal.read_as(_STREAM.id, _DECODER)
        self._length = len(entries)
        for at, event in entries:
            match event:
                case Invited(code):
                    self._invited[code] = event
                case Paired(id, name, token, read_only, code):
                    self.ever[id] = Device(id, name, token, read_only, at)
                    self._invited.pop(code, None)
                case Unpaired(id):
                    self.ever[id].revoked = at
