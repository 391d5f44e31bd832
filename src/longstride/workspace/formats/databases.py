"""A SQLite database's schema, tables and queries. Nothing is written: not to it, and not beside it."""

import fcntl
import math
import os
import re
import sqlite3
import stat
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from longstride.text import count, one_line
from longstride.workspace.files import open_file
from longstride.workspace.formats import bounds
from longstride.workspace.formats.bounds import Unreadable
from longstride.workspace.formats.messages import LARGEST_TEXT, Answer, Bare, Cell, Request, Rows, Text, Unit, Units

USUAL_ROWS = 50
LOCK_WAIT = 3
_LONGEST_CELL = 2**16
_SHARED_LOCK = 510, 2**30 + 2
"""The length and the start of the bytes that SQLite's readers lock."""
_WITH_A_LOG = b"\2"
_BLOB = "\0blob of "
_STATEMENT = re.compile(
    r"(?is)(?:\s|--[^\n]*|/\*.*?\*/)*+(?:(select|with|values|explain|pragma)"
    r"|alter|analyze|attach|begin|create|delete|drop|insert|reindex|replace|update|vacuum)\b"
)
_PRAGMAS_ABOUT = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"}
_PRAGMAS_ABOUT |= {"foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"}
_PRAGMAS_ALONE = {"user_version", "schema_version", "data_version", "application_id", "encoding"}
_PRAGMAS_ALONE |= {"page_size", "page_count", "freelist_count"}
_ONLY_READS = "`read` runs one SELECT, or a PRAGMA that describes. For anything else, use the shell."


def read_file(file: IO[bytes], request: Request) -> Answer:
    path = Path(os.fsdecode(request.path))
    for _ in range(3):
        if os.pread(file.fileno(), 1, 19) == _WITH_A_LOG:
            _share(file, request.name)
        flags, locked, ours = _way_in(file, path)
        before = _stamps(path)
        already = _open_files()
        uri = f"file:{quote(request.path)}?mode=ro&{flags}"
        with closing(sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT, isolation_level=None)) as db:
            try:
                if "vfs=" in flags:
                    db.execute("PRAGMA locking_mode = EXCLUSIVE")  # so the log's index is kept in memory
                answer = _read(db, request)
                if locked or before == _stamps(path):
                    return answer
            except (sqlite3.Error, Unreadable):
                if locked or before == _stamps(path):
                    raise
            finally:
                # SQLite opens by path, where a command could have put a link since the policy judged it.
                if _open_files() - already - ours:
                    raise Unreadable(f"{request.name} was replaced while it was read. Read it again.")
    raise Unreadable(f"{request.name} keeps changing while it is read. Read it again.")


def read_copy(content: bytes, request: Request) -> Answer:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.deserialize(content[:18] + b"\1\1" + content[20:])  # one in memory cannot have a log
        return _read(db, request)


def _share(file: IO[bytes], name: str) -> None:
    """A reader's lock keeps the last writer from removing its log, which our own connection would then make anew."""
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *_SHARED_LOCK)
            return
        except (BlockingIOError, PermissionError) as error:
            if time.monotonic() > deadline:
                raise Unreadable(f"{name} is locked by a writer. Try again, or read a copy.") from error
            time.sleep(0.02)
        except OSError:  # a file system without locks
            return


def _way_in(file: IO[bytes], path: Path) -> tuple[str, bool, set[tuple[int, int]]]:
    """The flags with which SQLite makes no file; whether its locks then keep writers off; and what it may open."""
    files = {"": os.fstat(file.fileno())}
    for suffix in ("-wal", "-shm"):
        with suppress(FileNotFoundError), open_file(Path(f"{path}{suffix}")) as beside:
            files[suffix] = os.fstat(beside.fileno())
    ours = {(it.st_dev, it.st_ino) for it in files.values()}
    if "-wal" in files and "-shm" in files:
        return "readonly_shm=1", True, ours
    if "-wal" in files and files["-wal"].st_size:  # a copy, or what a crash left
        return "vfs=unix-none", False, ours
    logs = "-wal" in files or os.pread(file.fileno(), 1, 19) == _WITH_A_LOG
    return ("immutable=1", False, ours) if logs else ("", True, ours)


