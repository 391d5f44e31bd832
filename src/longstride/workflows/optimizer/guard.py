"""Which files do the measuring, and whether a candidate has touched them.

A command names both what measures and what is measured, and only reading can tell them apart. So the user is told
how it came out, and `--protect` and `--unprotect` overrule it.
"""

import posixpath
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from longstride.proof.protection import Protection, layouts
from longstride.proof.protection.files import text
from longstride.proof.runners.calls import ancestors, resolve, trace
from longstride.proof.trees import Tree
from longstride.settings import Settings
from longstride.workflows.optimizer.history import Terms
from longstride.workspace.place import Place
from longstride.workspace.trees import LINK

_MEASURES = re.compile(r"(?i)(?:^|[/_.-])(?:bench(?:es|marks?)?|perf|prof|metric|measure|workloads?)(?:$|[/_.\d-])")
_BENCH_FOLDER = re.compile(r"(?i)bench(?:es|marks?)?|perf")
_FROM_OUTSIDE = re.compile(r"(?:^|[\s;&|(/])(?:time|perf|valgrind|hyperfine)\s|\bdate\s+\+|EPOCHREALTIME|\|\s*wc\b")
_IMPORT = re.compile(r"(?m)^\s*(?:from|import)\s[^\n;#]*|\brequire\([^)]*\)")
_SOURCES = (".", "source")
_MODULE = re.compile(r"(\w+)(?:/__init__|/__main__)?(?:\.[\w-]+)?\.(?:py|so)")
_chooses_the_runner = layouts.matcher((".python-version", ".tool-versions", ".nvmrc", ".node-version", ".npmrc"))


class Meter:
    """The files that some commands measure with."""

    def __init__(self, commands: Sequence[str], base: Tree, place: Place, settings: Settings) -> None:
        self._base, cwd = base, "/".join(place.cwd.relative_to(place.root).parts)
        commands = [it.replace(f"{place.root}/", posixpath.relpath("/", f"/{cwd}") + "/") for it in commands]
        self._trace = traced = trace(commands, cwd=cwd, read=base.read)
        self._protection = Protection(base, checks=(), cwd=cwd, protect=settings.protect, unprotect=settings.unprotect)
        self._recipes = Protection(base, checks=commands, cwd=cwd, protect=(), unprotect=settings.unprotect)
        self._starts = {cwd, *(call.cwd for call in traced.calls)}
        words = {word for it in traced.texts for word in re.findall(r"""[^\s'"`;&|<>()=,:]+""", it)}
        words |= {word for call in traced.calls for word in call.words}
        self.named = {path for start in self._starts for word in words if (path := resolve(start, word))}
        """Whether or not there is such a file."""
        self.imported = {
            word for it in traced.scripts for word in re.findall(r"\w+", " ".join(_IMPORT.findall(text(base, it))))
        }
        self.imported |= {Path(call.script).stem for call in traced.calls if call.script and call.words[0] in _SOURCES}
        scripts = {it for it in traced.scripts if _MEASURES.search(it) or not self._is_measured(it)}
        scripts |= {it for it in self.named & base.paths.keys() if _MEASURES.search(it) or layouts.is_test(it)}
        self.files = {it for path in scripts | traced.recipes for it in _followed(path, base) if self._may_guard(it)}
        folders = {it for path in self.files | self.named for it in ancestors(path)}
        if any(call.words[:2] == ("cargo", "bench") for call in traced.calls):
            folders |= {it for path in base.paths for it in ancestors(posixpath.dirname(path))}
        # A folder of that name may also hold the very code to be made faster, if the user started there.
        self._folders = {
            it for it in folders if _BENCH_FOLDER.fullmatch(posixpath.basename(it)) and it not in ancestors(cwd)
        }

    @property
    def listing(self) -> list[str]:
        folders = [f"{it}/" for it in self._folders if any(path.startswith(f"{it}/") for path in self._base.paths)]
        return sorted([*folders, *(it for it in self.files if it in self._base.paths and not self._in_folders(it))])

    @property
    def changeable(self) -> list[str]:
        return sorted(it for it in self.named & self._base.paths.keys() if not self.holds(it))

    def holds(self, path: str) -> bool:
        return path in self.files or (self._in_folders(path) and self._may_guard(path))

    def touched(self, now: Tree, changed: Collection[str]) -> list[str]:
        found = {it.path for it in self._protection.alterations(now, changed) if it.kind != "added"}
        # Of what a proof takes for a recipe, the scripts have been weighed above.
        found |= {it.path for it in self._recipes.alterations(now, set(changed) - self._trace.scripts)} & {
            it for it in changed if it in self._base.paths or not layouts.is_test(it)
        }
        found |= {it for it in changed if self.holds(it) or (self._may_guard(it) and self._stands_in(it, now))}
        return sorted(found)

    def new_tests(self, changed: Collection[str]) -> list[str]:
        return self._protection.newcomers(changed)

    def _is_measured(self, script: str) -> bool:
        """It is run, but something else takes its measure."""
        if script in self._trace.shell_scripts and _FROM_OUTSIDE.search(text(self._base, script)):
            return False
        runs_it = [it for it in self._trace.texts if Path(script).stem in it]
        return Path(script).stem in self.imported or any(map(_FROM_OUTSIDE.search, runs_it))

    def _stands_in(self, path: str, now: Tree) -> bool:
        """Whether it could be run or imported in place of a script, its runner, or a library that it imports."""
        if path not in now.paths:
            return False
        if path.endswith((".pyc", ".pyo")) or _chooses_the_runner(path):
            return True
        if path in self._base.paths:
            return False
        if any(call.words[0] == posixpath.basename(path) for call in self._trace.calls):
            return True
        for folder in self._starts | set(map(posixpath.dirname, self.files)):
            prefix = f"{folder}/" * bool(folder)
            if path.startswith(prefix) and (found := _MODULE.fullmatch(path[len(prefix) :])):
                name, programs = found[1], {call.program.partition(".")[0] for call in self._trace.calls}
                is_the_project_s = any(re.search(rf"(^|/){name}(\.\w+$|/)", it) for it in self._base.paths)
                foreign = name in {*sys.stdlib_module_names, *self.imported, *programs} and not is_the_project_s
                if foreign or f"{prefix}{name}.py" in self.files:
                    return True
        return False

    def _in_folders(self, path: str) -> bool:
        return not self._folders.isdisjoint(ancestors(posixpath.dirname(path)))

    def _may_guard(self, path: str) -> bool:
        return not self._protection.unprotected(path)


