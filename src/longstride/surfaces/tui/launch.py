"""From the command line into the app, and out again in good order."""

import asyncio
import gc
import os
import signal
from collections.abc import Mapping
from typing import Any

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
        desk, lacking = Desk(journal, options, cwd), False
        await desk.open(session, options, new=new)
        try:
            try:
                await desk.sitting.prepare()
            except (NoModel, NoKey):
                lacking = True

            async def first() -> None:
                gc.freeze()
                gc.enable()
                desk.measure()
                if task:
                    app.editor.put(task)
                if lacking:
                    desk.begin(connecting.welcome(desk), "setting up")
                    await asyncio.wait(filter(None, [desk.work]))
                if task and desk.sitting.settings.model and commands.submit(desk, task):
                    app.editor.put_away()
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
