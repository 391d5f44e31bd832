"""A session, as the fold of its events. So a resumed session is the same as one that never stopped."""

import json
import math
import re
from collections import Counter, deque
from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, structs

from longstride.agent import stalls
from longstride.agent.conversation import Conversation
from longstride.agent.roster import Roster
from longstride.journal import events as ev
from longstride.journal.records import (
    Call,
    CheckRun,
    FileIntent,
    Image,
    Observation,
    Outcome,
    Proof,
    Reply,
    Script,
    Usage,
)
from longstride.journal.store import Entry, Stream
from longstride.models.conversation import Message
from longstride.models.tokens import tokens_of
from longstride.settings import Mode, Settings, ceiling_reached
from longstride.tools.checklist import Checklist, Item
from longstride.tools.registry import parse
from longstride.workspace.snapshots import Snapshots

if TYPE_CHECKING:
    from longstride.proof.scene import Period, Work

# A file's change time comes from a clock that lags the one of events by up to a tick.
_CLOCK_LAG = 0.02
OUTSIDER = "other_agent"
"""The name of the call that stands for one run of another agent."""
MOST_OUTSIDER_CLAIMS = 10
Number = TypeVar("Number", int, float)


class Reason(StrEnum):
    """Why the runtime spoke."""

    NOTE = "note"
    ADVICE = "advice"
    LEAK = "leak"
    CUT = "cut"
    FAILED_CLAIM = "failed claim"
    ALTERED = "altered"
    HANDOFF = "hand-off"
    RULES = "rules"
    COMMAND = "command"
    HOOK = "hook"
    AGENT = "agent"
    FORM = "form"


class Inner(Struct):
    """A call of the program in hand."""

    call: Call
    line: int
    observation: Observation | None = None
    at: float = 0


