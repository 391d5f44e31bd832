"""What a command line would do, as plain values. `syntax` makes them and the rules judge them."""

from dataclasses import dataclass, field


class Unknown(str):
    """An argument that is settled only when the command runs. Its text is its source."""


class Matched(str):
    """One of several file names whose order is not known, so it is trusted only where a file belongs."""


@dataclass(frozen=True)
class Word:
    text: str
    values: tuple[str, ...]  # the arguments that it expands to
    literal: bool = False


@dataclass(frozen=True)
class Command:
    words: tuple[Word, ...]
    cwd: str | None  # None after a `cd` to an unknown place
    upstream: tuple["Command", ...] = ()  # the stage of a pipeline that feeds it
    piped_directly: bool = False  # nothing but a `|` lies between the two, and neither has a redirect
    stdin: str | None = None  # a here-document or here-string

    @property
    def program(self) -> str:
        return self.words[0].text.rpartition("/")[2]

    @property
    def args(self) -> list[str]:
        return [value for word in self.words for value in word.values][1:]


@dataclass
class Script:
    commands: list[Command] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)  # paths that the shell itself opens or lists
    overwrites: list[str] = field(default_factory=list)
    appends: list[str] = field(default_factory=list)
    understood: bool = True  # if not, the lists hold only what could be made out
    fork_bomb: bool = False
    simple: tuple[str, ...] | None = None
