"""SWE-bench's predictions: one JSON line for each instance."""

import fcntl
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from longstride.agent import rewind
from longstride.agent.session import Session
from longstride.errors import UsageError
from longstride.goals import control
from longstride.goals.ledger import Ledger
from longstride.journal.store import Journal, Kind, Stream
from longstride.settings import Settings
from longstride.strides.exports import subjects


class Prediction(msgspec.Struct):
    instance_id: str
    model_name_or_path: str
    model_patch: str | None

    @property
    def line(self) -> str:
        return json.dumps(msgspec.to_builtins(self)) + "\n"


def name_of(settings: Settings) -> str:
    return "longstride" if settings.agent_command or not settings.model else f"longstride/{settings.model}"


def predict(
    journal: Journal, stream: Stream, instance: str, name: str | None, mask: subjects.Mask, warn: Callable[[str], None]
) -> Prediction:
    if stream.kind is Kind.GOAL:
        patch = control.patch(Ledger(journal, stream))
        first = next(iter(subjects.sessions_of(journal, stream)), None)
    else:
        patch, first = rewind.patch(journal, stream), stream
    text = ""
    for part in re.split(rb"(?m)^(?=diff --git )", patch):
        try:
            text += part.decode()
        except UnicodeDecodeError:
            header = part.partition(b"\n")[0].decode(errors="replace")
            warn(f"{instance}: a prediction is UTF-8, and this change is not, so it is left out: {header}")
    if (shown := mask(text)) != text:
        warn(f"{instance}: secret values are masked, so the patch may not apply. --unmasked leaves them in.")
    return Prediction(
        instance, name or name_of(Session(first, journal.read(first.id)).settings if first else Settings()), shown
    )


class Sheet:
    """A file of predictions that one process adds to. A crash can tear only its last line."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        file.seek(0)
        *lines, last = file.read().split(b"\n")
        self.done: dict[str, Prediction] = {}
        for number, line in enumerate([*lines, last], 1):
            try:
                prediction = msgspec.json.decode(line, type=Prediction)
                self.done[prediction.instance_id] = prediction
                file.write(b"\n" * (number > len(lines)))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                start = b'{"instance_id": "'
                if (
                    number <= len(lines)
                    or isinstance(error, msgspec.ValidationError)
                    or last[:17] != start[: len(last)]
                ):
                    raise UsageError(
                        f"Line {number} of {path} is no prediction: {error}. Name another file."
                    ) from error
                file.truncate(file.tell() - len(last))

    @classmethod
    @contextmanager
    def held(cls, path: Path) -> Iterator["Sheet"]:
        if path.suffix != ".jsonl":
            raise UsageError(f"SWE-bench reads lines only from a .jsonl file. Name it {path.stem}.jsonl.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise UsageError(f"Another process is writing {path}. Wait for it, or name another file.") from error
            yield cls(path, file)

    def vet(self, name: str) -> None:
        """SWE-bench reports a whole file under the name in its first line."""
        if other := next((it for it in self.done.values() if it.model_name_or_path != name), None):
            raise UsageError(
                f"{self.path} holds the work of {other.model_name_or_path}, not {name}. Name another file."
            )

    def add(self, prediction: Prediction) -> None:
        self._file.write(prediction.line.encode())
        self._file.flush()
        os.fsync(self._file.fileno())
        self.done[prediction.instance_id] = prediction