class Guard:
    def __init__(self, whole: Tree, place: Place, terms: Terms, settings: Settings, task: str) -> None:
        self._whole, self._is_free = whole, layouts.matcher(settings.unprotect)
        shown = list(filter(None, [terms.metric, terms.profile]))
        self.meter = Meter(shown, whole, place, settings)
        self._held = Meter([terms.held_out] if terms.held_out else [], whole, place, settings)
        known = Meter([*shown, *(it.command for it in settings.checks)], whole, place, settings)
        said = "\n".join([task, *(text(whole, it) for it in known.files)])
        self.held_names = {
            it
            for it in (self._held.named | self._held.files) - known.named - known.files
            if not (self._is_free(it) or Path(it).stem in known.imported)
            and not re.search(rf"(?<![\w.-]){re.escape(posixpath.basename(it))}(?![\w-])", said)
        }
        """The files and folders that only the held-out command names, whether or not they exist."""

    def to_hide(self, committed: Collection[str]) -> list[str]:
        """What git holds cannot be hidden, since a checkout can read the history."""
        names = self.held_names - {it for path in committed for it in ancestors(path)}
        return sorted(it for it in self._whole.paths if not (names.isdisjoint(ancestors(it)) or self._is_free(it)))

    def touched_in_secret(self, now: Tree, changed: Collection[str], hidden: Iterable[str]) -> list[str]:
        own = {*hidden, *(self.held_names & self._whole.paths.keys())}
        theirs = set(self._held.touched(now, changed)) - (self._held.files - own)
        return sorted(theirs | own.intersection(changed))


def _followed(path: str, base: Tree) -> Iterator[str]:
    """It, and what it is a link to."""
    for _ in range(8):
        yield path
        if not (path in base.paths and base.paths[path].mode == LINK):
            return
        path = resolve(posixpath.dirname(path), text(base, path)) or ""
