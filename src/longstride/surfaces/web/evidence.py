"""What the work left behind: transcripts, diffs and proofs. Where the files are elsewhere, each says what it lacks."""

import codecs
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from longstride.agent import rewind
from longstride.agent.session import Session
from longstride.errors import StrideError
from longstride.goals import control, rules, sharing
from longstride.goals.ledger import Ledger
from longstride.goals.state import Goal, Item, State
from longstride.home import project_id
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import CheckRun, Proof, Status
from longstride.journal.store import Journal, Kind, Stream
from longstride.surfaces import goal_views, summary
from longstride.surfaces.transcript import blocks_of
from longstride.surfaces.web import prose
from longstride.surfaces.web.replies import Fields, Refusal, secrets_in, shown
from longstride.text import clip, one_line, plain

PAGE = 100
_LONGEST_BLOCK = 8000
_MOST_FILES, _DIFF_PAGE, _LONGEST_PATCH = 50, 300_000, 100_000
_MOST_RUNS, _LONGEST_OUTPUT = 60, 10_000
_SPEAKERS = {"Task": "user", "User": "user", "Its parent": "user", "Step": "reply", "The agent's answer": "reply"}
_ELSEWHERE = "The files' contents are not on this machine. `stride serve` on the one that did the work shows them."


def transcript(journal: Journal, stream: Stream, start: int | None) -> Fields:
    """A page of blocks; with no `start`, the last."""
    numbered, total = enumerate(_blocks(journal, stream, full=False)), 0
    page = deque[tuple[int, tuple[str, str, str]]](maxlen=PAGE)
    for number, block in numbered:
        total = number + 1
        if start is None or start <= number < start + PAGE:
            page.append((number, block))
    return {"blocks": [_block(stream, number, *block, _LONGEST_BLOCK) for number, block in page], "total": total}


def whole_block(journal: Journal, stream: Stream, number: int) -> Fields:
    for block in islice(_blocks(journal, stream, full=True), number, None):
        return _block(stream, number, *block, None)
    raise Refusal(404, "not_found", f"The transcript has no block {number}.")


def _blocks(journal: Journal, stream: Stream, *, full: bool) -> Iterator[tuple[str, str, str]]:
    if stream.kind is Kind.GOAL:
        raise Refusal(404, "not_found", "A goal has a log. Each of its todos names a session, which has a transcript.")
    return blocks_of(journal, stream, journal.read(stream.id), full=full)


def _block(stream: Stream, number: int, title: str, subject: str, body: str, longest: int | None) -> Fields:
    kind = "call" if title in tuple(Status) else "detail" if subject or not title else "note"
    kind = next((it for words, it in _SPEAKERS.items() if title.startswith(words)), kind)
    body = secrets_in(stream.root).mask(body)  # before Markdown can split a secret
    body = clip(body, longest) if longest else body
    fields = shown({"number": number, "kind": kind, "title": title, "subject": subject, "body": body}, stream.root)
    return fields | {"prose": prose.tree(fields["body"]) if kind == "reply" else None}


def log(journal: Journal, stream: Stream, before: int | None) -> Fields:
    """The newest first."""
    entries = journal.read_goal(_goal(stream).id, sparing=ge.Tallied)
    lines = ((seq, at, goal_views.event_line(it)) for seq, at, it in reversed(entries) if not before or seq < before)
    page = [
        {"seq": seq, "at": at, "line": [(clip(text, 2000), style) for text, style in line]}
        for seq, at, line in islice(((seq, at, line) for seq, at, line in lines if line), PAGE + 1)
    ]
    return shown({"entries": page[:PAGE], "more": len(page) > PAGE}, stream.root)


def todo(journal: Journal, stream: Stream, name: str) -> Fields:
    ledger = Ledger(journal, _goal(stream))
    item = _item(ledger.goal, name)
    sessions = dict.fromkeys([*item.sessions, *([item.landed.session] if item.landed else [])])
    fields = {
        "id": item.id,
        "state": rules.state_of(ledger.goal, item, ledger.world()),
        "task": item.todo.task,
        "check": item.todo.check and item.todo.check.command,
        "after": item.todo.after,
        "tried": item.lessons,
        "sessions": [id for id in sessions if journal.streams(prefix=id)],
    }
    return shown(fields, stream.root)


def diff(journal: Journal, stream: Stream, name: str | None, offset: int) -> Fields:
    if stream.kind is not Kind.GOAL:
        return _diff_of_session(journal, stream, offset)
    ledger = Ledger(journal, stream)
    goal, at_hand = ledger.goal, bool(ledger.goal.options.cluster) or _has_snapshots(journal, stream.root)
    if name is None:
        changed = sorted({path for landed in goal.landings for path in landed.changed})
        return _diff(stream.root, at_hand, lambda: control.patch(ledger, binary=False), changed, offset)
    item = _item(goal, name)
    if item.settled is State.DONE and (landed := item.landed) and goal.began and landed in goal.landings:
        before = [goal.began.head, *(it.head for it in goal.landings)][goal.landings.index(landed)]

        def patch() -> bytes:
            return sharing.snapshots_of(ledger).patch(before.tree, landed.head.tree, binary=False)

        return _diff(stream.root, at_hand, patch, list(landed.changed), offset)
    if session := _last_session(journal, item):
        return _diff_of_session(journal, session, offset)
    return {"files": [], "total": 0, "note": None}


