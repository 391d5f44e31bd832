"""An optimizer's run, as a fold of its events."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.records import Candidate, Script
from longstride.journal.store import Journal
from longstride.settings import Amount, Command, Count
from longstride.text import one_line
from longstride.workspace.place import Place

KIND = "optimize"


class Terms(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A script's `args`."""

    metric: Command
    rounds: Count
    held_out: Command | None = None
    profile: Command | None = None
    maximize: bool = False
    repeats: Annotated[int, Meta(gt=0, le=100)] = 5
    timeout: Amount = 600

    @classmethod
    def of(cls, args: dict[str, object]) -> Self:
        try:
            return msgspec.convert(args, cls, strict=False)
        except msgspec.ValidationError as error:
            flag = str(error).rpartition("$.")[2].rstrip("`").replace("_", "-")
            raise UsageError(f"--{flag} is empty or too large. `stride optimize --help` says what it takes.") from error

    def script(self, task: str) -> Script:
        return Script(KIND, one_line(task, 80), task, msgspec.to_builtins(self))

    @property
    def better(self) -> int:
        return 1 if self.maximize else -1


@dataclass
class History:
    script: Script = field(default_factory=lambda: Script(KIND, "", ""))
    candidates: list[Candidate] = field(default_factory=list)
    """By round."""

    @classmethod
    def read(cls, journal: Journal, run: str) -> Self:
        history = cls()
        for _, event in journal.read(run, ev.Scripted, ev.Tried):
            history.apply(event)
        return history

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.Scripted(script):
                # Scores that were taken in another way could not be compared.
                args = self.script.args | {"rounds": script.args["rounds"]} if self.candidates else script.args
                with suppress(UsageError):
                    Terms.of(args)
                    self.script = msgspec.structs.replace(script, args=args)
            case ev.Tried(candidate):
                self.candidates.append(candidate)

    @property
    def terms(self) -> Terms:
        return Terms.of(self.script.args)

    @property
    def kept(self) -> list[Candidate]:
        """From the baseline to the best."""
        return [it for it in self.candidates if it.kept]

    @property
    def rounds_done(self) -> int:
        return max(len(self.candidates) - 1, 0)


def how_to_take(history: History, place: Place) -> str:
    """As a patch, since a merge would not go over the uncommitted work that the branch starts with."""
    baseline, best = history.kept[0], history.kept[-1]
    assert baseline.commit and best.commit
    git = "git" + f" -C {shlex.quote(str(place.root))}" * (place.cwd != place.root)
    return (
        f"The best is round {best.round}, on the branch {baseline.branch}. To bring it into your files:\n"
        f"  {git} diff-tree -p --binary {baseline.commit[:10]} {best.commit[:10]} | {git} apply"
    )
