"""Sessions and proofs of this project, as a model may read them through `session:` and `proof:`.

`stride show` is for the user, and has hidden checks and gates in it. This is made of what a model was itself told.
"""

import time
from collections.abc import Collection, Iterator

from longstride.journal import events as ev
from longstride.journal.records import Call, CheckRun, Proof, Variant
from longstride.journal.store import Kind, Stream
from longstride.text import clip, count, one_line, some
from longstride.tools.references import Reference, Scope
from longstride.tools.registry import ToolError, render

_TALKS = (Kind.SESSION, Kind.AGENT, Kind.WORKFLOW)
_PROVED = (*_TALKS, Kind.VERIFICATION)
_SHORT, _LONG = 300, 3000
_MOST_SEARCHED = 500
_ON = {Variant.CURRENT: "", Variant.ORIGINAL: " with the original tests", Variant.BASELINE: " on the starting files"}
_NOT_YOURS = "Any output:N below was that session's own, and is not yours to read."


def streams(scope: Scope, kinds: Collection[Kind], prefix: str = "") -> Iterator[Stream]:
    """The one way to the journal: only this project's streams, and nothing of what an optimizer holds out."""
    if scope.caller and (script := scope.caller.root.session.script) and script.kind == "optimize":
        raise ToolError("An optimizer's round reads no other sessions, which may have seen what is held out.")
    for stream in scope.journal.streams(root=scope.project, prefix=prefix.lower()):
        if stream.kind in kinds:
            last = scope.journal.last(stream.id, ev.Scripted) if stream.kind in (Kind.WORKFLOW, Kind.AGENT) else None
            if not (last and isinstance(last.event, ev.Scripted) and last.event.script.kind == "optimize"):
                yield stream


def named(scope: Scope, kinds: Collection[Kind], prefix: str) -> Stream | None:
    if not (prefix.isascii() and prefix.isalnum()):
        return None
    found = list(streams(scope, (*_PROVED, Kind.GOAL), prefix))
    if len(found) > 1:
        raise ToolError(f"Several ids start with {prefix}: {some([it.id for it in found])}.")
    return found[0] if found and found[0].kind in kinds else None


def sessions(scope: Scope) -> Iterator[tuple[str, str]]:
    for stream in streams(scope, (Kind.SESSION, Kind.WORKFLOW)):
        last = scope.journal.last(stream.id, ev.RunStarted, ev.RunEnded)
        outcome = last.event.outcome if last and isinstance(last.event, ev.RunEnded) else "open"
        yield stream.id, _about(scope, stream, "this one" if stream.id == scope.owner else outcome)


def proofs(scope: Scope) -> Iterator[tuple[str, str]]:
    kinds = (Kind.SESSION, Kind.WORKFLOW, Kind.VERIFICATION)
    for stream, _ in zip(streams(scope, kinds), range(_MOST_SEARCHED), strict=False):
        if proof := _last_proof(scope, stream):
            yield stream.id, _about(scope, stream, proof.verdict)


def session(scope: Scope, reference: Reference) -> str | None:
    """Each step in short, or one in full."""
    if not (stream := named(scope, _TALKS, reference.id)):
        return None
    if hidden_checks(scope) & _in_view(scope, stream):
        return "\n".join([*_standing(scope, stream, told=False), "Its steps are withheld: it saw a hidden check."])
    name, steps = f"session:{stream.id}", list(_steps(scope, stream, reference.part))
    if reference.part:
        if not any(steps):
            raise ToolError(f"{name} has {count(len(steps) - 1, 'step')}. One is named like {name}:1.")
        lines = [line for step in steps for line in step]
    else:
        guide = f"{count(len(steps) - 1, 'step')}, in short. {name}:N has step N in full, and {name}:0 the task."
        lines = [*_standing(scope, stream, told=True), guide, *(line for step in steps for line in step)]
    own = scope.caller and scope.caller.session.id == stream.id
    return "\n".join([_NOT_YOURS] * (not own and any("output:" in it for it in lines)) + lines)


def proof(scope: Scope, reference: Reference) -> str | None:
    if not (stream := named(scope, _PROVED, reference.id)):
        return None
    if not (found := _last_proof(scope, stream)):
        raise ToolError(f"Nothing has been checked in {stream.kind} {stream.id}, so it has no proof.")
    last = scope.journal.last(stream.id, ev.RunEnded, ev.Undone, ev.Proved)
    now = last and getattr(last.event, "after" if isinstance(last.event, ev.Undone) else "tree", None)
    of = f"{stream.kind} {stream.id}" + ", whose files changed afterwards" * (now not in (None, found.tree))
    return proof_text(scope, found, f"proof:{stream.id}", of, reference.part)


