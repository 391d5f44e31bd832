"""The writes. Each does what a command does, by the same code, and looks first whether a crash has let it happen."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, structs

from longstride.agent import mail
from longstride.agent.catalogue import the_user_s_own
from longstride.agent.sitting import checked
from longstride.errors import UsageError
from longstride.goals import control, files, flags
from longstride.goals.ledger import Ledger
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Order, Script
from longstride.journal.store import Conflict, Journal, Kind, Stream
from longstride.journal.web_events import Hosted
from longstride.policy import config
from longstride.policy.devices import Devices
from longstride.policy.gates import answer_gate, load_gate, understand
from longstride.settings import Amount, Command, Count, Effort, Settings
from longstride.surfaces import agent_tree
from longstride.surfaces.web import hosting, standing
from longstride.surfaces.web.hosting import Host, Opening
from longstride.surfaces.web.receipts import Attempt
from longstride.surfaces.web.replies import Fields, Refusal, secrets_in
from longstride.text import clip, one_line
from longstride.workflows import library, runs
from longstride.workspace.place import Place

Name = Annotated[str, Meta(max_length=4096, pattern=r"^[^\0]+$")]


@dataclass(frozen=True)
class Desk:
    """What a write has to work with. `id` is the one in its path."""

    journal: Journal
    host: Host
    attempt: Attempt
    id: str

    @property
    def work(self) -> Stream:
        return standing.find(self.journal, self.id)

    @property
    def ledger(self) -> Ledger:
        if (work := self.work).kind is not Kind.GOAL:
            raise UsageError(f"{work.id} is not a goal.")
        return Ledger(self.journal, work)

    def did(self, stream: str, fits: Callable[[Any], bool]) -> bool:
        """Whether an earlier attempt stored such an event."""
        if (since := self.attempt.since) is None:
            return False
        if self.journal.streams(Kind.GOAL, prefix=stream):
            return any(at >= since and fits(it) for _, at, it in self.journal.read_goal(stream, sparing=ge.Tallied))
        return any(at >= since and fits(it) for at, it in self.journal.read(stream))

    def keep(self, work: Stream, options: Fields | None = None) -> None:
        if not (standing.of(self.journal, work)["resumable"] or os.path.isdir(work.root)):
            raise UsageError(f"{work.root} is not on this machine, so the work cannot go on here.")
        if work.kind is Kind.GOAL:
            asyncio.run(flags.configure(Ledger(self.journal, work), options or {}))
        else:
            the_user_s_own(self.journal, work)
            config.with_options(Settings(), options or {}, os.environ)
        self.host.keep(self.journal, work, options=None if work.kind is Kind.GOAL else options)

    def has_kept(self, work: Stream) -> bool:
        since, notes = self.attempt.since, hosting.notes_on(self.journal, work.id)
        return since is not None and any(at >= since and isinstance(it, Hosted) for at, it in notes)

    def wake(self, work: Stream, *, asked: bool) -> None:
        """What nothing runs goes on here, if the caller has `asked` for that or its host has died."""
        fields, notes = standing.of(self.journal, work), hosting.notes_on(self.journal, work.id)
        orphaned = bool(notes) and isinstance(notes[-1][1], Hosted) and fields["resumable"]
        if not (fields["running"] or fields["hosted"] or self.has_kept(work)) and (asked or orphaned):
            self.keep(work)


class Action(Struct, frozen=True, forbid_unknown_fields=True):
    status: ClassVar[int] = 200

    def carry_out(self, desk: Desk) -> Fields:
        """Gives what it adds to the work's own fields."""
        raise NotImplementedError


class Terms(Struct, frozen=True, forbid_unknown_fields=True):
    """Nothing here widens the sandbox, or says where a key is sent."""

    model: Name | None = None
    effort: Effort | None = None
    mode: Literal["read-only", "ask", "auto"] | None = None
    max_steps: Count | None = None
    max_tokens: Count | None = None
    max_cost: Amount | None = None
    max_time: Amount | Name | None = None
    jobs: Annotated[int, Meta(gt=0, le=64)] | None = None

    def given(self, kind: Kind) -> Fields:
        given = {key: it for key, it in structs.asdict(self).items() if it is not None}
        return given if kind is Kind.GOAL else {key.replace("jobs", "agents_at_once"): it for key, it in given.items()}


