"""Who works for a journal. It is one stream, so every machine knows the same."""

from collections.abc import Collection
from contextlib import suppress

import msgspec

from longstride.errors import UsageError
from longstride.journal.store import Conflict, Journal, Kind, Stream, new_id
from longstride.journal.worker_events import Advertised, Founded, Wanted

STREAM = Stream("workers", Kind.WORKER, "")
_DECODER = msgspec.json.Decoder(Founded | Advertised | Wanted)


class Staff:
    def __init__(self, journal: Journal) -> None:
        if journal.shared and not journal.home.blobs_url:
            raise UsageError(
                "Machines that share a journal must share its blobs too. Set STRIDE_BLOBS to the same s3://… on each."
            )
        self._journal, self._length = journal, 0
        self.team, self.wanted, self._known = "", {tuple[str, ...]()}, dict[str, Advertised]()
        if not self.refresh().team:
            with suppress(Conflict):
                journal.append(STREAM, [Founded(new_id())], after=0)
            self.refresh()

    def refresh(self) -> "Staff":
        for _, event in self._journal.read_as(STREAM.id, _DECODER, after=self._length):
            self._length += 1
            match event:
                case Founded(team):
                    self.team = team
                case Advertised(id):
                    self._known[id] = event
                case Wanted(labels):
                    self.wanted.add(labels)
        return self

    def advertise(self, worker: Advertised) -> None:
        self._journal.append(STREAM, [worker], after=None)

    def alive(self) -> list[Advertised]:
        present = self._journal.present(STREAM.id)
        return [it for id, it in self.refresh()._known.items() if id in present]

    def want(self, labels: Collection[str]) -> str | None:
        """Says what is missing, if no worker could take such work now."""
        if (wanted := tuple(sorted(set(labels)))) not in self.wanted and wanted not in self.refresh().wanted:
            self._journal.append(STREAM, [Wanted(wanted)], after=None)
        if any(set(labels) <= set(it.labels) for it in self.alive()):
            return None
        command = " ".join(["stride worker --temporal …", *(f"--label {it}" for it in wanted)])
        whom = f"with the labels {', '.join(wanted)} " * bool(wanted)
        return f"No worker {whom}is running on this journal. The work waits for a `{command}`."
