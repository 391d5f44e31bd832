"""An evaluation, as the fold of its stream in the user's journal."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal.eval_events import Arm, EvaluationBegan, EvaluationEvent, TrialDelayed, TrialScored
from longstride.journal.store import Journal, Kind, Stream
from longstride.settings import Backend
from longstride.strides.evaluation import design

_DECODER: msgspec.json.Decoder[EvaluationEvent] = msgspec.json.Decoder(EvaluationEvent)
Pair = tuple[TrialScored, TrialScored]
"""The same task and repeat under two arms."""


class Evaluation:
    def __init__(self, journal: Journal, id: str) -> None:
        self.journal, self.id, self.at, self._length = journal, id, 0.0, 0
        self.began: EvaluationBegan
        self.scored: dict[int, TrialScored] = {}
        self.delays: dict[int, float] = defaultdict(float)
        self._refresh()

    @classmethod
    def all(cls, journal: Journal) -> list["Evaluation"]:
        """The newest first."""
        return [cls(journal, stream.id) for stream in journal.streams(Kind.EVALUATION)]

    @classmethod
    def find(cls, journal: Journal, name: str | None) -> "Evaluation":
        """With no name, the newest."""
        if name is not None:
            return cls(journal, journal.find(Kind.EVALUATION, name, listing="stride eval list").id)
        if not (streams := journal.streams(Kind.EVALUATION)):
            raise UsageError("There is no evaluation yet. `stride eval` starts one.")
        return cls(journal, streams[0].id)

    @property
    def home(self) -> Home:
        """The trials' own, which keeps them out of the user's lists, and the user's rules and hooks out of them."""
        folder = self.journal.home.state / "evaluations" / self.id
        return Home(folder, folder / "config.toml")

    @property
    def size(self) -> int:
        return design.size(self.began)

    @property
    def finished(self) -> bool:
        return len(self.scored) == self.size

    @property
    def served(self) -> tuple[str, ...]:
        return tuple(sorted({name for trial in self.scored.values() for name in trial.served}))

    @property
    def caveats(self) -> list[str]:
        """Why it is no grounds for a promotion."""
        doubts = {
            f"it has fewer than {design.REPEATS} repeats": self.began.repeats < design.REPEATS,
            "it is not finished": not self.finished,
            "with no sandbox, the hidden checks were in reach": self.began.settings.sandbox == Backend.NONE,
            "more than one model answered": len(self.served) > 1,
        }
        return [doubt for doubt, holds in doubts.items() if holds]

    def pairs(self, one: Arm, other: Arm, work_class: str | None = None) -> Iterator[Pair]:
        tasks = {task.id for task in self.began.tasks if work_class in (None, task.work_class)}
        found = {(it.task, it.repeat, it.arm): it for it in self.scored.values() if it.task in tasks}
        for (task, repeat, arm), first in found.items():
            if arm == one.name and (second := found.get((task, repeat, other.name))):
                yield first, second

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.journal.try_hold(self.id) as ours:
            if not ours:
                raise UsageError(f"Evaluation {self.id} is running in another process. Wait for it, or stop it first.")
            self._refresh()
            yield

    def _refresh(self) -> None:
        for at, event in self.journal.read_as(self.id, _DECODER, after=self._length):
            self._apply(at, event)

    def add(self, event: EvaluationEvent) -> None:
        stream = Stream(self.id, Kind.EVALUATION, str(self.home.state))
        self._apply(self.journal.append(stream, [event], after=self._length), event)

    def _apply(self, at: float, event: EvaluationEvent) -> None:
        self._length += 1
        match event:
            case EvaluationBegan():
                self.began, self.at = event, at
            case TrialScored():
                self.scored[event.number] = event
            case TrialDelayed(number, seconds):
                self.delays[number] += seconds