class Start(Action, frozen=True):
    status = 201
    workspace: Name
    kind: Literal["session", "goal", "workflow"] = "session"
    task: str = ""
    file: str | None = None
    workflow: Name | None = None
    args: dict[str, str] = {}
    checks: Annotated[tuple[Command, ...], Meta(max_length=1000)] = ()
    plan_only: bool = False
    settings: Terms = Terms()

    def carry_out(self, desk: Desk) -> Fields:
        kind, id = Kind(self.kind), desk.attempt.fresh
        for name, owner in (("file", "goal"), ("plan_only", "goal"), ("workflow", "workflow"), ("args", "workflow")):
            if getattr(self, name) and kind != owner:
                raise UsageError(f'`{name}` needs "kind": "{owner}".')
        if made := desk.journal.streams(prefix=id):
            if not hosting.notes_on(desk.journal, id):
                desk.host.keep(desk.journal, made[0], plan_only=self.plan_only)
            return {"id": id}
        if not os.path.isabs(os.path.expanduser(self.workspace)):
            raise UsageError("The workspace must be a full path on the machine that serves this.")
        place, given = Place.find(self.workspace), self.settings.given(kind)
        checks = {"checks": self.checks} if self.checks else {}
        if kind is Kind.GOAL:
            draft = files.with_terms(self._draft(), checks, self.task)
            control.vet(place, draft)
            options, draft = asyncio.run(flags.first(desk.journal, place, draft, given))
            work, opening = control.create(desk.journal, place, draft, options, id=id).goal.stream, None
        else:
            script = self._script(place, desk.journal) if kind is Kind.WORKFLOW else None
            task = script.name if script else checked(self.task, "task")
            work, opening = Stream(id, kind, str(place.root)), Opening(place, task, given | checks, script)
        desk.host.keep(desk.journal, work, opening, plan_only=self.plan_only)
        return {"id": id}

    def _draft(self) -> files.Draft:
        try:
            draft = files.parse(self.file.removeprefix("\ufeff")) if self.file else files.Draft()
        except ValueError as error:
            raise UsageError(f"The goal file: {clip(str(error), 1000)}.") from error
        if any(map(files.reaches_out, draft.checks)):
            raise UsageError("The file's checks reach beyond the sandbox. Use `stride goal new --file … --trust`.")
        return draft

    def _script(self, place: Place, journal: Journal) -> Script:
        known = library.saved(place, journal.home)
        if not (found := known.get((self.workflow or "").strip().lower())):
            raise UsageError(f"Name a saved workflow: {', '.join(known)}.")
        return library.read(found.path, self.args, found.inside)


class Steer(Action, frozen=True):
    text: str
    resume: bool = False

    def carry_out(self, desk: Desk) -> Fields:
        work, mask, steered = desk.work, secrets_in(desk.work.root).mask, True
        text = mask(checked(self.text, "message"))

        def said(event: object) -> bool:
            return isinstance(event, ge.Steered | ev.UserSaid) and mask(event.text) == text

        if work.kind is Kind.GOAL:
            steered = desk.did(work.id, said) or control.steer(desk.ledger, text)
        elif work.kind is Kind.WORKFLOW:
            raise UsageError("A script drives this run, and takes no messages.")
        elif the_user_s_own(desk.journal, work) and not desk.did(f"mail-{work.id}", said):
            mail.post(desk.journal, work, text)
        if steered:
            desk.wake(work, asked=self.resume)
        return {"steered": steered}