def proof(journal: Journal, stream: Stream, name: str | None) -> Fields:
    """Of a goal, that is its acceptance."""
    if stream.kind is Kind.GOAL:
        goal = Ledger(journal, stream).goal
        if name is None:
            return _proof(journal, stream, goal.judged.proof if goal.judged else None)
        item = _item(goal, name)
        if item.settled is State.DONE and (landed := item.landed):
            return _proof(journal, stream, landed.proof, commit=landed.head.commit, held=landed.held)
        if not (last := _last_session(journal, item)):
            return _proof(journal, stream, None)
        stream = last
    session = Session(stream, entries := journal.read(stream.id))
    found = session.proof or next((it.proof for _, it in reversed(entries) if isinstance(it, ev.Proved)), None)
    tree = (session.ended and session.ended.tree) or session.tree
    outdated = found is not None and not session.started.goal and tree != found.tree
    return _proof(journal, stream, found, outdated=outdated)


def _goal(stream: Stream) -> Stream:
    if stream.kind is not Kind.GOAL:
        raise Refusal(404, "not_found", f"{stream.id} is not a goal.")
    return stream


def _item(goal: Goal, name: str) -> Item:
    if name not in goal.todos:
        raise Refusal(404, "not_found", f"The goal has no todo {one_line(name)!r}.")
    return goal.todos[name]


def _last_session(journal: Journal, item: Item) -> Stream | None:
    return next((it for id in reversed(item.sessions) for it in journal.streams(prefix=id)), None)


def _diff_of_session(journal: Journal, stream: Stream, offset: int) -> Fields:
    events = [it.event for it in journal.read(stream.id, ev.SessionStarted, ev.RunEnded)]
    root = next((it.origin or it.root for it in events if isinstance(it, ev.SessionStarted)), stream.root)
    changed = next((list(it.changed) for it in reversed(events) if isinstance(it, ev.RunEnded)), [])
    at_hand = bool(journal.last(stream.id, ev.Packed)) or _has_snapshots(journal, root)
    return _diff(root, at_hand, lambda: rewind.patch(journal, stream, binary=False, settle=False), changed, offset)


def _has_snapshots(journal: Journal, root: str) -> bool:
    return os.path.isdir(root) and (journal.home.state / "projects" / project_id(Path(root)) / "git").is_dir()


def _diff(root: str, at_hand: bool, patch: Callable[[], bytes], changed: list[str], offset: int) -> Fields:
    """Work that was done on workers is at hand anywhere, since it can be fetched."""
    parts = None
    if at_hand:
        with suppress(StrideError, OSError):
            parts = re.split(rb"(?m)^diff --git ", patch())[1:]
    if parts is None:
        names = [{"path": path, "patch": None} for path in changed[offset : offset + _MOST_FILES]]
        return shown({"files": names, "total": len(changed), "note": _ELSEWHERE if changed else None}, root)
    files, size = [], 0
    for part in parts[offset : offset + _MOST_FILES]:
        files.append(_file(secrets_in(root).mask_bytes(part)))
        if (size := size + len(files[-1]["patch"])) > _DIFF_PAGE:
            break
    return shown({"files": files, "total": len(parts), "note": None}, root)


def _file(part: bytes) -> Fields:
    """There are no renames, so the first line holds one name twice."""
    names, _, rest = part.partition(b"\n")
    name = names[: len(names) // 2]
    name = codecs.escape_decode(name[1:-1])[0] if name.startswith(b'"') else name
    head, mark, hunks = rest.partition(b"\n@@")
    hunks = mark + hunks
    text = hunks[1:_LONGEST_PATCH].decode(errors="replace")
    notes = re.findall(rb"(?m)^(new file|deleted file|new mode \d+|Binary)", head)
    return {
        "path": name[2:].decode(errors="replace"),
        "notes": [note.decode().lower().removesuffix(" file") for note in notes],
        "added": hunks.count(b"\n+"),
        "removed": hunks.count(b"\n-"),
        "patch": text,
        "cut": len(hunks) > _LONGEST_PATCH,
    }


def _proof(journal: Journal, stream: Stream, proof: Proof | None, **more: object) -> Fields:
    if not proof:
        return {"proof": None}
    facts = summary.proof_facts(msgspec.json.decode(msgspec.json.encode(proof)))
    told = {
        "verdict": proof.verdict,
        "tree": proof.tree,
        "began": proof.began or None,
        "problems": [clip(it, _LONGEST_OUTPUT) for it in proof.problems[:_MOST_RUNS]],
        "facts": [fact for fact in facts if fact[1]],
        "runs": [_run(journal, stream, run) for run in proof.runs[:_MOST_RUNS]],
        "more_runs": max(len(proof.runs) - _MOST_RUNS, 0),
    }
    return shown({"proof": told | more}, stream.root)


def _run(journal: Journal, stream: Stream, run: CheckRun) -> Fields:
    output = None
    with suppress(StrideError, OSError):
        output = clip(secrets_in(stream.root).mask(plain(journal.blobs.get(run.output))).strip(), _LONGEST_OUTPUT)
    fields = {"command": run.command, "on": run.variant, "passed": run.passed, "flaky": run.flaky}
    return fields | {"hidden": run.hidden, "summary": summary.ran(run), "faults": run.faults, "output": output}
