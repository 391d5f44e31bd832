"""Noticing that another model answers than was asked for."""

import re
from typing import TYPE_CHECKING

from longstride.agent.overseer import Stop
from longstride.journal import events as ev
from longstride.journal.records import Outcome, Reply

if TYPE_CHECKING:
    from longstride.agent.run import Run

# What a provider adds to a name to tell which snapshot, tag or route of that same model it is.
_EDITION = re.compile(r"([-@]\d{8}|-\d{4}-\d\d-\d\d|-\d\d-\d{4}|-\d{3,4}|-v\d+:\d+|-gguf|:[\w-]+)*")


def is_same(asked: str, served: str) -> bool:
    short, long = sorted(map(_bare, (asked, served)), key=len)
    return long.startswith(short) and bool(_EDITION.fullmatch(long, len(short)))


def _bare(name: str) -> str:
    return re.sub(r"[-:]latest$", "", name.lower().rpartition("/")[2]).replace(".", "-")


def watch(run: "Run", reply: Reply) -> None:
    """Each substitute is news once, for the session with all its agents or for the whole goal. To go on accepts it."""
    root, event = run.root, ev.Substituted(reply.model, reply.served)
    if not reply.served or event in root.session.substitutes or is_same(reply.model, reply.served):
        return
    root.append(event)
    if root.overseer.is_news(event):
        told = f"{reply.model} was asked for, and the provider answers with {reply.served}."
        if root.session.settings.pin_model:
            root.paused = Stop(Outcome.WAITING, f"{told} `stride resume` goes on with that, or takes another --model.")
        root.observer.notice(told)