class Session:
    def __init__(self, stream: Stream, entries: Iterable[Entry] = ()) -> None:
        self.stream, self.length = stream, 0
        self.started: ev.SessionStarted
        self.since = 0.0
        self.settings = Settings()
        self.ended: ev.RunEnded | None = None
        self.seconds = 0.0
        self.last_at = self.replied_at = 0.0
        self.script: Script | None = None
        self.assignment = 0
        self.roster = Roster()
        self.substitutes: set[ev.Substituted] = set()

        self.conversation = Conversation()
        self.failed_summaries = 0
        """In a row."""
        self.pending: dict[str, Call] = {}
        """The calls of the last reply that have no result yet."""
        self.inner: dict[str, Inner] = {}
        self.begun: dict[str, Entry] = {}
        self.gates: dict[str, str] = {}
        self.earlier_gates: set[str] = set()
        """Those from before the user's latest message."""
        self.claim: str | None = None
        """The answer that the checks are still to judge."""
        self.claimed: ev.Claimed | None = None
        """How the last step ended, if it was another agent's."""
        self.reply = Reply()
        self.seen: dict[str, str] = {}
        self.rules: dict[str, None] = {}
        """The nested rules that the model has been told."""
        self.checklist: list[Item] = []
        self.mail_taken = 0

        self.steps = self.tokens = self.effects = 0
        """`effects` is the last number given out: to an effect, or to an output that was saved to make room."""
        self.usage = Usage()
        """Like `tokens`, it includes that of its agents."""

        self.recent: deque[stalls.Attempt] = deque(maxlen=stalls.REMEMBERED)
        self.failed_claims: Counter[str] = Counter()
        self.non_answers: list[str] = []
        self.told_of_alterations = False

        self.first: ev.Snapshotted | None = None
        self.baseline: str | None = None
        self.tree: str | None = None
        self.tree_at_rest: str | None = None
        """As the last run left the files, if it ended in good order. What differs from it is the user's doing."""
        self.spans: list[tuple[int, str, str]] = []
        """The step, and the trees before and after, of each effect that changed files."""
        self.shared_spans: list[tuple[str, str]] = []
        """An agent's, from while it worked on its parent's own files."""
        self.in_a_checkout = False
        self.settled_spans = 0
        """How many spans there were when a run last came to a verdict."""
        self.packs: list[ev.Packed] = []
        self.placed: ev.Placed | None = None
        self._roots: list[str] = []
        """Each that its files have had. The last is the present one."""
        self.runs: dict[str, CheckRun] = {}
        self.proof: Proof | None = None
        self._working: list[Period] = []
        self._checking: list[Period] = []
        self._suspect: set[str] = set()
        self._found_as: dict[str, str] = {}
        for entry in entries:
            self.apply(entry)

    @property
    def id(self) -> str:
        return self.stream.id

    @property
    def messages(self) -> list[Message]:
        return self.conversation.messages

    @property
    def context_tokens(self) -> int:
        return self.conversation.size

    @property
    def all_steps(self) -> int:
        return self.steps + self.roster.steps

    @property
    def is_changing_files(self) -> bool:
        return bool(self._working) and self._working[-1][1] == math.inf

    def call(self, id: str) -> Call | None:
        """One that is pending, or else one of the program in hand."""
        return self.inner[id].call if id in self.inner else self.pending.get(id)

    @property
    def work(self) -> "Work":
        from longstride.proof.scene import Work

        assert self.baseline
        return Work(self.baseline, list(self._working), list(self._checking), set(self._suspect), self._found_as)

    def apply(self, entry: Entry) -> None:
        at, event = entry
        self.length += 1
        if self.last_at and not (self.ended or isinstance(event, ev.RunStarted)):
            self.seconds += at - self.last_at
        self.last_at = at
        match event:
            case ev.Replied(reply):
                self._replied(reply)
                self.replied_at = at
            case ev.Called(call, _, line):
                self.inner[call.id] = Inner(call, line)
            case ev.Claimed(text):
                self.claim, self.claimed = text, event
                self.conversation.replied(Reply(text))
            case ev.EffectStarted():
                self._effect_started(entry, event)
            case ev.EffectEnded():
                self._effect_ended(at, event)
            case ev.Delegated():
                self.roster.delegated(event)
            case ev.Reported():
                self.roster.reported(event)
            case ev.Heard(agent, number):
                del self.roster.unheard[agent, number]
            case ev.Charged():
                self._charged(event)
            case ev.Changed():
                self._changed(at, event)
            case ev.Substituted():
                self.substitutes.add(event)
            case ev.Scripted(script):
                self.script = script
            case ev.Pruned():
                self.effects = event.last_output
                self.conversation.pruned(event)
            case ev.Compacted():
                self._charge(event.reply)
                self.failed_summaries = 0 if event.note else self.failed_summaries + 1
                if event.note:
                    self.effects = event.last_output
                    self.conversation.compacted(event)
            case ev.Overflowed():
                self.conversation.overflowed(event)
            case ev.SessionStarted():
                self.started, self.since, self._roots = event, at, [event.root]
                self.conversation.open(event)
            case ev.RunStarted(settings):
                if self.ended and self.ended.outcome is Outcome.FAILED:
                    self._fresh_start()
                if self.ended and self.ended.outcome is Outcome.ERROR:  # the server may have been given more room
                    self.conversation.window = None
                self._settle(settings)
                self.ended, self.assignment = None, event.assignment
            case ev.SettingsChanged(settings):
                self._settle(settings)
            case ev.Forked():
                self.steps = self.tokens = self.mail_taken = 0
                self.usage, self.seconds, self.ended, self.roster = Usage(), 0, None, Roster()
                self.spans = [(0, before, after) for _, before, after in self.spans]
                self._stop_working(at)
            case ev.UserSaid(text, images, mailed):
                self.mail_taken += mailed
                self._fresh_start()
                self.told_of_alterations, self.proof, self.earlier_gates = False, None, set(self.gates.values())
                self._say(text, images, order=True)
            case ev.RuntimeSaid(text, reason):
                self.non_answers += [reason] * (reason in (Reason.LEAK, Reason.CUT, Reason.FORM))
                self.told_of_alterations |= reason == Reason.ALTERED
                if reason == Reason.RULES:
                    self.rules[text] = None
                if reason == Reason.FAILED_CLAIM and self.proof:
                    self.failed_claims[self.proof.tree] += 1
                self._say(text, order=reason == Reason.RULES)
            case ev.Snapshotted(tree, baseline):
                self.first, self.baseline, self.tree, self.tree_at_rest = self.first or event, baseline, tree, None
                self.in_a_checkout |= event.checkout
            case ev.Packed():
                self.packs.append(event)
            case ev.Placed():
                self._moved(event)
            case ev.Gated(gate, about):
                self.gates[about] = gate
            case ev.CheckRan(run):
                self.runs.pop(run.key, None)
                self.runs[run.key] = run
            case ev.Proved(proof, claim):
                self._checking.append((proof.began, at))
                self._suspect.update(proof.ignored)
                self.proof = proof if claim else self.proof
            case ev.RunEnded():
                self.ended, self.tree_at_rest = event, event.tree or self.tree_at_rest
                self.claim = None if event.outcome is Outcome.FAILED else self.claim
                if event.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.FAILED):
                    self.settled_spans = len(self.spans)
                if event.jobs:  # what changes from here on may be theirs, and so cannot be taken for the user's
                    self.tree_at_rest = None
                else:
                    self._stop_working(at)
            case ev.Undone(before, after):
                self.spans.append((self.steps, before, after))
                self.tree, self.tree_at_rest, self.proof = after, after, None

    def baseline_with(self, tree: str, snapshots: Snapshots) -> str:
        """What proofs should compare with, given that what has changed since the last run is the user's doing.

        A file that the agent had changed too stays as it began, or one edit of the user's would vouch for all of it.
        """
        if not (self.baseline and self.tree_at_rest):
            return self.baseline or tree
        ours, theirs = snapshots.changes(self.baseline, self.tree_at_rest), snapshots.changes(self.tree_at_rest, tree)
        return snapshots.edited(self.baseline, {path: new for path, (_, new) in theirs.items() if path not in ours})

    def stuck(self) -> str | None:
        """Why the session should be given up, if it should."""
        if self.repeats() >= stalls.STOP_AT:
            return f"The agent made the same call {stalls.STOP_AT} times, with the same result."
        if len(self.non_answers) >= stalls.MOST_NON_ANSWERS:
            if self.non_answers[-1] == Reason.LEAK:
                return (
                    "The model keeps writing its tool calls as text, so it, or its server's chat template, does not "
                    "support tools. Choose a model that does."
                )
            if self.non_answers[-1] == Reason.FORM:
                return f"The agent's answer did not fit the schema, {stalls.MOST_NON_ANSWERS} times in a row."
            return "The model's replies keep running into its output limit."
        # No ceiling on tokens or cost can stop another agent that changes something each time.
        claims = self.failed_claims.total()
        if self.settings.agent_command and not self.settings.max_steps and claims >= MOST_OUTSIDER_CLAIMS:
            return f"The agent ran {claims} times, and the checks still fail. --max-steps allows more runs."
        return None

    def repeats(self) -> int:
        """The most times that a call of the last reply has now been made to no new effect."""
        latest = [attempt for attempt in self.recent if attempt.call in self.reply.calls]
        return max((stalls.repeats(self.recent, attempt) for attempt in latest), default=0)

    def over_budget(self, *, ahead: int = 0) -> str | None:
        """`ahead` is how many replies are on their way."""
        return ceiling_reached(self.settings, self.all_steps + ahead, self.tokens, self.usage.cost_usd, self.seconds)

    def _settle(self, settings: Settings) -> None:
        if len({(it.model, it.base_url, it.context_window) for it in (self.settings, settings)}) > 1:
            self.conversation.window = None
        self.conversation.forget_refusals()
        self.settings = settings

    def _charge(self, reply: Reply) -> None:
        usage = reply.usage
        # A server that counts nothing must not make the ceiling useless, so its tokens are estimated.
        if not self.settings.agent_command:
            self.tokens += (usage.input_tokens or self.context_tokens) + (usage.output_tokens or tokens_of(reply))
        self.usage = summed(self.usage, usage)
        self.steps += 1

    def _charged(self, event: ev.Charged) -> None:
        member = self.roster.members[event.agent]
        self.roster.steps += event.steps - member.steps
        self.tokens += event.tokens - member.tokens
        self.usage = summed(self.usage, summed(event.usage, member.usage, -1))
        member.steps, member.tokens, member.usage = event.steps, event.tokens, event.usage

    def _changed(self, at: float, event: ev.Changed) -> None:
        self._start_working(at, event.before, event.file)
        if event.before != event.after:
            self._span(event.before, event.after)
        if event.agent and event.spans is not None:
            self.roster.members[event.agent].spans = event.spans

    def _span(self, before: str, after: str) -> None:
        self.tree = after
        if after != before:
            self.spans.append((self.steps, before, after))
            self.shared_spans += [(before, after)] * bool(self.started.parent and not self.in_a_checkout)

    def _replied(self, reply: Reply) -> None:
        self._charge(reply)
        self.reply = self._here(reply) if len(self._roots) > 1 else reply
        self.pending = {call.id: call for call in self.reply.calls}
        self.claim, self.claimed = None if reply.calls else reply.text, None
        if reply.calls:
            self.non_answers.clear()
        self.conversation.replied(reply)

    def _moved(self, event: ev.Placed) -> None:
        """The new checkout has the last snapshot and no more, so a file change that was begun is to be made again."""
        before, self.placed = self._roots[-1], event
        self._roots = [*(it for it in self._roots if it != event.root), event.root]
        self._working, self._checking, self._suspect, self._found_as = [], [], set(), {}
        self.begun = {id: it for id, it in self.begun.items() if not getattr(it.event, "file", None)}
        self.seen = {path.replace(f"{before}/", f"{event.root}/", 1): hash for path, hash in self.seen.items()}
        self.reply = self._here(self.reply)
        self.pending = {call.id: call for call in self.reply.calls if call.id in self.pending}
        for inner in self.inner.values():
            inner.call = self._call_here(inner.call)
        if event.note:
            self.conversation.say(event.note, (), order=False, hold=bool(self.pending))

    def _here(self, reply: Reply) -> Reply:
        return structs.replace(reply, calls=tuple(map(self._call_here, reply.calls)))

    def _call_here(self, call: Call) -> Call:
        """A model goes on using the paths that it has learnt."""
        if not (earlier := "|".join(map(re.escape, self._roots[:-1]))):
            return call
        root = json.dumps(self._roots[-1], ensure_ascii=False)[1:-1]
        return structs.replace(call, arguments=re.sub(rf"({earlier})(?![\w.-])", lambda _: root, call.arguments))

    def _effect_started(self, entry: Entry, event: ev.EffectStarted) -> None:
        self.effects += 1
        self.begun[event.call] = entry
        if event.tree:
            self.tree = event.tree
            self._start_working(entry.at, event.tree, event.file)

    def _start_working(self, at: float, tree: str, file: FileIntent | None) -> None:
        if not self.is_changing_files:
            self._working.append((at - _CLOCK_LAG, math.inf))
        for it in file.files if file else ():
            if it.path.startswith(root := f"{self._roots[-1]}/"):
                self._found_as.setdefault(it.path.removeprefix(root), tree)

    def _effect_ended(self, at: float, event: ev.EffectEnded) -> None:
        inner, observation = self.inner.get(event.call), event.observation
        call, begun = inner.call if inner else self.pending.pop(event.call), self.begun.pop(event.call, None)
        if event.tree and begun and isinstance(begun.event, ev.EffectStarted) and begun.event.tree:
            self._span(begun.event.tree, event.tree)
        if "checklist" in call.name.lower() and observation.status == "ok":
            self.checklist = tool.parsed() if isinstance(tool := parse(call, Mode.AUTO), Checklist) else []
        if observation.seen:
            self.seen[observation.seen[0]] = observation.seen[1]
        if inner:
            inner.observation, inner.at = observation, at
            return
        if f"{call.id}.1" in self.inner:
            self.begun = {id: entry for id, entry in self.begun.items() if id not in self.inner}
            self.inner = {}
        content = self.conversation.answered(call, observation)
        if call.name != OUTSIDER or not begun:  # its runs all look alike, and its failed claims are counted instead
            self.recent.append(stalls.Attempt(call, observation, self.spans[-1][2] if self.spans else None, content))
        if not self.pending:
            self.conversation.release()

    def _say(self, text: str, images: tuple[Image, ...] = (), *, order: bool) -> None:
        self.conversation.say(text, images, order=order, hold=bool(self.pending))
        self.claim = None

    def _fresh_start(self) -> None:
        self.recent.clear()
        self.failed_claims.clear()
        self.non_answers.clear()

    def _stop_working(self, at: float) -> None:
        if self.is_changing_files:
            self._working[-1] = (self._working[-1][0], at)


def summed(total: Usage, more: Usage, sign: int = 1) -> Usage:
    return Usage(
        _sum(total.input_tokens, more.input_tokens, sign),
        _sum(total.cached_tokens, more.cached_tokens, sign),
        _sum(total.output_tokens, more.output_tokens, sign),
        _sum(total.cost_usd, more.cost_usd, sign),
    )


def _sum(total: Number | None, more: Number | None, sign: int) -> Number | None:
    return total if more is None else more * sign if total is None else total + more * sign
