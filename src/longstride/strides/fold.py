"""A session's events as slices. It builds no conversation, so it costs a few microseconds an event."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from msgspec import Struct

from longstride.journal import events as ev
from longstride.journal.records import Fate, Outcome, Proof, Reply, Status, Verdict
from longstride.settings import CEILINGS, Profile, Settings
from longstride.strides.slices import (
    DELIVERED,
    Activity,
    Delay,
    Mark,
    Role,
    Settlement,
    Setup,
    Slice,
    Touch,
)

CACHE_LIFE = 300
"""Seconds that providers keep a prefix by default."""
AUTHORITY = (
    *("checks", "hidden_checks", "no_check", "protect", "unprotect", "mode", "plan", "sandbox"),
    *("allow_hosts", "allow_local", "add_dirs", "publish", "lend", *CEILINGS),
)
"""The settings that say what must be proved, and what may be touched or spent."""
_authority_of = attrgetter(*AUTHORITY)
_cache_key_of = attrgetter("model", "base_url", "effort", "mode", "plan")
# These and the reasons of `RuntimeSaid` are spelt as they are stored: to import the agent would double start-up.
OUTSIDER = "other_agent"
_READS = ("read", "search")
_DELEGATING = ("agent", "agents", "workflow")
_COMMANDS = ("shell", "job", "check")
_SETTLEMENTS = {
    Outcome.VERIFIED: Settlement.MET,
    Outcome.UNVERIFIED: Settlement.UNCHECKED,
    Outcome.FAILED: Settlement.GIVEN_UP,
    Outcome.WAITING: Settlement.ASLEEP,
    Outcome.OUT_OF_BUDGET: Settlement.BUDGET,
    Outcome.ERROR: Settlement.ERROR,
    Outcome.CANCELLED: Settlement.INTERRUPTED,
}
# The time before an event went on whatever that event reports.
_ACTIVITIES: dict[type, Activity] = {
    ev.Replied: Activity.MODEL,
    ev.Overflowed: Activity.MODEL,
    ev.Compacted: Activity.SUMMARIES,
    **dict.fromkeys((ev.Called, ev.EffectStarted, ev.EffectEnded, ev.HostDecided), Activity.TOOLS),
    **dict.fromkeys((ev.CheckRan, ev.Proved, ev.Tried), Activity.CHECKS),
}


class _Pending(Struct, gc=False):
    name: str
    inner: bool = False
    started: ev.EffectStarted | None = None
    changes: int = 0
    """The session's, when it started."""


class _Since(Struct, gc=False):
    mark: Mark
    steps: int
    tokens: int | None


