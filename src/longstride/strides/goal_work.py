"""A goal's stream, laid over the slices of its sessions."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from longstride.goals.state import PLAN, Goal, State
from longstride.journal import goal_events as ge
from longstride.journal.events import SessionStarted, Substituted
from longstride.journal.goal_events import Cause, Why
from longstride.journal.records import Outcome, Proof, TestStatus, Variant
from longstride.journal.records import Verdict as Ruling
from longstride.journal.store import Journal, Kind, Stream
from longstride.strides.fold import AUTHORITY
from longstride.strides.slices import Activity, Mark, Role, Settlement, Setup, Slice, Touch
from longstride.strides.work import Landing, Outdating, Todo, Verdict, Work, answer_to, gather

_OF_THE_USER = {ge.Paused: "pause", ge.Resumed: "resume"}


@dataclass(slots=True)
class _Claim:
    mark: Mark
    todo: str
    session: str
    scopes: tuple[tuple[str, ...], ...]
    end: Mark | None = None
    by: ge.GoalEvent | None = None


def of_goal(journal: Journal, stream: Stream, sessions: Collection[str]) -> Work:
    """`sessions` are all that name this goal. Those that no claim names are its reviewers."""
    course = _Course(journal, stream)
    work, claims = course.work, defaultdict[str, list[_Claim]](list)
    for claim in course.claims:
        claims[claim.session].append(claim)
    holders = defaultdict[str, list[Slice]](list)
    for id, theirs in claims.items():
        todo, first = theirs[0].todo, len(work.slices)
        role = Role.PLANNER if todo == PLAN else Role.WORKER
        fold = gather(journal, work, Stream(id, Kind.SESSION, stream.root), role, None if todo == PLAN else todo)
        times = [it.mark.at for it in theirs]
        written = set[str]()
        for it in fold.slices:
            _settle(it, claim := theirs[max(bisect_right(times, it.opened.at) - 1, 0)])
            work.out_of_scope[it] = _outside(it.paths - written, claim.scopes)
            written |= it.paths
        holders[todo] += fold.slices
        for it in work.slices[first:]:
            it.kept, it.voided = id in course.delivered and not it.abandoned, id in course.voided
            it.abandoned |= not (it.kept or it.voided or id in course.at_work or todo == PLAN)
    for id in sorted(set(sessions) - claims.keys()):
        [(_, started)] = journal.read(id, SessionStarted)
        assert isinstance(started, SessionStarted)
        for it in gather(journal, work, Stream(id, Kind.SESSION, stream.root), Role.REVIEWER, started.todo).slices:
            _lend_time(it, holders[started.todo or ""])
    work.arrange()
    _note_turns(work)
    return work


def _settle(it: Slice, claim: _Claim) -> None:
    """The goal knows better than the session why a slice ended."""
    if it.opened.at > claim.mark.at and not (it.spans and it.spans[0][0] < it.opened.at):
        it.spans.insert(0, (claim.mark.at, it.opened.at, Activity.RUNTIME))
    if not claim.end:
        return
    match claim.by:
        case ge.Landed(proof=proof, also=also):
            proven = proof.verdict is Ruling.PROVEN
            it.settlement, it.todos_done = Settlement.MET if proven else Settlement.UNCHECKED, 1 + len(also)
            it.fresh = proven or None
        case ge.Released(checkpoint=checkpoint) if checkpoint:
            it.settlement = Settlement.LIMIT
        case ge.Released(why=Why.WAITING, gates=gates):
            it.settlement = Settlement.GATED if gates else Settlement.ASLEEP
        case ge.Released(why=Why.RETRY | Why.FAILED) if it.settlement is not Settlement.FAILED:
            it.settlement = Settlement.GIVEN_UP
        case ge.Released() | ge.Claimed():
            it.settlement = it.settlement or Settlement.INTERRUPTED
        case _ if it.role is Role.WORKER:
            it.settlement = Settlement.SUPERSEDED
    if isinstance(claim.by, ge.Released) and claim.end.at > it.closed.at:
        it.spans.append((it.closed.at, claim.end.at, Activity.CHECKS if claim.by.checkpoint else Activity.RUNTIME))
    it.closed = Mark(max(claim.end.at, it.closed.at), claim.end.stream, claim.end.seq)


def _outside(paths: set[str], scopes: tuple[tuple[str, ...], ...]) -> int:
    if not (paths and scopes):
        return 0
    from longstride.goals.files import matcher

    return len({path for scope in scopes for path in matcher(scope).match_files(paths, negate=True)})


def _lend_time(review: Slice, slices: list[Slice]) -> None:
    """While a reviewer reads, the agent's session only waits."""
    for it in (it for it in slices if it.opened.at <= review.opened.at <= it.closed.at):
        for number, (start, end, activity) in enumerate(it.spans):
            if start <= review.opened.at < end:
                until = min(review.closed.at, end)
                parts = [(start, review.opened.at, activity), (review.opened.at, until, Activity.DELEGATED)]
                it.spans[number : number + 1] = [*parts, (until, end, activity)]
                break


