"""What a run's tools work with."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from longstride.agent.hooks import Hooks, misnamed
from longstride.journal.records import Outcome, Proof
from longstride.tools.code import languages
from longstride.tools.registry import Context, Kit
from longstride.tools.servers import Host, Servers
from longstride.workspace.programs import Programs

if TYPE_CHECKING:
    from longstride.agent.run import Run
    from longstride.tools.code.errors import Errors

_UNCLAIMED = (Outcome.FAILED, Outcome.OUT_OF_BUDGET, Outcome.ERROR)


class Toolbox:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._programs = Programs(run.workspace.environ, run.workspace.place.root)
        self._kit: Kit = Kit(run.host.toolbox._kit if run.host else None)
        self._noticed: set[str] = set()
        self.errors: Errors | None = None

    @cached_property
    def hooks(self) -> Hooks:
        run = self._run
        for fault in (it for hook in run.extensions.hooks for it in misnamed(hook)):
            self._notice(f"In a hook's `tools`, {fault}.")
        return Hooks(run.extensions.hooks, run.workspace.place, self._programs, run.granted, self._notice, run)

    @cached_property
    def servers(self) -> Servers:
        run, workspace = self._run, self._run.workspace
        if run.host:
            return run.host.toolbox.servers
        host = Host(
            workspace.place, workspace.home, workspace.environ, run.secrets, self._programs, run.granted, self._notice
        )
        return Servers(run.extensions.mcp_servers, host)

    def context(self, number: int = 0, call: str = "") -> Context:
        run, session = self._run, self._run.session
        return Context(
            workspace=run.workspace,
            blobs=run.journal.blobs_of(run.session.stream.root),
            secrets=run.secrets,
            seen=session.seen,
            since=session.since,
            run_checks=self._run_checks,
            session=session.id,
            goal=run.overseer.goal,
            overseer=run.overseer,
            mode=session.settings.mode,
            denied_hosts=run.denied_hosts,
            number=number,
            settings=structs.replace(session.settings, search_url=run.extensions.search_url),
            proxy=run.proxy,
            programs=self._programs,
            servers=self.servers,
            kit=self._kit,
            notice=self._notice,
            caller=run,
            call=call,
            for_program=call in session.inner,
        )

    def errors_in(self, context: Context, paths: Iterable[Path]) -> "Errors | None":
        """If a language server could find any. With none installed, nothing more is even imported."""
        for name in languages.misnamed(context.settings.language_servers):
            known = ", ".join(languages.LANGUAGES)
            self._notice(f"In `language_servers`, `{name}` is no language. Use a suffix such as `.ml`, or: {known}.")
        if not any(languages.served(context, path) for path in paths):
            return None
        from longstride.tools.code.errors import Errors

        self.errors = self._kit.get(Errors, Errors)
        return self.errors

    async def close(self) -> None:
        run, ended = self._run, self._run.session.ended
        try:
            # Stop hooks have seen the endings that follow from a claim. Someone who is away wants the others too.
            worked = run.model or run.session.settings.agent_command
            overseen = run.overseer.judges or run.overseer.parent
            if ended and ended.outcome in _UNCLAIMED and worked and not (run.attended or overseen):
                await self.hooks.fire(self.hooks.matching("stop"), {"outcome": ended.outcome, "reason": ended.reason})
            await self._kit.close()
            if not run.host:
                await self.servers.close()
        finally:
            await self._programs.close()

    def _notice(self, text: str) -> None:
        """A hook that is broken is so at each call, and once is enough to say."""
        if (text := self._run.secrets.mask(text)) not in self._noticed:
            self._noticed.add(text)
            self._run.observer.notice(text)

    async def _run_checks(self) -> Proof:
        """An agent with none of its own runs those of the whole task."""
        run, settings, top = self._run, self._run.session.settings, self._run.root.session.settings
        settings = settings if settings.checks else structs.replace(settings, checks=top.checks, no_check=top.no_check)
        await run.snapshot()
        return (await run.prove(run.session.work, {}, claim=False, settings=settings))[0]