class Fold:
    def __init__(self, id: str, entries: Iterable[tuple[float, ev.Event]], role: Role) -> None:
        self.id, self._role = id, role
        self.slices: list[Slice] = []
        self.touches: list[Touch] = []
        self.agents: dict[str, None] = {}
        self.unused: set[str] = set()
        """The agents whose work never left their own checkouts."""
        self._out: dict[str, int] = {}
        """The last task of each agent that has yet to report."""
        self._forked_at = -1
        self.undone: list[Mark] = []
        self.changed: tuple[str, ...] | None = None
        self._root, self._settings, self._setup = "", Settings(), Setup()
        self._open: Slice | None = None
        self._seq, self._at, self._briefed = 0, 0.0, 0.0
        self._steps = self._changes = 0
        self._tokens: int | None = None
        self._last_change: dict[Slice, int] = {}
        self._pending: dict[str, _Pending] = {}
        self._seen: set[str] = set()
        self._claimed = self._asked = self._failed = self._unproved = False
        self._tree: str | None = None
        self._delta: str | None = None
        self._proof: Proof | None = None
        self._debt: list[Mark] = []
        self._contradiction: _Since | None = None
        self._evidence: _Since | None = None
        self._request: tuple[float, int] | None = None
        """When the last reply came, and the tokens that it had been sent."""
        self._spoilt: str | None = None

        self._follow(entries)
        if self._open:
            self._close(self._open, None)
        if self.slices:
            self._leave_unanswered(self.slices[-1])

    def _follow(self, entries: Iterable[tuple[float, ev.Event]]) -> None:
        last: type | None = None
        since, helped = 0.0, False
        for at, event in entries:
            kind, open = type(event), self._open
            if self._out and self._is_relayed(event):
                self._seq, self._at, helped = self._seq + 1, at, True
                self._relayed(event)
                if open and open.role is Role.SCRIPT and not self._out:  # its wait ends with its last agent
                    open.spans.append((since, at, Activity.DELEGATED))
                    since, helped = at, False
                continue
            if open and kind is ev.RunStarted:
                self._close(open, Settlement.INTERRUPTED)
            elif open and at > since:
                activity = _ACTIVITIES.get(kind) or Activity.RUNTIME
                if last is ev.Gated and kind is not ev.RunEnded:
                    activity = Activity.PERSON
                elif helped and not self._was_busy(event):
                    activity = Activity.DELEGATED
                elif open.foreign and activity is not Activity.CHECKS:
                    activity = Activity.OTHER_AGENT if kind is ev.EffectEnded else Activity.RUNTIME
                goes_on = (spans := open.spans) and spans[-1][2] is activity
                spans.append((spans.pop()[0] if goes_on else since, at, activity))
            self._seq, self._at, since, last, helped = self._seq + 1, at, at, kind, False
            if handler := _HANDLERS.get(kind):
                handler(self, event)

    def _is_relayed(self, event: ev.Event) -> bool:
        """Whether it tells of an agent's doings, which may go on beside this session's own."""
        match event:
            case ev.Charged() | ev.Reported() | ev.Changed(agent=str()):
                return True
            case ev.Gated(about=about):
                return about.partition(" ")[0] in self._out
            case ev.Proved(claim=False):
                return not any(it.started and it.name == "check" for it in self._pending.values())
        return False

    def _relayed(self, event: ev.Event) -> None:
        match event:
            case ev.Reported(agent, number):
                if self._out.get(agent) == number:
                    del self._out[agent]
                self.unused |= {agent} if event.tree else set()
            case ev.Changed() | ev.Gated():
                _HANDLERS[type(event)](self, event)

    def _was_busy(self, event: ev.Event) -> bool:
        """With work of its own, until this event."""
        if isinstance(event, ev.EffectEnded):
            return event.call in self._pending and self._pending[event.call].name not in (*_DELEGATING, "use")
        return isinstance(event, ev.Replied | ev.Compacted | ev.CheckRan)

    @property
    def _mark(self) -> Mark:
        return Mark(self._at, self.id, self._seq)

    @property
    def _slice(self) -> Slice:
        """What happens between runs, such as a summary on request, counts with the run before."""
        return self.slices[-1] if self.slices else self._begin()

    def _begin(self) -> Slice:
        foreign = bool(self._settings.agent_command)
        self._open = Slice(self.id, self._role, self._mark, self._mark, self._briefed, self._setup, foreign)
        self.slices.append(self._open)
        self._proof = None
        return self._open

    def _close(self, it: Slice, settlement: Settlement | None) -> None:
        it.closed, it.settlement, self._open = self._mark, settlement, None
        self._count_delta(it)
        if self._proof and self._proof.runs:
            it.fresh = self._proof.tree == self._tree or not self._unproved
        if settlement and not it.foreign:
            it.completion = self._completion(settlement)
        if settlement in DELIVERED:
            if self._evidence:
                it.lags.append(self._delay(self._evidence, answered=True))
            self._evidence = None
            self._leave_unanswered(it)
            for earlier in reversed(self.slices):
                if earlier.kept:
                    break
                earlier.kept = True

    def _completion(self, settlement: Settlement) -> str:
        if self._pending:
            return "gated" if settlement is Settlement.GATED else "interrupted"
        if self._failed:
            return "decision_relevant_observation"
        return "claimed_done" if self._claimed or settlement in DELIVERED else "results_returned"

    def _count_delta(self, it: Slice) -> None:
        if self._changes and self._tree != self._delta and it.changes:
            it.counts.deltas += 1
        self._delta = self._tree

    def _now(self) -> _Since:
        return _Since(self._mark, self._steps, self._tokens)

    def _delay(self, since: _Since, *, answered: bool) -> Delay:
        tokens = None if self._tokens is None else self._tokens - (since.tokens or 0)
        until = self._mark if answered else max(self._slice.closed, since.mark)
        return Delay(since.mark, until, self._steps - since.steps, tokens, answered)

    def _leave_unanswered(self, it: Slice) -> None:
        if self._contradiction:
            it.corrections.append(self._delay(self._contradiction, answered=False))
        if self._evidence:
            it.lags.append(self._delay(self._evidence, answered=False))
        self._contradiction = self._evidence = None

    def _session_started(self, event: ev.SessionStarted) -> None:
        self._root, self._briefed = event.root + "/", self._at

    def _run_started(self, event: ev.RunStarted) -> None:
        if self._seq == self._forked_at + 2 and self.slices:  # the run before only gave a forked agent its settings
            self.slices.pop()
        before = self._setup
        told = {name: getattr(event, name) or None for name in ("version", "prompt", "tools")}
        self._setup = before._replace(served=None, **told)
        changed = self._settle(event.settings)
        if any(old and new and old != new for old, new in zip(before[1:3], self._setup[1:3], strict=True)):
            self._spoilt = self._spoilt or "prompt_or_tools_change"
        # To go on after a gate is part of its answer.
        if self.slices and (changed or self.slices[-1].settlement is not Settlement.GATED):
            self.touches.append(Touch(self._mark, "settings" if changed else "resume", changed))
        self._begin()

    def _settings_changed(self, event: ev.SettingsChanged) -> None:
        # In the middle of a call it follows from a gate's answer, which is counted already.
        if self._settle(event.settings) and not self._pending:
            self.touches.append(Touch(self._mark, "settings", True))
            self._slice.redirections += bool(self._open)

    def _settle(self, new: Settings) -> bool:
        """Whether authority has changed."""
        old, self._settings = self._settings, new
        if _cache_key_of(old) != _cache_key_of(new):
            self._spoilt = self._spoilt or "mode_or_model_change"
        provider, _, name = (new.model or "").partition("/")
        model = f"{provider}/{_last_part(name)}" if name and not new.agent_command else None
        profile = (new.profile or Profile()).name
        self._setup = self._setup._replace(model=model, effort=new.effort or "default", profile=profile, mode=new.mode)
        return bool(_authority_of(old) != _authority_of(new))

    def _forked(self, _: ev.Forked) -> None:
        """What was copied is its parent's work."""
        self.slices, self.touches, self.agents, self.undone, self._last_change = [], [], {}, [], {}
        self._open = self._contradiction = self._evidence = self._request = self._tokens = None
        self._steps, self._briefed, self._forked_at, self._out = 0, self._at, self._seq, {}

    def _snapshotted(self, event: ev.Snapshotted) -> None:
        if self._open:
            self._count_delta(self._open)
        self._tree = self._delta = event.tree

    def _user_said(self, event: ev.UserSaid) -> None:
        it = self._slice
        under_way = bool(it.counts.steps)
        it.redirections += under_way
        if event.mailed:
            it.told.append(self._at)
        self._evidence, self._claimed = None, False
        if not event.sender:
            if self.touches and self.touches[-1].mark == it.opened and not under_way:
                self.touches.pop()  # the resume that brought it
            self.touches.append(Touch(self._mark, "steering" if under_way else "message", True))

    def _runtime_said(self, event: ev.RuntimeSaid) -> None:
        if event.reason == "advice":
            self._slice.counts.stalls += 1
        elif event.reason in ("cut", "leak", "form") and self._claimed:
            self._slice.counts.claims -= 1
            self._claimed = False
        elif event.reason == "hand-off":
            self._claimed = True  # so that the reply is not taken for another claim

    def _replied(self, event: ev.Replied) -> None:
        reply, it = event.reply, self._open or self._slice
        self._pending = {}
        for call in reply.calls:
            self._pending[call.id] = _Pending(call.name.strip().lower())
        self._debt, self._failed, self._asked = [], False, False
        if it.foreign:
            return
        self._charge(it, reply)
        it.counts.claims += not (reply.calls or self._claimed)
        self._claimed = not reply.calls

    def _claimed_by_another(self, event: ev.Claimed) -> None:
        self._claimed = True
        self._slice.counts.claims += 1
        self._slice.counts.strayed += len(event.strayed)

    def _pruned(self, _: ev.Pruned) -> None:
        self._spoilt = "compaction_or_pruning"

    def _compacted(self, event: ev.Compacted) -> None:
        it, usage = self._slice, event.reply.usage
        self._spoilt = "compaction_or_pruning"
        self._charge(it, event.reply)
        self._spoilt = "compaction_or_pruning" if event.note else None
        it.counts.summaries += 1
        it.counts.summary_tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)

    def _charge(self, it: Slice, reply: Reply) -> None:
        usage, last = reply.usage, self._request
        sent, cached = usage.input_tokens, usage.cached_tokens
        it.counts.steps += 1
        it.usages.append(usage)
        self._steps += 1
        if sent is not None or usage.output_tokens is not None:
            self._tokens = (self._tokens or 0) + (sent or 0) + (usage.output_tokens or 0)
        if reply.served and (served := _last_part(reply.served)) != it.setup.served:
            self._spoilt = self._spoilt or (it.setup.served and "mode_or_model_change")
            it.setup = it.setup._replace(served=served)
        if sent and cached is not None:
            it.counts.cache_requests += 1
            # Only what was sent before could have been cached.
            if 2 * cached < sent and (not last or 2 * cached < last[1]):
                paused = last and self._asked_at(it) - last[0] > CACHE_LIFE
                it.misses[(self._spoilt or ("long_pause" if paused else "unknown")) if last else "first_request"] += 1
        self._request, self._spoilt = (self._at, sent or 0), None

    def _asked_at(self, it: Slice) -> float:
        return it.spans[-1][0] if it.spans and it.spans[-1][1] == self._at else self._at

    def _called(self, event: ev.Called) -> None:
        self._pending.setdefault(event.call.id, _Pending(event.call.name, inner=True))

    def _effect_started(self, event: ev.EffectStarted) -> None:
        if not (call := self._pending.get(event.call)):
            call = self._pending[event.call] = _Pending("", inner=True)
        if not call.started:
            call.changes = self._changes
        elif call.name not in ("program", *_DELEGATING):
            # Recovery starts again only what provably changed nothing. Anything else has run twice.
            counts, safe = self._slice.counts, call.started.file or not call.started.tree
            counts.replayed += bool(safe)
            counts.duplicated += not safe
        call.started = event

    def _effect_ended(self, event: ev.EffectEnded) -> None:
        it, result = self._open or self._slice, event.observation
        counts, status = it.counts, result.status
        if not (call := self._pending.pop(event.call, None)):
            counts.duplicated += 1
            return
        if call.inner:
            if result.value:
                it.values.append(result.value)
        else:
            counts.shown += 1
            counts.shown_bytes += len(result.summary.encode()) + len(result.body.encode())
        if not (started := call.started):
            return
        ok, file = status == "ok", started.file
        changed = started.tree != event.tree if started.tree and event.tree else bool(ok and file)
        if call.name == "program":
            counts.programs += 1
            changed &= self._changes == call.changes
        elif call.name != OUTSIDER:
            counts.effects += 1
        if call.name in _READS:
            counts.reads += ok
            counts.rereads += bool(result.same_as)
        if file and ok:
            counts.edits += 1
            counts.blind_edits += bool(file.before) and file.path not in self._seen
            it.paths.update(one.path[len(self._root) :] for one in file.files if one.path.startswith(self._root))
        if result.seen:
            self._seen.add(result.seen[0])
        if changed:
            self._change(it, event.tree)
        if not ok and status is not Status.NOT_RUN and call.name not in ("program", OUTSIDER):
            counts.failed_effects += status is Status.FAILED
            counts.unknown_effects += status is Status.UNKNOWN
            if call.name in _COMMANDS:
                self._debt = self._debt or [self._mark]
                self._contradict()

    def _changed(self, event: ev.Changed) -> None:
        if event.landed:
            self.unused.discard(event.agent or "")
        if event.before != event.after:
            self._correct(self._slice)
            self._tree, self._evidence, self._unproved = event.after, None, True
            self._delta = event.after if event.agent else self._delta  # it is that agent's delta
            self._changes += 1
            self._last_change[self._slice] = self._steps

    def _change(self, it: Slice, tree: str | None) -> None:
        mark = self._mark
        self._changes, self._tree = self._changes + 1, tree or mark.key
        self._evidence, self._unproved, self._last_change[it] = None, True, self._steps
        it.counts.changes += 1
        it.changes.append(mark)
        if self._debt:
            self._debt.append(mark)
            if not it.debts or it.debts[-1] is not self._debt:
                it.debts.append(self._debt)
        self._correct(it)

    def _correct(self, it: Slice) -> None:
        if self._contradiction and (it.foreign or self._steps > self._contradiction.steps):
            it.corrections.append(self._delay(self._contradiction, answered=True))
            self._contradiction = None

    def _contradict(self) -> None:
        self._contradiction, self._failed = self._contradiction or self._now(), True

    def _gate(self, event: ev.Gated) -> None:
        self._asked = True
        self._slice.gates.append((event.gate, self._mark))

    def _refused(self, _: ev.Refused) -> None:
        self._slice.counts.refused += 1

    def _host_decided(self, event: ev.HostDecided) -> None:
        self._slice.counts.denied_hosts += not event.allowed

    def _proved(self, event: ev.Proved) -> None:
        it, proof = self._slice, event.proof
        if not proof.runs:  # nothing was checked: it is a plan, a conflict or a reviewer's objection
            return
        it.counts.proofs += 1
        self._count_delta(it)
        self._proof, self._unproved = proof, False
        if not self._open:
            it.fresh = True
        if proof.verdict in (Verdict.FAILING, Verdict.ALTERED):
            judged = bool(event.claim and self._claimed and self._open)
            it.counts.false_claims += judged
            self._claimed &= not judged
            self._evidence = None
            self._contradict()
        elif self._changes and not proof.problems and not it.kept:
            self._evidence = self._evidence or self._now()

    def _run_ended(self, event: ev.RunEnded) -> None:
        it, settlement = self._slice, _SETTLEMENTS[event.outcome]
        it.outcome, self.changed = event.outcome, event.changed
        it.paths.update(event.changed)
        if event.outcome is Outcome.WAITING and (it.gates or (self._pending and self._asked)):
            settlement = Settlement.GATED
        elif event.outcome is Outcome.FAILED and self._proof and self._proof.problems:
            settlement = Settlement.FAILED
        if event.tree and event.tree != self._tree and self._proof and event.tree != self._proof.tree:
            self._unproved = True  # by a job, or by the user
        self._close(it, settlement)

    def _undone(self, event: ev.Undone) -> None:
        for it, step in reversed(self._last_change.items()):
            if event.step is not None and step <= event.step:
                break
            it.voided = event.step is not None
        self.undone = [] if event.step is None else [*self.undone, self._mark]
        self.touches.append(Touch(self._mark, "undo", True))

    def _scripted(self, _: ev.Scripted) -> None:
        self._role = Role.SCRIPT
        for it in self.slices:
            it.role = Role.SCRIPT

    def _delegated(self, event: ev.Delegated) -> None:
        self.agents[event.agent], self._out[event.agent] = None, event.number

    def _tried(self, event: ev.Tried) -> None:
        if event.candidate.fate is Fate.KEPT:
            self.unused.discard(event.candidate.agent or "")