def _stamps(path: Path) -> list[tuple[int, int]]:
    stamps = []
    for name in (path, f"{path}-wal"):
        with suppress(OSError):
            stamps.append(((found := os.stat(name)).st_mtime_ns, found.st_size))
    return stamps


def _open_files() -> set[tuple[int, int]]:
    found = set()
    for descriptor in range(64):
        with suppress(OSError):
            if stat.S_ISREG((it := os.fstat(descriptor)).st_mode):
                found.add((it.st_dev, it.st_ino))
    return found


def _read(db: sqlite3.Connection, request: Request) -> Answer:
    db.text_factory = lambda it: it.decode(errors="replace")
    db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    for setting in ("query_only = ON", "trusted_schema = OFF", "temp_store = MEMORY", "cell_size_check = ON"):
        db.execute(f"PRAGMA {setting}")
    db.set_authorizer(_authorize)
    db.execute("BEGIN")  # the count and the rows are of one moment
    schema = db.execute("SELECT type, name, tbl_name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
    tables = {name.lower(): name for kind, name, *_ in schema if kind in ("table", "view")}
    if not (part := request.part.strip()):
        return _schema(db, schema, request)
    try:
        if table := tables.get(part.lower()) or tables.get(part.lower().strip("\"'`[]")):
            return _table(db, table, request)
        if not (statement := _STATEMENT.match(part)):
            close = "".join(f"; the nearest is `{tables[it]}`" for it in get_close_matches(part.lower(), tables, n=1))
            raise Unreadable(f"{request.name}:{one_line(part)} does not exist{close}. Name a table, or give a SELECT.")
        if not statement[1]:
            raise Unreadable(_ONLY_READS)
        _allow(db, request.seconds)
        return _rows(db.execute(part), f"the query on {request.name}", request)
    except (sqlite3.Error, sqlite3.Warning) as error:
        if "interrupted" in (why := bounds.cause(error)):
            raise Unreadable(f"That takes more than {request.seconds:g} s. Narrow it, or use the shell.") from error
        refused = re.search("readonly|not authorized|one statement", why)
        raise Unreadable(f"SQLite says: {why}." + f" {_ONLY_READS}" * bool(refused)) from error


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    """Writes fail by themselves. They cannot be denied here, since a virtual table prepares some as it opens."""
    if action == sqlite3.SQLITE_PRAGMA:
        name = (first or "").lower()
        denied = not (name in _PRAGMAS_ABOUT or (name in _PRAGMAS_ALONE and second is None))
    elif action == sqlite3.SQLITE_FUNCTION:
        denied = (second or "").lower() in ("load_extension", "fts3_tokenizer")
    else:
        denied = action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH)
    return sqlite3.SQLITE_DENY if denied else sqlite3.SQLITE_OK


def _allow(db: sqlite3.Connection, seconds: float) -> None:
    deadline = time.process_time() + seconds
    db.set_progress_handler(lambda: time.process_time() > deadline, 2000)


def _count(db: sqlite3.Connection, table: str) -> int | None:
    with suppress(sqlite3.OperationalError):
        return int(db.execute(f"SELECT count(*) FROM {_quoted(table)}").fetchone()[0])
    return None


