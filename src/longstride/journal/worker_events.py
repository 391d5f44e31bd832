"""The one stream of workers. A stored format, under the same rule as `records.py`."""

from longstride.journal.events import Fact


class Founded(Fact, frozen=True):
    team: str


class Advertised(Fact, frozen=True):
    id: str
    name: str
    labels: tuple[str, ...]
    jobs: int
    version: str


class Wanted(Fact, frozen=True):
    """Some work needs all of these. Each such set has its queues, which the workers that have it then serve."""

    labels: tuple[str, ...]