def _last_part(name: str) -> str:
    """A local server may name its model by a path."""
    return name.replace("\\", "/").rpartition("/")[2][:100]


_HANDLERS: dict[type, Callable[[Fold, Any], None]] = {
    ev.SessionStarted: Fold._session_started,
    ev.RunStarted: Fold._run_started,
    ev.SettingsChanged: Fold._settings_changed,
    ev.Forked: Fold._forked,
    ev.Snapshotted: Fold._snapshotted,
    ev.UserSaid: Fold._user_said,
    ev.RuntimeSaid: Fold._runtime_said,
    ev.Replied: Fold._replied,
    ev.Claimed: Fold._claimed_by_another,
    ev.Pruned: Fold._pruned,
    ev.Compacted: Fold._compacted,
    ev.Called: Fold._called,
    ev.EffectStarted: Fold._effect_started,
    ev.EffectEnded: Fold._effect_ended,
    ev.Changed: Fold._changed,
    ev.Gated: Fold._gate,
    ev.Refused: Fold._refused,
    ev.HostDecided: Fold._host_decided,
    ev.Proved: Fold._proved,
    ev.RunEnded: Fold._run_ended,
    ev.Undone: Fold._undone,
    ev.Tried: Fold._tried,
    ev.Scripted: Fold._scripted,
    ev.Delegated: Fold._delegated,
}
