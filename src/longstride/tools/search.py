import os
import re
import shlex
import shutil
from pathlib import Path

from longstride.journal.records import Observation, Status
from longstride.policy.permissions import Action
from longstride.text import count, one_line, valid
from longstride.tools import paths
from longstride.tools.registry import Context, Reach, Tool, ToolError, register
from longstride.workspace.sandbox.rules import Access
from longstride.workspace.workspace import Level

MOST_SHOWN = 200
MOST_BYTES = 16_000
LONGEST_LINE = 240
LONGEST_PATTERN = 10_000
LONGEST_GLOB = 400
SECONDS = 30
_MOST_GATHERED = 2_000_000
_MATCH = r"(?m)^([^\0\n]+)\0(\d+)[:\0](.*)$"


@register(Reach.READ)
class Search(Tool):
    """Find lines that match the regular expression `pattern`, and/or files that match `glob` (like `*.py`), under
    `path`. Skips what git ignores."""

    pattern: str = ""
    glob: str = ""
    path: str = "."

    def action(self, context: Context) -> Action:
        if not (self.pattern or self.glob):
            raise ToolError("Give a `pattern`, a `glob`, or both.")
        if len(self.pattern) > LONGEST_PATTERN or len(self.glob) > LONGEST_GLOB:
            raise ToolError(
                f"A `pattern` can have {LONGEST_PATTERN:,} characters, and a `glob` {LONGEST_GLOB}. Search in parts."
            )
        if "\0" in self.pattern + self.glob:
            raise ToolError("A `pattern` or `glob` cannot hold a NUL character. Only text files are searched.")
        return paths.reading(context, self.path)

    async def run(self, context: Context) -> Observation:
        workspace, path = context.workspace, paths.locate(context, self.path)
        if not (path.is_dir() or path.is_file()):
            raise ToolError("That is neither a file nor a folder.") if path.exists() else paths.missing(context, path)
        folder, only = (path, None) if path.is_dir() else (path.parent, path.name)
        program = (
            self._ripgrep(only) if shutil.which("rg", path=workspace.environ.get("PATH")) else self._git_grep(only)
        )
        # In the sandbox, so that what it hides stays hidden, and a pattern that never finishes can be killed.
        command = f"cd {shlex.quote(str(workspace.inside(folder)))} && {{ {program}; }} | head -c {_MOST_GATHERED}"
        job = await workspace.start(context.number, f"set -o pipefail; {command}", Level.CONFINED, takes_input=False)
        try:
            await job.wait(SECONDS)
            if job.exit_code is None:
                await job.kill()
                raise ToolError(f"The search took more than {SECONDS} s. Narrow `path`, or simplify the pattern.")
            (output, _), whole = job.news(_MOST_GATHERED * 2), job.log.stat().st_size < _MOST_GATHERED - 1000
        finally:
            workspace.forget(job, keep_log=False)
        if self.pattern:
            found = [(name, int(line), text) for name, line, text in re.findall(_MATCH, output)]
        else:
            found = [(name.rpartition("\n")[2], 0, "") for name in output.split("\0")[:-1]]
        if not found and job.exit_code not in (0, 1) and output.strip():
            raise ToolError(f"The search failed.\n{one_line(output, 400)}")
        if context.for_program and not whole:
            raise ToolError(f"The search finds more than {_MOST_GATHERED:,} bytes. Narrow it.")
        if context.for_program:
            return self._all(context, folder, sorted(found))
        return self._observe(context, folder, sorted(found), whole=whole)

    def _all(self, context: Context, folder: Path, found: list[tuple[str, int, str]]) -> Observation:
        workspace, names = context.workspace, {}
        for name in dict.fromkeys(name for name, _, _ in found):
            if workspace.access(path := Path(os.path.normpath(folder / name))) is not Access.HIDDEN:
                context.secrets.learn(path)
                names[name] = workspace.name(path)
        hits = [
            {"path": names[name], "line": line, "text": valid(context.secrets.mask(text.removeprefix("\ufeff")))}
            for name, line, text in found
            if name in names
        ]
        return Observation(Status.OK, f"found {len(hits):,}", value=context.keep(hits))

    def _observe(
        self, context: Context, folder: Path, found: list[tuple[str, int, str]], *, whole: bool
    ) -> Observation:
        workspace = context.workspace
        files = dict.fromkeys(name for name, _, _ in found)
        lines: list[str] = []
        size, shown, current = 0, 0, None
        for name, number, text in found:
            if shown == MOST_SHOWN or size > MOST_BYTES:
                break
            shown += 1
            if workspace.access(path := Path(os.path.normpath(folder / name))) is Access.HIDDEN:
                continue
            context.secrets.learn(path)
            new = [workspace.name(path)] * (name != current)
            new += [f"{number}\t{self._excerpt(context.secrets.mask(text))}"] * bool(self.pattern)
            lines, current, size = lines + new, name, size + sum(len(line.encode()) for line in new)
        summary = f"{count(len(found), 'line')} in " * bool(self.pattern) + count(len(files), "file")
        rest = f"These are the first {shown}. Narrow the search." if shown < len(found) else None
        summary = ("" if whole else "more than ") + summary if found else "nothing matches"
        return Observation(Status.OK, summary, "\n".join(lines), rest)

    def _excerpt(self, line: str) -> str:
        if len(line) <= LONGEST_LINE:
            return line
        start = max(0, line.find(max(re.findall(r"\w+", self.pattern) or [""], key=len)) - LONGEST_LINE // 3)
        return "…" * bool(start) + line[start : start + LONGEST_LINE] + "…"

    def _ripgrep(self, only: str | None) -> str:
        words = ["rg", "--no-config", "--no-messages", "--null", "--hidden", "--no-require-git"]
        words += [f"--glob={self.glob.removeprefix('./')}"] * bool(self.glob) + ["--glob=!.git"]
        lines = ["--line-number", "--with-filename", "--no-heading", "--engine=auto", "--crlf", "-e", self.pattern]
        return shlex.join([*words, *(lines if self.pattern else ["--files"]), "--", only or "."])

    def _git_grep(self, only: str | None) -> str:
        globs = [glob.removeprefix("./") for glob in _alternatives(self.glob.removeprefix("!")) if glob]
        magic = "glob,exclude" if self.glob.startswith("!") else "glob"
        where = [f":(literal){only}"] if only else [f":({magic}){'**/' * ('/' not in glob)}{glob}" for glob in globs]
        start = "git -c grep.fullName=false -c grep.column=false grep --no-index --no-color -z"
        ignoring = "" if only else "$(git check-ignore -q . 2>/dev/null || echo --exclude-standard)"
        # With no pattern: the files in which something impossible is not found, which is all of them.
        what = ["-I", "-n", "-P", "-e", f"(*ANYCRLF){self.pattern}"] if self.pattern else ["-L", "-E", "-e", "x^"]
        return f"{start} {ignoring} {shlex.join([*what, '--', *where])}"


def _alternatives(glob: str) -> list[str]:
    """`*.{c,h}` as `*.c` and `*.h`, for one pair of braces."""
    if not (found := re.search(r"\{([^{}]*)\}", glob)):
        return [glob]
    return [glob[: found.start()] + choice + glob[found.end() :] for choice in found[1].split(",")]