def proof_text(scope: Scope, proof: Proof, name: str, of: str, part: str) -> str:
    """Of a hidden check, only whether it passed. A proof's lists mix its tests with the others', so they go too."""
    hidden = hidden_checks(scope) | {run.command for run in proof.runs if run.hidden}
    runs = [run for run in proof.runs if run.command not in hidden]
    if part:
        if not (run := dict(zip(map(str, range(1, len(runs) + 1)), runs, strict=True)).get(part)):
            raise ToolError(f"{name} has {count(len(runs), 'run')} to show. One is named like {name}:1.")
        return f"{_ran(run)}\n{_output(scope, run)}"
    lines = [f"The proof of {of}: {proof.verdict}. It holds for the tree {proof.tree[:12]} alone."]
    for number, run in enumerate(runs, 1):
        lines.append(f"[run {number}] {_ran(run)}")
        if run.variant is not Variant.BASELINE and not run.passed:
            lines += filter(None, [clip(_output(scope, run), _LONG)])
    withheld = [run for run in proof.runs if run.command in hidden]
    lines += [f"A hidden check {'passes' if it.passed else 'fails'}." for it in withheld if not _ON[it.variant]]
    approval = " (a person approved)" * bool(proof.approved_by)
    facts = {"Changed tests or runner settings" + approval: proof.altered, "Ignored files changed": proof.ignored}
    if not withheld:
        facts |= {"Red to green": proof.fixed, "Failing before, too": proof.old_failures}
        lines += [f"Problem: {one_line(scope.mask(it).partition(chr(10))[0], 500)}" for it in proof.problems]
        lines += [f"Not covered: {it}" for it in proof.uncovered]
    lines += [f"{title}: {some(list(names), 30)}" for title, names in facts.items() if names]
    lines += ["The checks already passed at the start."] * proof.passed_at_start
    return "\n".join(lines + [f"{name}:N has the output of run N."] * bool(runs))


def _about(scope: Scope, stream: Stream, state: str) -> str:
    match scope.journal.read(stream.id, ev.SessionStarted):
        case [(at, ev.SessionStarted(task=task, goal=goal, todo=todo)), *_]:
            what = f"todo:{goal}/{todo}" if goal and todo and todo[0] != "(" else task[:_LONG]
            return f"{time.strftime('%b %d %H:%M', time.localtime(at))}, {state}: {what}"
    return state


def _last_proof(scope: Scope, stream: Stream) -> Proof | None:
    """That of the last claim, or else of the last `check`."""
    found = [it for _, it in scope.journal.read(stream.id, ev.Proved) if isinstance(it, ev.Proved)]
    return next((it.proof for it in reversed(found) if it.claim), found[-1].proof if found else None)


def hidden_checks(scope: Scope) -> set[str]:
    """From this reader, even where an earlier session had the same check in view."""
    top = scope.caller and scope.caller.root
    return {it.command for it in (*top.session.settings.hidden_checks, *top.extensions.hidden_checks)} if top else set()


def _in_view(scope: Scope, stream: Stream) -> set[str]:
    in_view = set()
    for _, event in scope.journal.read(stream.id, ev.RunStarted, ev.SettingsChanged, ev.CheckRan):
        match event:
            case ev.RunStarted(settings) | ev.SettingsChanged(settings):
                in_view |= {it.command for it in settings.checks}
            case ev.CheckRan(run) if not run.hidden:
                in_view.add(run.command)
    return in_view


def _standing(scope: Scope, stream: Stream, *, told: bool) -> Iterator[str]:
    """A run's `reason` and hand-off are left out. They are for the user, and may quote a hidden check."""
    match scope.journal.last(stream.id, ev.RunStarted, ev.RunEnded):
        case (_, ev.RunEnded() as ended):
            yield f"Session {stream.id}: {ended.outcome}. It changed {some(list(ended.changed), 30) or 'nothing'}."
            yield from [f"Its answer: {clip(scope.mask(ended.answer), _LONG)}"] if told and ended.answer else []
        case _:
            yield f"Session {stream.id} has not ended."
    yield from [f"proof:{stream.id} has its checks."] if scope.journal.last(stream.id, ev.Proved) else []


def _steps(scope: Scope, stream: Stream, only: str) -> Iterator[list[str]]:
    """From step 0, the task. Given `only`, that one is whole and the others are empty."""
    number, lines, calls = 0, list[str](), dict[str, Call]()

    def add(lead: str, text: str, most: int) -> None:
        if only in ("", str(number)):
            text = scope.mask(text).strip()
            text = text if only else clip(text, most) if most == _LONG else one_line(text, most)
            lines.append((lead + text).rstrip())

    for _, event in scope.journal.scan(stream.id):
        match event:
            case ev.SessionStarted(task=task):
                add("[task] ", task, _LONG)
            case ev.UserSaid(text, sender=sender):
                add("[its parent said] " if sender else "[its user said] ", text, _LONG)
            case ev.RuntimeSaid(text):
                add("[it was told] ", text, _SHORT)
            case ev.Replied(reply):
                yield lines
                number, lines, calls = number + 1, [], {call.id: call for call in reply.calls}
                add(f"[step {number}] ", reply.text, _SHORT)
            case ev.Claimed(text):
                yield lines
                number, lines = number + 1, []
                add(f"[step {number}] ", text, _LONG)
            case ev.EffectEnded(id, observation) if call := calls.pop(id, None):
                add("  ", f"{call.name} {call.arguments}", _SHORT // 2)
                add("    ", render(observation), _SHORT // 2)
            case ev.Delegated(agent, task=task):
                add(f"  [an agent, session:{agent}] ", task, _SHORT // 2)
    for call in calls.values():
        add("  [no result yet] ", f"{call.name} {call.arguments}", _SHORT // 2)
    yield lines


def _ran(run: CheckRun) -> str:
    counts = [f"{number:,} {status}" for status, number in sorted(run.counts.items())]
    ending = "timed out" if run.exit_code is None else f"exit {run.exit_code}"
    verdict = "passes only on a retry" if run.flaky else "passes" if run.passed else "fails"
    return f"`{run.command}` {verdict}{_ON[run.variant]} ({', '.join([*counts, ending, *run.faults])})"


def _output(scope: Scope, run: CheckRun) -> str:
    return scope.mask(scope.journal.blobs.get(run.output).decode(errors="replace")).strip()
