"""Starting, finding and resuming sessions. Every surface comes through here."""

import asyncio
import os
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from longstride.agent import authority, opening, wording
from longstride.agent.catalogue import Folder, find, place_of
from longstride.agent.loop import drive
from longstride.agent.observer import Observer
from longstride.agent.result import Result, result_of
from longstride.agent.run import Run
from longstride.agent.session import Reason, Session
from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.models.choice import choose
from longstride.models.client import Model
from longstride.policy import config
from longstride.settings import Settings
from longstride.text import valid
from longstride.workspace.place import Place
from longstride.workspace.sandbox import backends

LONGEST_TASK = 1_000_000


async def start(task: str, options: Mapping[str, Any], *, cwd: Folder, observer: Observer) -> Result:
    task = _checked(task, "task")
    place, environ = Place.find(cwd), dict(os.environ)
    with Journal(Home.find(environ)) as journal:
        settings, notes = config.load(journal, place.root, config.ProjectSettings.read(place.root), environ)
        settings = config.with_options(settings, options, environ)
        for note in notes:
            observer.notice(note)

        def first_events(run: Run, settings: Settings) -> list[ev.Event]:
            texts = map(run.secrets.mask, (task, opening.system_prompt(), opening.preface(place, settings)))
            return [ev.SessionStarted(str(place.root), str(place.cwd), *texts), ev.RunStarted(settings)]

        session = Session(Stream(new_id(), Kind.SESSION, str(place.root)))
        with journal.hold(session.stream):
            return await _run(journal, session, place, settings, observer, first_events)


async def resume(
    name: str | None, message: str | None, options: Mapping[str, Any], *, cwd: Folder, observer: Observer
) -> Result:
    message = None if message is None else _checked(message, "message")
    with Journal(Home.find(os.environ)) as journal:
        stream = find(journal, name, cwd)
        with journal.hold(stream):
            entries = journal.read(stream.id)
            session = Session(stream, entries)
            settings = config.with_options(session.settings, options, os.environ)

            def first_events(run: Run, settings: Settings) -> list[ev.Event]:
                observer.opened(session.id)
                notes = []
                if session.effects and (session.pending or session.claim is None or message):
                    notes += [wording.RESTARTED] * _had_leftovers(session)
                if wording.terms(settings) != wording.terms(session.settings) and (session.claim is None or message):
                    notes.append(wording.new_terms(settings))
                if session.ended and session.ended.outcome is Outcome.FAILED and not message:
                    notes.append(wording.GO_ON)
                events: list[ev.Event] = [ev.RunStarted(settings), *(ev.RuntimeSaid(it, Reason.NOTE) for it in notes)]
                if message:
                    for about in session.gates:
                        authority.withdraw(run, about, "The user sent a new message.")
                    events.append(ev.UserSaid(run.secrets.mask(message)))
                return events

            return await _run(journal, session, place_of(session.started), settings, observer, first_events)


async def _run(
    journal: Journal,
    session: Session,
    place: Place,
    settings: Settings,
    observer: Observer,
    first_events: Callable[[Run, Settings], list[ev.Event]],
) -> Result:
    """All that can be wrong with the settings is found before anything is stored."""
    environ = dict(os.environ)
    choice = await choose(settings.model, settings.base_url, environ)
    settings = msgspec.structs.replace(settings, model=choice.model, base_url=choice.base_url)
    if choice.note:
        observer.notice(choice.note)
    if settings.sandbox:
        backends.choose(settings.sandbox, place.root)
    fields = ("effort", "key_command", "context_window", "images", "stall_seconds", "retries")
    model = Model(choice, environ=environ, **{name: getattr(settings, name) for name in fields})
    if settings.max_cost and not model.priced():
        raise UsageError(f"No price is known for {choice.model}, so --max-cost could not hold. Use --max-tokens.")
    try:
        async with Run(journal, session, place, settings, environ, observer) as run:
            if settings.publish:
                await run.workspace.shell()
            run.append(*first_events(run, settings))
            try:
                ended = await drive(run, model)
            except asyncio.CancelledError:
                observer.ended(_result(run, session.ended or ev.RunEnded(Outcome.CANCELLED)))
                raise
            observer.ended(result := _result(run, ended))
            return result
    finally:
        await model.aclose()


def _result(run: Run, ended: ev.RunEnded) -> Result:
    abouts = run.session.gates if ended.outcome is Outcome.WAITING else ()
    gates = [gate for about in abouts if (gate := authority.gate_about(run, about)) and not gate.answer]
    return result_of(run.session, ended, gates)


def _had_leftovers(session: Session) -> bool:
    """Whether the model may be counting on a job or a temporary file."""
    return any(
        " job " in attempt.observation.summary or "/tmp" in attempt.call.arguments or "TMPDIR" in attempt.call.arguments
        for attempt in session.recent
    )


def _checked(text: str, what: str) -> str:
    text = valid(text).removeprefix("\ufeff").replace("\r\n", "\n").strip()
    if not text:
        raise UsageError(f"The {what} is empty. Say what the agent should do.")
    if len(text) > LONGEST_TASK:
        raise UsageError(
            f"The {what} has more than {LONGEST_TASK:,} characters. Put the bulk in a file, and name that."
        )
    return text
