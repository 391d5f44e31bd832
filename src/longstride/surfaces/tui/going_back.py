"""The commands that look back, go back, or move to another session."""

import os
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from longstride.agent import rewind
from longstride.agent.catalogue import find, listing
from longstride.errors import UsageError
from longstride.journal.store import Journal
from longstride.surfaces.transcript import masked, transcript
from longstride.surfaces.tui import paint
from longstride.surfaces.tui.blocks import Drawn
from longstride.surfaces.tui.menu import Option, Question
from longstride.text import count, one_line, some

if TYPE_CHECKING:
    from longstride.surfaces.tui.desk import Desk


async def new(desk: "Desk", arguments: str) -> None:
    await desk.open(None, desk.options, new=True)
    await desk.sitting.prepare()
    desk.welcome.changed()


def sessions(journal: Journal, root: Path, here: str) -> list[Option]:
    options = []
    for it in (it for it in listing(journal, root) if not it.goal):
        state = "open here" if it.session == here else it.outcome or "not ended"
        about = f"{datetime.fromtimestamp(it.started):%b %d %H:%M}  {state:<10}  {it.session}"
        options.append(Option(it.session, one_line(it.task, 200), about))
    return options


async def resume(desk: "Desk", name: str) -> None:
    here = desk.sitting.session.id
    if not name:
        if not (options := await desk.in_thread(lambda journal, _: sessions(journal, desk.sitting.place.root, here))):
            raise UsageError("This workspace has no session yet. Your first message starts one.")
        index = int(options[0].value == here)
        name = await desk.app.ask(Question("Which session?", options, narrows=True, index=index)) or here
    if name != here and (found := find(desk.journal, name, desk.cwd).id) != here:
        await desk.open(found, {}, new=False)


async def diff(desk: "Desk", arguments: str) -> None:
    _begun(desk)
    patch = await desk.in_thread(lambda journal, stream: masked(stream, rewind.patch(journal, stream, binary=False)))
    if not patch:
        return desk.note("This session has changed no file.")
    files = sum(line.startswith("diff --git ") for line in patch.split("\n"))
    desk.note(f"This session has changed {count(files, 'file')}:")
    desk.add(block := Drawn(lambda width: paint.diff(width, patch)))
    return desk.app.feed.reveal(block)


async def undo(desk: "Desk", which: str) -> None:
    _begun(desk)
    if not which:
        turns = {turn.step: turn for turn in desk.story.turns if turn.changed and turn.step}
        options = [
            Option(str(step), f"Back to before: {one_line(it.text, 200)}") for step, it in reversed(turns.items())
        ]
        options.append(Option("all", "All of this session's changes"))
        if not (
            which := await desk.app.ask(Question("Take back which changes to the files?", options, narrows=True)) or ""
        ):
            return
    if not (_is_step(which) or which.lower() in ("all", "redo")):
        raise UsageError(
            f"/undo takes a step's number, `all` or `redo`, not {one_line(which, 40)!r}. "
            "On its own, it offers the turns."
        )
    await _take_back(desk, int(which) if which.isdecimal() else 0, redo=which.lower() == "redo")


async def fork(desk: "Desk", which: str) -> None:
    _begun(desk)
    turns, turn = desk.story.turns, None
    if not which:
        options = [Option(str(n), f"Before: {one_line(it.text, 200)}") for n, it in reversed(list(enumerate(turns)))]
        said = await desk.app.ask(Question("Branch off where?", [Option("", "From here"), *options], narrows=True))
        if said is None:
            return
        turn = turns[int(said)] if said else None
    elif not _is_step(which):
        raise UsageError(f"/fork takes a step's number, not {one_line(which, 40)!r}. On its own, it offers the turns.")
    step, restored = turn.step if turn else int(which) if which else None, ""
    if step is not None and any(at > step for at, _, _ in desk.sitting.session.spans):
        options = [Option("keep", "Leave them as they are"), Option("back", "Take them back too")]
        if not (said := await desk.app.ask(Question("Files have changed since then.", options, narrows=True))):
            return
        restored = await _take_back(desk, step, redo=False) if said == "back" else ""
    if turn and turn.step == 0 and turn.text == desk.sitting.session.started.task:
        await new(desk, "")
    else:
        child, _ = await desk.in_thread(partial(rewind.fork, step=step))
        settings = desk.sitting.settings
        await desk.open(child, {}, new=False)
        desk.sitting.settings = settings
    if restored:
        desk.note(restored)
    if turn:
        desk.app.give_back(turn.text)


async def export(desk: "Desk", name: str) -> None:
    _begun(desk)
    text = await desk.in_thread(
        lambda journal, stream: masked(
            stream, transcript(journal, stream, journal.read(stream.id), markdown=True, full=False)
        )
    )
    path = desk.sitting.place.cwd / os.path.expanduser(name.strip("'\"") or f"session-{desk.sitting.session.id}.md")
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(f"{text}\n")
    except FileExistsError:
        raise UsageError(f"{path} exists already. Name another file: /export FILE.") from None
    desk.note(f"The transcript is in {desk.sitting.place.name(path)}.")


async def _take_back(desk: "Desk", step: int, *, redo: bool) -> str:
    done = await desk.let_go_for(partial(rewind.take_back, step=step, redo=redo))
    if done.conflicts:
        raise UsageError(
            f"Nothing was changed, since that would destroy later edits to {some(done.conflicts, 20)}. "
            "Move those edits aside and try again, or take what you need from /diff."
        )
    restored = f"Restored {count(len(done.restored), 'file')}: {some(done.restored)}."
    desk.note(
        restored + " /undo redo takes this back." * (not redo)
        if done.restored
        else "No file has a change to take back."
    )
    for line in [f"Brought back {some(done.refs)}."] * bool(done.refs) + [f"Note: {it}." for it in done.caveats]:
        desk.note(line, "yellow")
    return restored * bool(done.restored)


def _is_step(word: str) -> bool:
    return word.isdecimal() and len(word) < 10


def _begun(desk: "Desk") -> None:
    if not desk.sitting.session.length:
        raise UsageError("This session has not begun. /resume opens an earlier one.")
