"""What the user does to a goal. Any surface and any process may, whether or not a runner is at work."""

import os
import re
import shutil
from collections.abc import Mapping

from msgspec import structs

from longstride.errors import UsageError
from longstride.goals import branch, files, rules, sharing
from longstride.goals.ledger import Ledger
from longstride.goals.state import Goal, State
from longstride.journal import goal_events as ge
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.policy import config
from longstride.policy.secrets import Secrets
from longstride.proof import bases
from longstride.settings import CEILINGS, nearest
from longstride.text import one_line, some, valid
from longstride.workspace import undo
from longstride.workspace.place import Place

LONGEST_MESSAGE = 100_000
_STATUS_REQUEST = re.compile(
    r"(?i)(any |a |the |current )?(status|progress|updates?|news|eta)( update| report)?( please| so far)?"
    r"|how('s| is| are) (it|things|the goal|the work|you|we)( going| doing| coming along)?"
    r"|(what's|what is) (the )?(status|progress|left|next|happening|going on)|what are you (doing|working on)( now)?"
    r"|where are (we|you)( at| now)?|how far( along)? (are (we|you)|is it)|(is it|are (we|you)) (done|finished)( yet)?"
    r"|(现在|目前|当前)?(进度|进展|状态|情况)?(如何|怎么样了?|到哪了)?(完成了吗|好了吗|做完了吗)?"
)


class Conflicted(UsageError):
    """Applying would destroy the user's own edits."""


def vet(place: Place, draft: files.Draft) -> None:
    if not place.git_dir:
        raise UsageError(
            f"{place.root} is not in a git repository, and a goal collects its work on a branch. Run "
            "`git init && git add -A && git commit -m Start` there first, or use `stride run`, which needs none."
        )
    if not (draft.todos or draft.terms.text.strip() or draft.terms.title.strip()):
        raise UsageError('The goal is empty. Say what it is, or give it a [[todo]]: `stride goal new "…"`.')
    _vet_graph(None, draft)


def create(
    journal: Journal, place: Place, draft: files.Draft, options: ge.Options | None = None, *, id: str | None = None
) -> Ledger:
    vet(place, draft)
    terms = files.with_terms(draft, {}, Secrets(os.environ, [place.root], []).mask(draft.terms.text)).terms
    settings = config.extensions(journal, place.root, os.environ)
    title = one_line(terms.title.strip() or terms.text.strip() or draft.todos[0].task, 72)
    # What the project declares for any run holds for a goal that says nothing else.
    terms = structs.replace(terms, title=title, checks=terms.checks or settings.checks)
    budget = structs.replace(
        draft.budget, **{it: getattr(draft.budget, it) or getattr(settings, it) for it in CEILINGS}
    )
    stream = Stream(id or new_id(), Kind.GOAL, str(place.root))
    name = branch.name_for(place.root, title, stream.id)
    created = ge.GoalCreated(stream.root, str(place.cwd), name, terms, budget, draft.todos)
    journal.append(stream, [created, *([ge.Configured(options)] if options else [])], after=0)
    return Ledger(journal, stream)


def resume(ledger: Ledger) -> None:
    ledger.record(lambda goal: rules.resume(goal, ledger.world()))


def pause(ledger: Ledger, *, cancel: bool) -> None:
    ledger.record(lambda goal: [] if goal.paused == ge.Paused(cancel) else [ge.Paused(cancel)])


def asks_for_status(text: str) -> bool:
    return len(text) < 100 and bool(
        _STATUS_REQUEST.fullmatch(" ".join(text.replace("’", "'").split()).strip("?？!.。 "))
    )


def steer(ledger: Ledger, text: str) -> bool:
    """Whether it was taken as steering. A mere question about progress disturbs no agent and costs nothing."""
    text = _message(ledger, text)
    if not text:
        raise UsageError("The message is empty. Say what should change.")
    if steers := not asks_for_status(text):
        ledger.add(ge.Steered(text))
    return steers


