"""When a file here changed, by the client's clock, however far the two clocks are apart."""

import os
import time
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path

_MOST_MARKS = 20_000


class Clock:
    """Each command is marked with both times. What changes after a mark is as much later than the client's."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._marks: list[tuple[float, float]] = []
        with suppress(FileNotFoundError):
            lines = [line.split() for line in path.read_text().split("\n")[:-1]][-_MOST_MARKS:]
            self._marks = sorted((float(line[0]), float(line[1])) for line in lines if len(line) == 2)
        path.write_text("".join(f"{ours} {theirs}\n" for ours, theirs in self._marks))

    def now(self) -> float:
        """By the clock that stamps files, which is coarse: a tick later than all that has changed so far."""
        os.utime(self._path)
        first = now = self._path.stat().st_ctime
        deadline = time.monotonic() + 0.05
        while now == first and time.monotonic() < deadline:
            os.utime(self._path)
            if (now := self._path.stat().st_ctime) == first:
                time.sleep(0.001)
        return now

    def mark(self, theirs: float) -> float:
        self._marks.append((now := self.now(), theirs))
        with open(self._path, "a") as file:
            file.write(f"{now} {theirs}\n")
        return now

    def theirs(self, ours: float) -> float:
        if not (after := bisect_right(self._marks, ours, key=lambda mark: mark[0])):
            return 0
        return self._marks[after - 1][1] + ours - self._marks[after - 1][0]