def _note_turns(work: Work) -> None:
    """Where a todo's agent, with work already done, met something that changed its course."""
    gates = {it.asked: it for it in work.touches if it.asked}
    first_change: dict[str, Mark] = {}
    for it in (it for it in work.slices if it.todo in work.todos and it.delivers):
        todo = work.todos[it.todo or ""]
        if not (since := first_change.get(it.agent) or next(iter(it.changes), None)):
            continue
        first_change[it.agent] = since
        for touch in (gates[mark] for _, mark in it.gates if mark in gates and mark > since):
            how = {"question": "direction_changed", "terms": "check_changed"}.get(touch.kind, "permission_changed")
            todo.turns.append((how, touch.asked or touch.mark))
        if it.settlement is Settlement.GIVEN_UP and it.outcome is not Outcome.FAILED:  # it asked for another plan
            todo.turns.append(("direction_changed", it.closed))


def shows_something_new(proof: Proof) -> bool:
    """A check went from red to green, or more of its tests pass than did."""
    if proof.verdict is not Ruling.PROVEN:
        return False
    passing = {
        variant: sum(it.counts.get(TestStatus.PASSED, 0) for it in proof.runs if it.variant is variant)
        for variant in Variant
    }
    return not proof.passed_at_start or passing[Variant.CURRENT] > passing[Variant.BASELINE]