def redo(ledger: Ledger, name: str, message: str = "") -> tuple[str, ...]:
    """Gives the todos that will run again."""
    ids = {id.casefold(): id for id, it in ledger.goal.todos.items() if it.live}
    if not (id := ids.get(name.strip().casefold())):
        raise UsageError(
            f"The goal has no todo {name!r}{nearest(name, ids.values())}. `stride goal status` lists them."
        )
    landed = ledger.goal.todos[id].landed
    told = f"The user asked for this to be done again. {_message(ledger, message)}".strip()
    told += f"\nThe files hold the earlier result, which changed {some(list(landed.changed))}." if landed else ""
    [redone] = ledger.record(lambda goal: rules.redo(goal, id, told))
    assert isinstance(redone, ge.Redone)
    return redone.todos


def edit(ledger: Ledger, draft: files.Draft, *, seen: Mapping[str, ge.Todo] | None = None) -> None:
    """Makes the goal as the draft says. A todo that has been planned since the user `seen` it is left alone."""

    def rule(goal: Goal) -> rules.Events:
        before = files.todos_of(goal) if seen is None else seen
        changed = [todo for todo in draft.todos if todo != before.get(todo.id)]
        done = {id for id, it in goal.todos.items() if it.settled is State.DONE}
        retired = [
            it.id for it in changed if it.id in done and it == structs.replace(goal.todos[it.id].todo, check=None)
        ]
        kept = {todo.id for todo in draft.todos}
        dropped = tuple(id for id in before if id not in kept and id not in done)
        todos = tuple(todo for todo in changed if todo.id not in retired)
        _vet_graph(goal, files.Draft(todos=todos, drop=dropped))
        terms = structs.replace(draft.terms, title=draft.terms.title or goal.terms.title)
        planned = ge.Planned(todos, dropped, None if terms == goal.terms else terms)
        return [
            *(ge.Retired(id) for id in retired),
            *[ge.Budgeted(draft.budget)] * (draft.budget != goal.budget),
            *[planned] * (planned != ge.Planned()),
        ]

    ledger.record(rule)


def patch(ledger: Ledger, *, binary: bool = True) -> bytes:
    if not ledger.goal.began:
        return b""
    snapshots, goal = sharing.snapshots_of(ledger), ledger.goal
    assert goal.began and goal.head
    return snapshots.patch(goal.began.start.tree, goal.head.tree, binary=binary)


def apply(ledger: Ledger) -> list[str]:
    """Merges what has landed into the working tree, and gives the files that changed. All or nothing."""
    goal, place, home, scratch = ledger.goal, ledger.place, ledger.journal.home, new_id()
    if not (goal.began and goal.head):
        return []
    sharing.snapshots_of(ledger)
    try:
        snapshots, head = bases.snapshots_of(place, home, scratch), goal.head.tree
        base = goal.applied or goal.began.start.tree
        theirs = [path for path in snapshots.changes(base, head) if os.path.lexists(place.root / path)]
        now = snapshots.take(theirs)
        merged, conflicts = undo.carried_over(snapshots, base, head, now)
        changes = snapshots.changes(now, merged)
        if conflicts := conflicts or undo.in_the_way(place.root, changes):
            raise Conflicted(
                f"Your own edits to {some(list(map(valid, conflicts)))} conflict with the goal's, so nothing was "
                f"changed. Put those files back and apply again, or commit and run `git merge {goal.branch}`."
            )
        undo.write(snapshots, changes)
    finally:
        shutil.rmtree(home.session(scratch), ignore_errors=True)
    ledger.record(lambda goal: [] if goal.applied == head else [ge.Applied(head)])
    return list(map(valid, changes))


def _vet_graph(goal: Goal | None, draft: files.Draft) -> None:
    try:
        rules.graph_with(goal, draft.todos, draft.drop)
    except ValueError as error:
        raise UsageError(f"The goal cannot be used: {error}.") from error


def _message(ledger: Ledger, text: str) -> str:
    if len(text) > LONGEST_MESSAGE:
        raise UsageError(
            f"The message has more than {LONGEST_MESSAGE:,} characters. Put the bulk in a file, and name that."
        )
    return Secrets(os.environ, [ledger.place.root], []).mask(valid(text)).strip()
