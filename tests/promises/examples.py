"""The examples in `stored/`: each is all that one version left behind, as it left it."""

import json
import re
import shutil
import sqlite3
import tarfile
from contextlib import closing
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Union, get_args

import msgspec

import longstride
from longstride.home import project_id
from longstride.journal.events import Event, Fact
from longstride.journal.goal_events import GoalEvent, Tallied

STORED = Path(__file__).parent / "stored"
EXAMPLES = sorted(STORED.glob("*/"))
FOLDER = Path("/tmp/longstride-example")
"""Where every example is written, since a journal names its folders."""
SOURCE = Path(longstride.__file__).parent


def event_types():
    """Also those of a module that is yet to be written."""
    for path in SOURCE.rglob("*.py"):
        if b"(Fact" in path.read_bytes():
            import_module(".".join(path.relative_to(SOURCE.parent).with_suffix("").parts))
    return {it for it in Fact.__subclasses__() if it.__module__.startswith("longstride.")}


def events_in(state):
    """Each one's stored body, and what this version makes of it. A tag is unique only within a kind of stream."""
    others = Union[Tallied, *event_types() - {*get_args(Event), *get_args(GoalEvent)}]
    families = dict.fromkeys(("evaluation", "adaptation", "devices", "request", "worker"), others) | {"goal": GoalEvent}
    with closing(sqlite3.connect(state / "journal/journal.db")) as db:
        rows = db.execute("SELECT kind, body FROM events JOIN streams ON id = stream").fetchall()
    return [(body, msgspec.json.decode(body, type=families.get(kind, Event))) for kind, body in rows]


def restore(example, state):
    """With no byte changed. To open the example itself would write to it."""
    shutil.copytree(example / "state", state, dirs_exist_ok=True)


def move_in(example, project):
    """As if it had been written in this project, with its model. Gives the ids of its work."""
    shutil.rmtree(project.root)
    restore(example, project.state)
    with tarfile.open(example / "repositories.tar.xz") as archive:
        archive.extractall(project.folder, filter="data")
    old, new = project_id(FOLDER / "project"), project_id(project.root)
    for folder in list(project.state.glob(f"**/projects/{old}")):
        folder.rename(folder.with_name(new))

    def moved(text):
        text = re.sub(r"http://127\.0\.0\.1:\d+", project.model.origin, text)
        return text.replace(str(FOLDER), str(project.folder)).replace(old, new)

    with closing(sqlite3.connect(project.state / "journal/journal.db")) as db, db:
        db.create_function("moved", 1, moved)
        db.execute("UPDATE streams SET id = moved(id), root = moved(root), hash = ''")
        db.execute("UPDATE events SET stream = moved(stream), body = moved(body)")
        heads = {}
        for row in db.execute("SELECT stream, seq, at, type, body FROM events ORDER BY seq").fetchall():
            link = heads[row[0]] = sha256("\n".join(map(str, (heads.get(row[0], ""), *row))).encode()).hexdigest()
            db.execute("UPDATE events SET hash = ? WHERE stream = ? AND seq = ?", (link, *row[:2]))
        db.executemany("UPDATE streams SET hash = ?2 WHERE id = ?1", heads.items())
    return json.loads((example / "names.json").read_text())
