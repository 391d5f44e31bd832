"""A watching runner in the background, which no closed terminal ends."""

import asyncio
import subprocess
import sys

from longstride.errors import StrideError
from longstride.goals.ledger import Ledger


async def detach(ledger: Ledger) -> int:
    """Gives the id of the process, once that runs the goal. It needs no flags, since the goal has stored them."""
    log, before = ledger.journal.home.folder("logs") / f"{ledger.goal.id}.log", set(ledger.world().alive)
    command = [sys.executable, "-P", "-m", "longstride", "goal", "run", ledger.goal.id, "--watch", "--no-trial"]
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, cwd=ledger.place.root, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )
    while process.poll() is None and not set(ledger.world().alive) - before:
        await asyncio.sleep(0.05)
    if process.returncode in (2, 5):
        raise StrideError(f"The background runner stopped at once: {log.read_text(errors='replace')[-1000:].strip()}")
    return process.pid
