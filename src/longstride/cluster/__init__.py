"""Goals and workflows on many machines. Temporal has the queues, retries and heartbeats; the journal has the truth.

Imports `workflows` and all below it. Nothing imports it until work is sent to workers.
"""

from importlib.util import find_spec

from longstride.errors import MissingExtra


def needs_its_extra() -> None:
    if not find_spec("temporalio"):
        raise MissingExtra("cluster", "Work on many machines")
