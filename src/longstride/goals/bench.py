"""Where a goal's checks run: a checkout in which no agent ever works."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from longstride.agent.observer import Observer
from longstride.agent.run import Run
from longstride.agent.session import Session
from longstride.errors import StrideError
from longstride.goals.site import Site
from longstride.journal import events as ev
from longstride.journal.records import CheckRun
from longstride.journal.store import Kind, Stream, new_id
from longstride.policy import config, hosts
from longstride.proof.rig import Held, Rig, tried
from longstride.proof.trials import Trials
from longstride.settings import Check, Mode, Settings
from longstride.workspace import slots
from longstride.workspace.setup import SetupFailed, set_up


class SetupDenied(StrideError):
    """The set-up failed after it was denied these hosts."""

    def __init__(self, failure: SetupFailed, denied: Sequence[str]) -> None:
        super().__init__(str(failure))
        self.hosts = tuple(denied)


class Stand(Run):
    """A sandbox on a checkout, with no agent. Its stream is begun only if there is a host decision to keep."""

    def __init__(self, site: Site, slot: slots.Slot, settings: Settings) -> None:
        session = Session(Stream(new_id(), Kind.VERIFICATION, site.goal.stream.root))
        session.settings = settings
        super().__init__(site.journal, session, slot.place, settings, site.environ, Observer())
        self._site, self._slot, self._denied = site, slot, dict[str, None]()

    def append(self, *events: ev.Event, synced: bool = True) -> None:
        place, goal = self._site.place, self._site.goal.id
        self._denied |= {it.host: None for it in events if isinstance(it, ev.HostDecided) and not it.allowed}
        if not self.session.length:
            started = ev.SessionStarted(str(place.root), str(place.cwd), "Run the checks of a goal", "", "", goal=goal)
            super().append(started, ev.RunStarted(config.stored(self.session.settings)))
        super().append(*events)

    async def set_up(self) -> None:
        self._denied.clear()
        self.denied_hosts.clear()
        try:
            await set_up(self._slot, self.workspace, self._site.setup)
        except SetupFailed as failure:
            if not self._denied:
                raise
            known = hosts.registries(self._site.place.root, self.workspace.environ)
            wanted = dict.fromkeys(hosts.REGISTRIES if it in known else it for it in self._denied)
            raise SetupDenied(failure, list(wanted)) from failure
        finally:
            await self.workspace.end_commands()

    async def close(self) -> None:
        await super().close()
        shutil.rmtree(self.workspace.folder, ignore_errors=True)


class Bench(Rig):
    """One thing at a time."""

    def __init__(self, site: Site) -> None:
        super().__init__(site.journal.blobs_of(site.place.root), site.watcher.busy)
        self._site, self._turn, self._held = site, asyncio.Lock(), AsyncExitStack()
        self._open: tuple[slots.Slot, Stand] | None = None

    async def close(self) -> None:
        self._open = None
        await self._held.aclose()

    async def try_each(self, checks: Sequence[Check], tree: str) -> list[CheckRun]:
        async with self._holding(tree) as held:
            runs = []
            for check in checks:
                self._busy(f"trying {check.name or check.command}")
                runs.append(await tried(held, check, tree))
            return runs

    @asynccontextmanager
    async def _holding(self, tree: str) -> AsyncIterator[Held]:
        site = self._site
        async with self._turn:
            settings = site.settings(mode=Mode.AUTO)
            if self._open and self._open[1].session.settings != settings:
                await self.close()
            if not self._open:
                slot = self._held.enter_context(slots.take(site.journal.home, site.place, None, site.environ))
                self._open = slot, await self._held.enter_async_context(Stand(site, slot, settings))
            slot, stand = self._open
            await site.bring(head := site.ledger.refresh().head)
            await stand.workspace.with_snapshots(lambda _: slot.fill(tree, head.commit if head else None))
            await stand.set_up()
            yield slot, stand.workspace, Trials(stand.workspace, settings, self._blobs, stand.proxy)