def _schema(db: sqlite3.Connection, schema: list[Any], request: Request) -> Answer:
    statements: dict[str, list[str]] = {}
    for _, _, table, sql in schema:
        if not table.lower().startswith("sqlite_"):
            statements.setdefault(table, []).append(f"{sql};".replace("\r\n", "\n"))
    wanted = bounds.numbers(request, len(statements), "table", usual=200)
    shown = list(statements.items())[wanted.start - 1 : wanted.stop - 1]
    if request.for_program:
        return Text(request.name, "\n".join(sql for _, each in shown for sql in each).encode(), windowed=True)
    views, units = {name for kind, name, *_ in schema if kind == "view"}, []
    deadline = time.process_time() + request.seconds / 10
    _allow(db, request.seconds / 10)
    for table, each in shown:
        rows = None if table in views or time.process_time() > deadline else _count(db, table)
        title = f"[{table}, {'a view' if table in views else 'not counted' if rows is None else count(rows, 'row')}]"
        literal = table.replace("'", "''")
        units.append(Unit(title, "\n".join(each), part=f"SELECT sql FROM sqlite_master WHERE tbl_name = '{literal}'"))
    note = f"{request.name}:TABLE gives rows, and so does {request.name}:SELECT …" * bool(units)
    return Units(
        request.name, "table", wanted.start, len(statements), units, bounds.until(request, len(statements)), note
    )


def _table(db: sqlite3.Connection, table: str, request: Request) -> Rows:
    _allow(db, request.seconds / 3)
    total = _count(db, table)
    _allow(db, request.seconds)
    names = [_quoted(it[0]) for it in db.execute(f"SELECT * FROM {_quoted(table)} LIMIT 0").description]
    # The length of a blob is known without reading it.
    columns = (
        f"CASE WHEN typeof({it}) = 'blob' AND length({it}) > {_LONGEST_CELL} "
        f"THEN char(0) || '{_BLOB[1:]}' || length({it}) ELSE {it} END AS {it}"
        for it in names
    )
    skipped = request.window.span(total or 0, most=bounds.most(request, USUAL_ROWS))[0] - 1
    query = f"SELECT {', '.join(columns)} FROM {_quoted(table)} LIMIT -1 OFFSET {min(skipped, 2**62)}"
    return _rows(db.execute(query), f"{request.name}:{table}", request, skipped=skipped, total=total)


def _rows(cursor: sqlite3.Cursor, name: str, request: Request, *, skipped: int = 0, total: int | None = None) -> Rows:
    window, most = request.window, request.window.size(bounds.most(request, USUAL_ROWS))
    numbered: Iterator[tuple[int, Any]] = enumerate(cursor, skipped + 1)
    if window.tail:
        numbered = iter(deque(numbered, maxlen=most))
    elif before := max(window.offset - 1 - skipped, 0):
        numbered = islice(numbered, min(before, 2**62), None)
    answer = Rows(name, [it[0] for it in cursor.description or ()], max(window.offset, 1), total, [])
    size = 0
    for number, row in numbered:
        if len(answer.rows) == most or (size > LARGEST_TEXT // 4 and not request.for_program):
            return answer
        answer.first = number - len(answer.rows)
        answer.rows.append(cells := [_cell(it, whole=request.for_program) for it in row])
        size += sum(len(it) + 8 if isinstance(it, str) else 24 for it in cells)
        if size > LARGEST_TEXT and request.for_program:
            raise Unreadable(f"The rows come to more than {LARGEST_TEXT:,} bytes. Pass `offset` and `limit`.")
    if not answer.rows and answer.first > 1:
        if not request.for_program:
            raise Unreadable(
                f"{name} has {'fewer rows than that' if total is None else 'only ' + count(total, 'row')}."
            )
        return answer  # so a loop over pages ends
    answer.total = answer.first - 1 + len(answer.rows)
    return answer


def _cell(value: float | str | bytes | None, *, whole: bool) -> Cell:
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            if value and (text := value.decode()).replace("\n", "").replace("\r", "").replace("\t", "").isprintable():
                return text if whole else text[:_LONGEST_CELL]
        return Bare(f"x'{value.hex()}'" if len(value) <= 32 else f"[blob of {len(value):,} bytes]")
    if isinstance(value, str):
        if value.startswith(_BLOB) and value[len(_BLOB) :].isdecimal():
            return Bare(f"[blob of {int(value[len(_BLOB) :]):,} bytes]")
        return value if whole else value[:_LONGEST_CELL]
    return Bare(str(value)) if isinstance(value, float) and math.isinf(value) else value


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