class Pause(Action, frozen=True):
    order: ClassVar[Order] = Order.PAUSE

    def carry_out(self, desk: Desk) -> Fields:
        work, cancel = desk.work, self.order is Order.CANCEL
        if work.kind is Kind.GOAL:
            if desk.did(work.id, lambda it: it == ge.Paused(cancel)):
                return {}
            if (ledger := desk.ledger).finished:
                raise UsageError(f"Goal {work.id} has ended already.")
            control.pause(ledger, cancel=cancel)
            return {}
        the_user_s_own(desk.journal, work)
        ordered = desk.did(f"orders-{work.id}", lambda it: it == ev.Ordered(self.order))
        if not (ordered or desk.did(work.id, lambda it: isinstance(it, ev.RunEnded))):
            try:
                runs.stop(desk.journal, work, self.order)
            except UsageError as error:
                raise UsageError(f"{work.id} is not running.") from error
        return {}


class Cancel(Pause, frozen=True):
    order = Order.CANCEL


class Resume(Action, frozen=True):
    settings: Terms = Terms()

    def carry_out(self, desk: Desk) -> Fields:
        work, given = desk.work, self.settings.given(desk.work.kind)
        if desk.has_kept(work):
            return {}
        fields = standing.of(desk.journal, work)
        if work.kind is Kind.GOAL:
            ledger = desk.ledger
            if given or fields["resumable"]:
                asyncio.run(flags.configure(ledger, given))
            if fields["running"] or fields["resumable"]:
                control.resume(ledger)
            if fields["running"] and not fields["hosted"]:
                return {}
        elif fields["running"]:
            raise UsageError(f"{work.id} is running already.")
        desk.keep(work, given)
        return {}


class Redo(Action, frozen=True):
    todo: Name
    message: str = ""
    resume: bool = False

    def carry_out(self, desk: Desk) -> Fields:
        ledger = desk.ledger
        if not desk.did(ledger.goal.id, lambda it: isinstance(it, ge.Redone)):
            control.redo(ledger, self.todo, self.message)
        desk.wake(ledger.goal.stream, asked=self.resume)
        return {}


class Apply(Action, frozen=True):
    def carry_out(self, desk: Desk) -> Fields:
        return {"applied": control.apply(desk.ledger)}


class Dismiss(Action, frozen=True):
    agent: Name

    def carry_out(self, desk: Desk) -> Fields:
        if (work := desk.work).kind is Kind.GOAL:
            raise UsageError("A goal's agents belong to the sessions of its todos.")
        node = agent_tree.Tree.read(desk.journal, work.id).find(self.agent)
        if node.open or desk.attempt.since is None:
            agent_tree.cancel(desk.journal, work, node)
        return {}


class Answer(Action, frozen=True):
    answer: Annotated[str, Meta(max_length=control.LONGEST_MESSAGE)]
    resume: bool = False

    def carry_out(self, desk: Desk) -> Fields:
        journal, id = desk.journal, desk.id
        if not (id.isalnum() and journal.streams(Kind.GATE, prefix=id) and (gate := load_gate(journal, id))):
            raise Refusal(404, "not_found", f"There is no gate {one_line(id, 40)!r}.")
        answer, owner = understand(gate, self.answer), gate.opened.goal or gate.opened.session
        if not desk.did(id, lambda it: it == answer):
            try:
                answer_gate(journal, gate, answer)
            except (UsageError, Conflict) as error:
                raise Refusal(409, "answered", "This gate has been answered or withdrawn already.") from error
        fields = {"id": owner, "gate": id, "decision": answer.decision}
        try:
            desk.wake(standing.find(journal, owner), asked=self.resume)
        except UsageError as error:  # the answer stands all the same
            return fields | {"not_resumed": str(error)}
        return fields


class Revoke(Action, frozen=True):
    def carry_out(self, desk: Desk) -> Fields:
        devices = Devices(desk.journal)
        if not (device := devices.ever.get(desk.id)):
            raise Refusal(404, "not_found", f"There is no device {one_line(desk.id, 40)!r}.")
        return (device if device.revoked else devices.revoke(device.id)).fields


OF_WORK: dict[str, type[Action]] = {
    it.__name__.lower(): it for it in (Steer, Pause, Cancel, Resume, Redo, Apply, Dismiss)
}
