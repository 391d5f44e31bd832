"""Questions and approvals that only a person may answer. A gate stays open until someone does."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from longstride.errors import UsageError
from longstride.journal.events import GateAnswered, GateOpened
from longstride.journal.records import Decision
from longstride.journal.store import Conflict, Journal, Kind, Stream
from longstride.policy.grants import Grants
from longstride.settings import Mode
from longstride.text import valid

BY_A_HOOK = "(through a hook)"
"""Starts the text of a denial that no person gave. Stored answers have it, so it stays as it is."""
_APPROVALS = {
    Decision.ONCE: r"(allow|yes|y)( once)?",
    Decision.SESSION: r"(allow )?(for )?(the |this )?session|s",
    Decision.ALWAYS: r"(allow )?always|always allow|a",
}


class Gate(Struct, frozen=True):
    id: str
    opened: GateOpened
    answer: GateAnswered | None = None

    @property
    def allowed(self) -> bool:
        return self.answer is not None and self.answer.decision in _APPROVALS

    @property
    def fields(self) -> dict[str, Any]:
        """As scripts see it."""
        opened = self.opened
        return {
            "id": self.id,
            "question": opened.question,
            "detail": opened.detail,
            "answers": self.choices,
            "session": opened.session,
            "workspace": opened.root,
            "goal": opened.goal,
            "agent": opened.agent,
        }

    @property
    def choices(self) -> dict[str, str]:
        """Each answer that it takes, and what that does."""
        from longstride.policy.permissions import Need, describe, remembered

        permissions = self.opened.permissions
        if not permissions:
            return {}
        if permissions[0].kind == Need.TESTS:
            return {"allow": "accept exactly these contents", "deny [REASON]": "send the work back"}
        if permissions[0].kind == Need.GOAL:
            return {"allow": "go ahead", "deny [REASON]": "leave things as they are"}
        scope = "; ".join(describe(remembered(permission)) for permission in permissions)
        # An agent's mode follows that of the session above it.
        modes = {} if self.opened.agent else {"mode auto|ask|read-only": "change the session's mode"}
        return {
            "allow": "this once",
            "session": f"for this session: {scope}",
            "always": "the same, for every session in this workspace",
            "deny [REASON]": "tell the agent no",
            **modes,
        }


def open_gate(journal: Journal, id: str, opened: GateOpened) -> Gate:
    opened = structs.replace(opened, root=str(journal.home.known_as(Path(opened.root))))
    journal.append(Stream(id, Kind.GATE, opened.root), [opened], after=0)
    return Gate(id, opened)


def load_gate(journal: Journal, id: str) -> Gate | None:
    match [entry.event for entry in journal.read(id)]:
        case [GateOpened() as opened]:
            return Gate(id, opened)
        case [GateOpened() as opened, GateAnswered() as answer]:
            return Gate(id, opened, answer)
    return None


def still_open(journal: Journal, ids: Iterable[str]) -> list[Gate]:
    return [gate for id in ids if (gate := load_gate(journal, id)) and not gate.answer]


def open_gates(journal: Journal) -> list[Gate]:
    """Of every workspace, the oldest first."""
    return still_open(journal, (stream.id for stream in reversed(journal.streams(Kind.GATE, length=1))))


def understand(gate: Gate, text: str) -> GateAnswered:
    words = " ".join(text.lower().split())
    if not gate.opened.permissions:
        if not words:
            raise UsageError("The answer is empty. Give the text that the agent should read.")
        return GateAnswered(Decision.TEXT, valid(text.strip()))
    if denial := re.fullmatch(r"(?is)(?:deny|no|n)(?:[\s:,.]+(.*))?", text.strip()):
        return GateAnswered(Decision.DENY, valid(denial[1] or ""))
    for decision, pattern in _APPROVALS.items():
        if re.fullmatch(pattern, words) and decision in gate.choices:
            return GateAnswered(decision)
    if words.startswith("mode ") and words[5:] in tuple(Mode) and any(it.startswith("mode ") for it in gate.choices):
        return GateAnswered(Decision.MODE, words[5:])
    raise UsageError(f"{text!r} does not answer this approval. Say one of: {', '.join(gate.choices)}.")


def answer_gate(journal: Journal, gate: Gate, answer: GateAnswered) -> None:
    if gate.answer:
        raise UsageError(f"Gate {gate.id} has been answered already. `stride inbox` lists the open ones.")
    journal.append(Stream(gate.id, Kind.GATE, gate.opened.root), [answer], after=1)
    if answer.decision in (Decision.SESSION, Decision.ALWAYS):
        from longstride.policy.permissions import remembered

        session = gate.opened.session if answer.decision is Decision.SESSION else None
        for permission in gate.opened.permissions:
            Grants(journal, Path(gate.opened.root)).grant(remembered(permission), session=session)


def withdraw_gates(journal: Journal, ids: Iterable[str], why: str) -> None:
    """An answer that came first stands."""
    for gate in still_open(journal, ids):
        with suppress(Conflict):
            answer_gate(journal, gate, GateAnswered(Decision.WITHDRAWN, why))
