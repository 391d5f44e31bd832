"""Everything that was allowed or refused, from the journal alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from longstride.journal import events as ev
from longstride.journal.records import Decision
from longstride.journal.store import Journal, Kind, Stream
from longstride.policy.devices import Devices
from longstride.policy.gates import load_gate
from longstride.policy.permissions import describe

_BY_SETTING = ("allow_hosts", "allow_local", "add_dirs", "publish", "lend", "unprotect")


@dataclass(frozen=True)
class Row:
    at: float
    workspace: str
    session: str | None
    verdict: str
    what: str


def decisions(journal: Journal) -> list[Row]:
    rows = (Row(it[0], stream.root, *it[1:]) for stream in journal.streams() for it in _decided(journal, stream))
    return sorted(rows, key=lambda row: row.at)


def _decided(journal: Journal, stream: Stream) -> Iterator[tuple[float, str | None, str, str]]:
    if stream.kind is Kind.DEVICES:
        for device in Devices(journal).ever.values():
            what = f"{'read-only' if device.read_only else 'full'} use of the dashboard, to the device {device.name}"
            yield device.paired, None, "granted", what
            yield from [(device.revoked, None, "revoked", what)] if device.revoked else []
    granted: dict[str, ev.Granted] = {}
    kinds = (ev.Granted, ev.Revoked, ev.GateAnswered, ev.Refused, ev.HostDecided, ev.RunStarted)
    gate = load_gate(journal, stream.id) if stream.kind is Kind.GATE else None
    for at, event in journal.read(stream.id, *kinds):
        match event:
            case ev.Granted(id, permission, session):
                granted[id] = event
                yield at, session, "granted", describe(permission)
            case ev.Revoked(id):
                yield at, granted[id].session, "revoked", describe(granted[id].permission)
            case ev.GateAnswered(decision, text) if gate and gate.opened.permissions:
                verdict = "allowed" if gate.allowed else "denied" if decision is Decision.DENY else decision
                yield at, gate.opened.session, verdict, gate.opened.question + (f" ({text})" if text else "")
            case ev.Refused(_, reason):
                yield at, stream.id, "refused", reason
            case ev.HostDecided(host, port, allowed, reason):
                yield at, stream.id, "allowed" if allowed else "refused", f"{host}:{port} ({reason})"
            case ev.RunStarted(settings):
                for key in _BY_SETTING:
                    if values := getattr(settings, key):
                        yield at, stream.id, "granted", f"{key}: {', '.join(map(str, values))}"
                if settings.sandbox == "none":
                    yield at, stream.id, "granted", "no sandbox"
