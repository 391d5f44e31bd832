"""A session's events, folded into the blocks of its transcript."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

from longstride.agent import rewind, wording
from longstride.agent.session import Reason, Session
from longstride.errors import StrideError
from longstride.journal import events as ev
from longstride.journal.records import CheckRun, Outcome, Proof, Variant
from longstride.journal.store import Journal
from longstride.policy.gates import load_gate
from longstride.policy.secrets import Secrets
from longstride.settings import Mode, Settings
from longstride.surfaces import summary
from longstride.surfaces.agent_tree import Node, Tree
from longstride.surfaces.transcript import aside, secrets_of
from longstride.surfaces.tui.blocks import Answer, Asked, Block, Checked, Command, Effect, Note, Said, Verdict
from longstride.surfaces.tui.team import Altered, Delegation, Program
from longstride.text import count, some

USER_RAN = re.compile(re.escape(wording.USER_RAN).replace(r"\{command\}", "(.*?)").replace(r"\{result\}", "(.*)"), re.S)


_RECENT = 12


@dataclass
class Turn:
    text: str
    step: int
    """The last one before the user said it."""
    changed: bool = False


class Story:
    def __init__(self, journal: Journal, session: Session, events: Iterable[ev.Event], first: Block) -> None:
        self._journal, self._session = journal, session
        self.blocks: list[Block] = [first]
        self.turns: list[Turn] = []
        self.gates: dict[str, Asked] = {}
        self.answer = ""
        self.checklist_is_current = self._finished = False
        """Models forget to tick their lists, so one from an earlier, finished task is put away."""
        self.mode_before_plan: Mode | None = None
        self._settings: Settings | None = None
        self._effects: dict[str, Effect] = {}
        self._trees: dict[str, str | None] = {}
        self._checks: set[tuple[str, bool]] = set()
        self._streaming: Answer | None = None
        self._proof: Proof | None = None
        self._steps, self._changed = 0, False
        self._live = False
        self.tree = Tree(session.id)
        self._delegations: dict[Node, list[Delegation]] = {}
        self._spans: dict[str, list[tuple[str, str]]] = {}
        for event in events:
            self.apply(event)
        self.tree.read_agents(journal)
        self.tree.stop()
        self._live = True
        for block in self.blocks[-_RECENT:]:
            if isinstance(block, Effect | Altered):
                block.recent = True

    def stream(self, delta: str) -> None:
        if not self._streaming:
            self._streaming = Answer("", streaming=True)
            self.blocks.append(self._streaming)
        self._streaming.text += delta

    def catch_up(self) -> None:
        """Deltas come faster than they can be laid out, so the app says when."""
        if self._streaming:
            self._streaming.changed()

    def drop_stream(self) -> None:
        if self._streaming:
            del self.blocks[self._place_of(self._streaming)]
            self._streaming = None

    def of_agent(self, session: str, event: ev.Event) -> None:
        self.tree.apply(session, event)
        self.moved(self.tree.nodes[session])

    def moved(self, agent: Node) -> None:
        while agent.parent and agent.parent.parent:
            agent = agent.parent
        for block in self._delegations.get(agent, ()):
            block.changed()

    def asked(self, gate: str, asker: str = "") -> None:
        if gate not in self.gates:
            self.gates[gate] = Asked(partial(load_gate, self._journal, gate), asker)
            self.blocks.append(self.gates[gate])

    def apply(self, event: ev.Event) -> None:
        add, top = self.blocks.append, self.tree.top
        self.tree.apply(top.session, event)
        match event:
            case ev.Replied(reply):
                self.drop_stream()
                self._steps += 1
                self._checks.clear()
                if reply.text.strip():
                    self.answer = reply.text
                    add(Answer(reply.text))
                self._effects = {it.id: (Program if it.name == "program" else Effect)(it) for it in reply.calls}
                self._spans = {}
                self.blocks += self._effects.values()
            case ev.EffectStarted(call) | ev.EffectEnded(call) if call in top.programs:
                self._within(top.programs[call], event)
            case ev.Delegated(id, number, key):
                self._delegated(self.tree.nodes[id], number, key)
            case ev.Reported(id) | ev.Charged(id):
                self.moved(self.tree.nodes[id])
            case ev.Changed(before, after, id, landed=landed) if before != after:
                who = self.tree.nodes[id].name if id else "a check"
                block = Altered(
                    f"{who} {'landed its work' if landed else 'changed files'}", partial(self._patch, before, after)
                )
                block.recent = self._live
                add(block)
                self._changed_files()
            case ev.EffectStarted(call, tree) if effect := self._effects.get(call):
                self._trees[call], effect.running = tree, True
                effect.changed()
            case ev.EffectEnded(call, observation, ended) if effect := self._effects.get(call):
                effect.observation = observation
                self.checklist_is_current |= effect.call.name == "checklist"
                if (began := self._trees.pop(call, None)) and ended and began != ended:
                    effect.patch, effect.recent = partial(self._patch, began, ended), self._live
                    self._changed_files()
                effect.changed()
            case ev.SessionStarted(task=text, images=images) | ev.UserSaid(text, images):
                self.checklist_is_current &= not self._finished
                self._finished = False
                self.turns.append(Turn(text, self._steps))
                add(Said(text, len(images)))
                for asked in self.gates.values() if self._live else ():  # a new message withdraws them
                    asked.changed()
            case ev.RunStarted(settings) | ev.SettingsChanged(settings):
                self._proof = None
                self._settled(settings)
            case ev.RuntimeSaid(text, Reason.COMMAND) if ran := USER_RAN.fullmatch(text):
                add(Command(ran[1], ran[2]))
            case ev.Gated(gate, about):
                self.asked(gate, self.tree.asker(about.partition(" ")[0]))
            case ev.CheckRan(run):
                self._checked(run)
            case ev.Proved(proof, claim):
                self._proof = proof if claim else self._proof
                for run in proof.runs:  # a pass on unchanged files is not run again
                    self._checked(run)
                self._checks.clear()
            case ev.RunEnded():
                self._ended(event)
            case ev.Undone(step=step):
                add(
                    Note("The last undo was taken back." if step is None else f"The files went back to {_place(step)}.")
                )
            case ev.Forked(parent, step):
                self._steps, self.turns = 0, []
                add(Note(f"Forked from session {parent}, after step {step}."))
            case _ if told := aside(event):
                self._steps += isinstance(event, ev.Compacted)
                add(Note(told.line, "yellow" if told.warns else "dim", told.detail))

    def _within(self, call: str, event: ev.EffectStarted | ev.EffectEnded) -> None:
        """A program's calls have no blocks, and what they change is its diff."""
        if not isinstance(program := self._effects.get(call), Program):
            return
        if isinstance(event, ev.EffectStarted):
            self._trees[event.call], program.inner = event.tree, self.tree.top.running
            program.calls += 1
        elif (before := self._trees.pop(event.call, None)) and event.tree and before != event.tree:
            spans = self._spans.setdefault(call, [])
            spans.append((spans.pop()[0] if spans and spans[-1][1] == before else before, event.tree))
            program.patch = lambda: "".join(self._patch(*span) for span in spans)
            self._changed_files()
        program.changed()

    def _delegated(self, agent: Node, number: int, call: str) -> None:
        """The agent takes the place of the call that asked."""
        self._delegations.setdefault(agent, []).append(block := Delegation(agent, number))
        if effect := self._effects.pop(call, None):
            self.blocks[self._place_of(effect)] = block
        else:
            self.blocks.append(block)
        self.moved(agent)

    def _place_of(self, block: Block) -> int:
        """From the end, near which it is."""
        return next(number for number in reversed(range(len(self.blocks))) if self.blocks[number] is block)

    def _changed_files(self) -> None:
        self._changed = True
        for turn in self.turns[-1:]:
            turn.changed = True

    def _ended(self, ended: ev.RunEnded) -> None:
        self.drop_stream()
        proof = self._proof if self._proof and ended.tree in (None, self._proof.tree) else None
        planning = self._settings and self._settings.plan
        self._finished = ended.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED)
        if ended.partial.strip():
            self.answer = ended.partial
            self.blocks.append(Answer(ended.partial))
        if ended.outcome is Outcome.CANCELLED:
            self.blocks.append(Note("Interrupted.", "yellow"))
        elif ended.outcome is Outcome.ERROR:
            self.blocks.append(Note(in_the_app(ended.reason or "The run failed."), "red"))
        elif ended.outcome is Outcome.UNVERIFIED and (planning or not (proof or ended.reason or self._changed)):
            pass  # it was only talk, and there is nothing to prove
        elif ended.outcome is not Outcome.WAITING:
            meaning = summary.meaning(ended.outcome, ended.reason, checked=bool(proof and proof.runs))
            facts = [("changed", some(list(ended.changed))), ("beyond undo", some(list(ended.left_out)))]
            self.blocks.append(Verdict(ended.outcome, in_the_app(meaning), proof, facts, ended.handoff or ""))
            self._changed = False
        if ended.jobs:
            self.blocks.append(Note(f"{count(len(ended.jobs), 'job')} still running: /jobs"))

    def _settled(self, settings: Settings) -> None:
        if self._settings and self._settings.model != settings.model:
            self.blocks.append(Note(f"From here on, the model is {settings.model}."))
        self._settings = settings
        self.mode_before_plan = self.mode_before_plan if settings.plan else settings.mode

    def _checked(self, run: CheckRun) -> None:
        if run.variant is not Variant.BASELINE and (run.key, run.passed) not in self._checks:
            self._checks.add((run.key, run.passed))
            self.blocks.append(Checked(run, partial(self._output, run)))

    def _output(self, run: CheckRun) -> str:
        try:
            return self._journal.blobs.get(run.output).decode(errors="replace").strip()
        except (StrideError, OSError):
            return "Its output is no longer kept."

    @cached_property
    def _secrets(self) -> Secrets:
        return secrets_of(self._session.stream)

    def _patch(self, before: str, after: str) -> str:
        self._secrets.refresh()
        try:
            return self._secrets.mask(
                rewind.between(self._journal, self._session, before, after).decode(errors="replace")
            )
        except (StrideError, OSError):
            return "The snapshots of this change are no longer kept."


def in_the_app(advice: str) -> str:
    """The runtime's advice names the command line's way of doing things."""
    return (
        advice.replace("`stride resume` goes on", "Enter goes on")
        .replace("--check can", "/check CMD can")
        .replace("`stride memory` shows", "/memory shows")
    )


def _place(step: int) -> str:
    return f"how they were after step {step}" if step else "how they were at the start"
