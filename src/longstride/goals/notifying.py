"""Telling the user of gates, endings and reports, through their hooks and their webhook. Each is told at least once."""

import asyncio
from typing import Any

from longstride.agent import hooks
from longstride.goals.site import Site
from longstride.journal import goal_events as ge
from longstride.journal.events import Substituted
from longstride.journal.records import Outcome
from longstride.policy.gates import still_open
from longstride.text import one_line

_TRIES = 3


async def tell(site: Site) -> None:
    goal, settings = site.goal, site.configured
    if not (untold := list(goal.untold)):
        return
    for fields in (fields for seq, event in untold for fields in _news(site, seq, event)):
        if any(hook.on == "goal" for hook in settings.hooks):
            for notice in await hooks.notify(
                "goal", fields, journal=site.journal, place=site.place, environ=site.environ
            ):
                site.notice(notice)
        if settings.webhook:
            await _post(site, settings.webhook, {"event": "goal", "cwd": str(site.place.root), **fields})
    site.ledger.add(ge.Told(untold[-1][0]))


def _news(site: Site, seq: int, event: ge.GoalEvent) -> list[dict[str, Any]]:
    goal = site.goal
    title = one_line(goal.terms.title)
    about = {"goal": goal.id, "title": title, "branch": goal.branch, "pull_request": goal.pull and goal.pull.url}
    match event:
        case ge.Ended(Outcome.VERIFIED) if goal.probing:  # a round with nothing to do is no news
            return []
        case ge.Ended(outcome, reason):
            text = f"{title}: {outcome}. {reason}"
            return [
                {"id": f"{goal.id}-{seq}", "kind": "ended", **about, "outcome": outcome, "reason": reason, "text": text}
            ]
        case ge.Briefed(text):
            return [{"id": f"{goal.id}-{seq}", "kind": "report", **about, "text": f"{title}: {text}"}]
        case Substituted(asked, served):
            text = f"{title}: {asked} was asked for, and the provider answers with {served}."
            return [
                {"id": f"{goal.id}-{seq}", "kind": "model", **about, "asked": asked, "served": served, "text": text}
            ]
        case ge.Released(gates=ids):
            pass
        case _:
            ids = (event.gate,) if isinstance(event, ge.Judged | ge.Consulted) and event.gate else ()
    gates = still_open(site.journal, ids)
    return [
        {
            "id": it.id,
            "kind": "gate",
            **about,
            "gate": it.id,
            "question": it.opened.question,
            "text": f"{title}: {it.opened.question}",
        }
        for it in gates
    ]


async def _post(site: Site, url: str, fields: dict[str, Any]) -> None:
    """The address is often a secret itself, so no message shows it."""
    import httpx2

    # Chat services show `text`, and would take these characters for a link or a mention.
    fields["text"] = fields["text"].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    fault = ""
    async with httpx2.AsyncClient(timeout=10) as client:
        for wait in range(_TRIES):
            await asyncio.sleep(wait)
            try:
                status = (await client.post(url, json=fields)).status_code
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                fault = type(error).__name__
                continue
            if status < 300:
                return
            fault = f"HTTP {status}"
            if status < 500 and status != 429:
                break
    site.notice(f"The webhook did not take a message ({fault}). Check `webhook` in your settings.")
