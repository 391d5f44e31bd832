"""From the command line into the app, and out again in good order."""

import asyncio
import gc
import os
import signal
from collections.abc import Mapping
from typing import Any

from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal.store import Journal
from longstride.models.choice import NoModel
from longstride.models.keys import NoKey
from longstride.surfaces.cli.output import say
from longstride.surfaces.tui import commands, connecting
from longstride.surfaces.tui.app import StrideApp
from longstride.surfaces.tui.desk import Desk


async def launch(
    task: str | None, session: str | None, options: Mapping[str, Any], cwd: str | None, *, new: bool
) -> int:
    with Journal(Home.find(os.environ)) as journal:
        desk = Desk(journal, options, cwd)
        await desk.open(session, options, new=new)
        try:
            if new:  # the first screen names the model, and wrong settings end here as they do for `run`
                await _ready(desk)

            async def first() -> None:
                gc.freeze()
                gc.enable()
                if not (desk.sitting.settings.model and await _ready(desk)):
                    desk.begin(connecting.welcome(desk), "setting up")
                    await asyncio.wait(filter(None, [desk.work]))
                desk.measure()
                if task:
                    try:
                        commands.submit(desk, task)
                    except UsageError:
                        app.give_back(task)
                        raise
                await commands.on_opening(desk)

            app = StrideApp(desk, first)
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, app.leave)
            await app.run_async()
        finally:
            desk.shown = False
            await desk.close()
    if app.editor.text.strip() and not app.editor.secret:
        say(("Not sent: ", "dim"), app.editor.whole)
    if desk.sitting.session.length:
        say(("To go on: ", "dim"), f"stride -r {desk.sitting.session.id}")
    if app.error:
        raise app.error
    return app.return_code or 0


async def _ready(desk: Desk) -> bool:
    try:
        await desk.sitting.prepare()
    except (NoModel, NoKey):
        return False
    return True