class _Course:
    """It follows the goal's own fold, which alone knows when a claim has lapsed."""

    def __init__(self, journal: Journal, stream: Stream) -> None:
        self.work, self.claims = Work(stream), list[_Claim]()
        self.delivered, self.voided = set[str](), set[str]()
        self._journal, self._goal = journal, Goal(stream)
        self._last_landing: Mark | None = None
        self._substituted = 0.0
        goal, held = self._goal, dict[str, _Claim]()
        for seq, at, event in journal.read_goal(stream.id, sparing=ge.Tallied):
            mark = Mark(at, stream.id, seq)
            self._see(mark, event)
            goal.apply(seq, at, event)
            for claim in list(held.values()):
                if not (lease := goal.item(claim.todo).lease) or lease.token != claim.mark.seq:
                    claim.end, claim.by = mark, event
                    del held[claim.todo]
            if isinstance(event, ge.Claimed):
                scopes = tuple(filter(None, [goal.terms.scope, goal.item(event.todo).todo.scope]))
                held[event.todo] = _Claim(mark, event.todo, event.session, scopes)
                self.claims.append(held[event.todo])
            elif isinstance(event, ge.Joined) and event.leader in held:
                held[event.leader].scopes = tuple(filter(None, [goal.terms.scope]))
        self.at_work = {it.attempt.session for it in goal.items if it.attempt}
        self.work.outcome = goal.ended.outcome if goal.ended else None
        self.work.files = len({path for it in goal.landings for path in it.changed})

    def _see(self, mark: Mark, event: ge.GoalEvent) -> None:
        """With the goal as it was before the event."""
        goal, work = self._goal, self.work
        match event:
            case ge.GoalCreated(todos=todos):
                self._add(mark, todos)
            case ge.Heard(todo=todo) if todo:
                self._add(mark, (todo,))
                work.escapes.append(mark)
            case ge.Planned():
                self._planned(mark, event)
            case ge.Began():
                self._last_landing = None
            case ge.Landed():
                ids, proof = (event.todo, *event.also), event.proof
                landing = Landing(mark, ids, event.changed, proof.verdict is Ruling.PROVEN, shows_something_new(proof))
                work.landings.append(landing)
                self.delivered.add(event.session)
                self._last_landing = mark
                for id in ids:
                    work.todos[id].landing = landing
            case ge.Released(todo, checkpoint=now) if now and todo != PLAN and (attempt := goal.todos[todo].attempt):
                if now.failing and now.failing < (attempt.checkpoint.failing or 0):
                    work.todos[todo].turns.append(("partial_evidence", mark))
            case ge.Judged(proof, gate):
                self._judged(mark, proof, gate)
            case ge.Consulted(gate):
                work.touches += filter(None, [answer_to(self._journal, gate, mark)])
            case ge.Steered():
                self._touch(mark, "steering")
                work.outdatings.append(Outdating(mark, "told"))
            case ge.Redone(todos):
                self._touch(mark, "redo")
                work.escapes += [mark] * (goal.todos[todos[0]].settled is State.DONE)
                for id in todos:
                    self._reopen(id, voids=True)
            case ge.Retired(approved_by=None):
                self._touch(mark, "terms")
            case ge.Budgeted() if not goal.planner.lease:
                self._touch(mark, "budget")
            case ge.Configured(options):
                old, new = goal.options.settings, options.settings
                changed = any(old.get(it) != new.get(it) for it in AUTHORITY)
                self._touch(mark, "settings", changed=changed)
                work.outdatings += [Outdating(mark, "run")] * changed
            case ge.Resumed(afresh=True):
                self._touch(mark, "resume", changed=False)
                for id in (id for id, it in goal.todos.items() if it.settled is State.FAILED):
                    self._reopen(id, voids=False)
            case ge.Briefed():
                work.touches.append(Touch(mark, "report", False, asked=mark))
            case Substituted():
                self._substituted = mark.at
            case ge.Paused() | ge.Resumed() if mark.at != self._substituted:  # else it is --pin-model that paused
                self._touch(mark, _OF_THE_USER[type(event)], changed=False)

    def _touch(self, mark: Mark, kind: str, *, changed: bool = True) -> None:
        """What one command stored is one intervention."""
        touches = self.work.touches
        if touches and (touches[-1].mark.at, touches[-1].mark.stream) == (mark.at, mark.stream):
            changed |= touches.pop().changed
        touches.append(Touch(mark, kind, changed))

    def _add(self, mark: Mark, todos: tuple[ge.Todo, ...]) -> None:
        for todo in todos:
            self.work.todos.setdefault(todo.id, Todo(todo.id, mark)).after = todo.after

    def _reopen(self, id: str, *, voids: bool) -> None:
        item, todo = self._goal.todos[id], self.work.todos[id]
        todo.reopened += bool(item.sessions)
        todo.landing, todo.superseded = None, False
        if voids:
            self._void(id)

    def _void(self, id: str) -> None:
        item = self._goal.todos[id]
        done = item.landed if item.settled is State.DONE else None
        self.voided.update(it.session for it in (item.attempt, done) if it)

    def _planned(self, mark: Mark, event: ge.Planned) -> None:
        goal, work = self._goal, self.work
        steered = event.cause in (None, Cause.STEERED)
        new = sum(it.id not in goal.todos for it in event.todos)
        replaced = [it.id for it in event.todos if it.id in goal.todos]
        for id in replaced:
            self._reopen(id, voids=steered)
        for id in event.dropped:
            work.todos[id].superseded = True
            if steered:
                self._void(id)
        for id in (*replaced, *event.dropped):  # more todos stand where it stood
            work.todos[id].split |= new > len(event.dropped) and (id in event.dropped or bool(event.cause))
        self._add(mark, event.todos)
        old, terms = goal.terms, event.terms or goal.terms
        changed = (old.text, old.checks, old.scope) != (terms.text, terms.checks, terms.scope)
        work.outdatings += [Outdating(mark, "session")] * changed
        if not event.cause:
            self._touch(mark, "terms", changed=changed or bool(event.todos or event.dropped))
        elif changed and not event.approved_by:
            work.touches.append(Touch(mark, "plan", True, by_person=False))

    def _judged(self, mark: Mark, proof: Proof, gate: str | None) -> None:
        work = self.work
        if proof.runs and not (work.slices and work.slices[-1].opened.at == proof.began):  # else a denial repeats it
            began = min(proof.began or mark.at, mark.at)
            it = Slice(
                "", Role.ACCEPTANCE, Mark(began, mark.stream, mark.seq), mark, began, Setup(), False, mark.stream
            )
            it.settlement = Settlement.MET if proof.verdict is Ruling.PROVEN else Settlement.FAILED
            it.spans.append((began, mark.at, Activity.CHECKS))
            work.slices.append(it)
        if gate:
            work.touches += filter(None, [answer_to(self._journal, gate, mark)])
        elif self._last_landing and proof.verdict is not Ruling.CANNOT_RUN:
            passed = None if proof.verdict is Ruling.UNPROVEN else proof.verdict is Ruling.PROVEN
            work.verdicts.append(Verdict(mark, self._last_landing, passed))
            work.escapes += [mark] * (passed is False)
            self._last_landing = None
