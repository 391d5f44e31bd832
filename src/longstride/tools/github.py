"""Issues and pull requests, through the user's own `gh`."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from longstride.policy.permissions import Action, Calling, Fetching
from longstride.tools.quoting import failure
from longstride.tools.registry import Context, ToolError

SECONDS = 60
_LARGEST = 2**24
_SHORT = re.compile(r"(?i)(issue|pr):\s*#?(\d{1,10})", re.ASCII)
_URL = re.compile(
    r"(?i)https?://(?:www\.)?github\.com/(\w[\w-]*/[\w.-]+)/(issue|pull)s?/(\d{1,10})(?:/files|/commits)?/?(?:[?#].*)?",
    re.ASCII,
)
_FIELDS = {
    "issue": "number,title,state,url,author,createdAt,labels,body,comments",
    "pr": "number,title,state,url,author,createdAt,labels,body,comments,reviews,files,baseRefName,headRefName",
}
QUIET = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "GH_FORCE_TTY": "", "CLICOLOR_FORCE": "0"}
_NEEDS_LOGIN = 4


@dataclass(frozen=True)
class Thread:
    kind: str
    number: str
    repository: str | None
    """`None` is the workspace's own."""

    @classmethod
    def named(cls, name: str, context: Context) -> "Thread | None":
        if found := _SHORT.fullmatch(name):
            return cls(found[1].lower(), found[2], None)
        # Without gh, a public one can still be read as a page.
        if (found := _URL.fullmatch(name)) and shutil.which("gh", path=_path(context)):
            return cls("issue" if found[2].lower() == "issue" else "pr", found[3], found[1])
        return None

    def __str__(self) -> str:
        return f"{'issue' if self.kind == 'issue' else 'pull request'} {self.repository or ''}#{self.number}"

    def action(self, context: Context) -> Action:
        if self.repository is None or self.repository.lower() in _remotes(context):
            return Calling("gh", f"It reads {self} of this repository.", read_only=True)
        return Fetching(f"{self}, with your gh login", "github.com:443")

    async def text(self, context: Context) -> str:
        where = ["--repo", f"github.com/{self.repository}"] if self.repository else []
        printed = await _gh(context, self.kind, "view", self.number, *where, "--json", _FIELDS[self.kind])
        try:
            thread, on_lines = msgspec.json.decode(printed, type=dict[str, Any]), []
            if self.kind == "pr":  # `pr view` leaves out the comments on lines
                _, _, host, owner, name, *_ = thread["url"].split("/")
                endpoint = f"repos/{owner}/{name}/pulls/{self.number}/comments"
                printed = await _gh(context, "api", endpoint, "--hostname", host, "--paginate", "--jq", ".[]")
                on_lines = msgspec.json.Decoder(dict[str, Any]).decode_lines(printed)
            return "\n".join(_lines(thread, on_lines))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise failure(context, "gh did not print the JSON that it was asked for.", printed[:500]) from error


def _lines(thread: dict[str, Any], on_lines: list[dict[str, Any]]) -> Iterator[str]:
    labels = "".join(f", {label['name']}" for label in thread.get("labels") or ())
    yield f"# {thread['title']}"
    yield f"{thread['url']} ({thread['state'].lower()}{labels}), by {_who(thread)} on {_when(thread)[:10]}"
    if "headRefName" in thread:
        yield f"Merges {thread['headRefName']} into {thread['baseRefName']}:"
        yield from (f"- {it['path']} +{it['additions']} -{it['deletions']}" for it in thread.get("files") or ())
    yield f"\n{thread['body'] or ''}".rstrip()
    said = [(it, "commented") for it in thread.get("comments") or () if not it.get("isMinimized")]
    reviews = [it for it in thread.get("reviews") or () if it["body"] or it["state"] != "COMMENTED"]
    said += [(it, f"reviewed ({it['state'].lower().replace('_', ' ')})") for it in reviews]
    said += [(it, f"commented at {it['path']}:{it.get('line') or it.get('original_line') or 1}") for it in on_lines]
    for it, did in sorted(said, key=lambda pair: _when(pair[0])):
        yield f"\n## {_who(it)} {did} on {_when(it)[:10]}\n{it['body'] or ''}".rstrip()


def _who(item: dict[str, Any]) -> str:
    return str((item.get("author") or item.get("user") or {}).get("login") or "a deleted user")


def _when(item: dict[str, Any]) -> str:
    return str(item.get("createdAt") or item.get("submittedAt") or item.get("created_at") or "")


async def _gh(context: Context, *words: str) -> str:
    if not shutil.which("gh", path=(path := _path(context))):
        raise ToolError("This needs GitHub's `gh`, which is not installed. `read` can still take a public one's URL.")
    variables = QUIET | {"PATH": path}
    done = await context.programs.run(shlex.join(["gh", *words]), variables, seconds=SECONDS, most_output=_LARGEST)
    if done.exit_code is None:
        raise ToolError(f"gh gave no answer in {SECONDS} s.")
    if done.exit_code == _NEEDS_LOGIN:
        raise ToolError("gh is not logged in. The user can run `gh auth login`.")
    if done.exit_code:
        raise failure(context, f"gh failed with exit {done.exit_code}.", done.errors)
    return done.output


def _path(context: Context) -> str:
    """gh has the user's login, so neither it nor the git that it runs may come from where the agent can write."""
    workspace = context.workspace
    folders = workspace.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(it for it in folders if os.path.isabs(it) and not workspace.is_near(Path(it).resolve()))


def _remotes(context: Context) -> list[str]:
    """By git's config, which the agent cannot change without a gate."""
    with suppress(OSError):
        if folder := context.workspace.place.common_dir:
            config = (folder / "config").read_text("utf-8", "replace").lower()
            return re.findall(r"(?m)^[ \t]*url\s*=\s*\S*[/@]github\.com[:/]([\w-]+/[\w.-]+?)(?:\.git)?/?\s*$", config)
    return []
