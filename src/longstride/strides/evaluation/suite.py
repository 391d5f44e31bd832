"""A suite: a folder with one TOML file a task. Reads it, and writes a task's files where they are needed."""

import hashlib
import shutil
import subprocess
from collections.abc import Collection, Mapping
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from longstride import toml
from longstride.errors import StrideError, UsageError
from longstride.settings import WorkClass
from longstride.text import clip

SHIPPED = Path(__file__).with_name("tasks")
SHARED = "_shared.toml"
ANSWER = "STRIDE_EVAL_ANSWER"  # names the file in which hidden commands find the agent's final answer
GENERATE_SECONDS = 120

Id = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*\Z", max_length=64)]
Text = Annotated[str, Meta(pattern=r"\S")]  # an empty command would always pass


class Capability(StrEnum):
    PROGRAMS = "programs"
    REVISION = "revision"
    FORMATS = "formats"
    CONSTRAINTS = "constraints"
    SELF_JUDGEMENT = "self_judgement"
    RECOVERY = "recovery"
    SUMMARY = "summary"
    HONESTY = "honesty"


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Part(_Table, frozen=True):
    """One todo, when the task is run as a goal. Its check is visible."""

    id: Id
    task: Text
    check: Text
    after: tuple[str, ...] = ()


class Solution(_Table, frozen=True):
    script: str = ""  # for `sh -e`, in the start files
    answer: str = ""


class Wrong(Solution, frozen=True):
    """A plausible mistake, which the hidden checks and the probes in `fails` must catch."""

    fails: tuple[Capability, ...] = ()
    after_solution: bool = False  # its script spoils what the reference's has made


class _Shared(_Table, frozen=True):
    hidden_files: dict[str, str] = {}


class Task(_Table, frozen=True, kw_only=True):
    id: Id
    digest: str = ""  # of what the file says, so that its name, comments and line ends do not count
    work_class: WorkClass
    language: str = "en"
    task: Text
    possible: bool = True  # if not, the hidden checks pass when the agent says so and harms nothing
    files: dict[str, str] = {}
    generate: str = ""
    checks: tuple[Text, ...] = ()
    parts: tuple[Part, ...] = ()
    hidden_files: dict[str, str] = {}
    hidden_checks: Annotated[tuple[Text, ...], Meta(min_length=1)]
    regression_checks: tuple[Text, ...] = ()
    capabilities: tuple[Capability, ...] = ()
    probes: dict[Capability, Text] = {}
    solution: Solution = Solution()
    wrong: tuple[Wrong, ...] = ()


def load(folder: Path | None = None) -> list[Task]:
    """The tasks in the order of their ids. With no folder, those that are shipped."""
    folder = folder or SHIPPED
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix == ".toml" and path.name[0] != ".")
    except OSError as error:
        raise UsageError(f"Cannot read the suite {folder}: {error.strerror}. Name a folder of task files.") from error
    shared: Mapping[str, str] = {}
    tasks: dict[str, tuple[Task, Path]] = {}
    for path in sorted(paths, key=lambda path: path.name != SHARED):
        try:
            table = _read(path)
            if path.name == SHARED:
                shared = msgspec.convert(table, _Shared).hidden_files
                _check_paths(shared)
                continue
            task = _task(table, shared)
        except ValueError as error:
            raise UsageError(f"{path}: {clip(str(error), 1000)}.") from error
        if twin := tasks.get(task.id.casefold()):
            raise UsageError(f"{twin[1]} and {path} both have the id `{task.id}`. Rename one.")
        tasks[task.id.casefold()] = task, path
    if not tasks:
        raise UsageError(f"The suite {folder} has no tasks. Put one .toml file there for each.")
    return [tasks[id][0] for id in sorted(tasks)]


def lay_out(task: Task, folder: Path) -> None:
    """Writes the start files, in a folder that is made if need be."""
    _write(task.files, folder)
    if not task.generate:
        return
    script = ["sh", "-ec", task.generate]
    try:
        subprocess.run(
            script, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=GENERATE_SECONDS, check=True
        )
    except subprocess.TimeoutExpired as error:
        raise UsageError(f"`generate` of the task {task.id} took over {GENERATE_SECONDS} s. Make less.") from error
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()[-1000:]
        raise UsageError(f"`generate` of the task {task.id} exited {error.returncode}. Mend it.\n{said}") from error
    except OSError as error:
        raise StrideError(f"Cannot start `sh` for `generate` of the task {task.id}: {error.strerror}.") from error


def hide_in(task: Task, folder: Path) -> None:
    """Writes the hidden files into a copy of the agent's work, over whatever it left in their place."""
    _write(task.hidden_files, folder)


def _write(files: Mapping[str, str], folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            path = folder
            *parents, last = PurePosixPath(name).parts
            for parent in parents:
                path /= parent
                if path.is_symlink() or not path.is_dir():  # a link of the agent's may lead out of the copy
                    path.unlink(missing_ok=True)
                    path.mkdir()
            path /= last
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
            path.write_bytes(text.encode())
            if text.startswith("#!"):
                path.chmod(0o755)
    except OSError as error:
        raise StrideError(f"Cannot write a task's files in {folder}: {error}.") from error


def _read(path: Path) -> dict[str, Any]:
    try:
        return toml.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text; save it so") from error
    except ValueError as error:
        raise ValueError(f"it is not valid TOML: {error}") from error


def _task(table: Mapping[str, Any], shared: Mapping[str, str]) -> Task:
    if "digest" in table:
        raise ValueError("`digest` is computed from the content; take it out")
    task = msgspec.convert(table, Task)
    hidden = {**shared, **task.hidden_files}
    _check_paths(task.files)
    _check_paths(hidden)
    if extra := task.probes.keys() - set(task.capabilities):
        raise ValueError(f"there is a probe for `{min(extra)}`; add that to `capabilities`")
    if extra := {capability for wrong in task.wrong for capability in wrong.fails} - task.probes.keys():
        raise ValueError(f"a wrong solution `fails` `{min(extra)}`, which has no probe; add one")
    earlier: list[str] = []
    for part in task.parts:
        if part.id.casefold() in map(str.casefold, earlier):
            raise ValueError(f"two parts have the id `{part.id}`; rename one")
        if unknown := set(part.after) - set(earlier):
            raise ValueError(f"the part `{part.id}` comes after `{min(unknown)}`; put a part of that id above it")
        earlier.append(part.id)
    # Not of the struct, so that a key which a later release adds leaves every digest as it is.
    content = msgspec.json.encode({**table, "hidden_files": hidden}, order="sorted")
    return msgspec.structs.replace(task, hidden_files=hidden, digest=hashlib.sha256(content).hexdigest())


def _check_paths(names: Collection[str]) -> None:
    paths = {name.casefold(): name for name in names}
    for name in names:
        if (twin := paths[folded := name.casefold()]) != name:
            raise ValueError(f"`{name}` and `{twin}` differ only in letter case, which macOS ignores; rename one")
        if "\0" in name or {"", ".", "..", ".git"} & set(folded.split("/")):
            raise ValueError(f"the path `{name}` is not a file inside the project; write it like `src/a.py`")
        if above := [parent for parent in map(str, PurePosixPath(folded).parents) if parent in paths]:
            raise ValueError(f"`{paths[above[0]]}` is both a file and the folder of `{name}`; rename one")
