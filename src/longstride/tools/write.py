from typing import ClassVar

from longstride.text import count, valid
from longstride.tools.changes import Change, FileTool, Target
from longstride.tools.registry import Context, Reach, ToolError, register

_BOM = "\ufeff"


@register(Reach.WRITE)
class Write(FileTool):
    """Create a file, with its folders, or replace all of it. For a part of a file, use `edit`."""

    content: str
    replaces_all: ClassVar[bool] = True

    def change(self, context: Context, target: Target) -> Change:
        new = self.content
        size = count(len(new.splitlines()), "line")
        if (old := target.old) is None:
            return target.becoming(new, f"created {target.name}, {size}")
        # A file that the model never read may still be one that it saw through a command, earlier in the session.
        unread_and_new = str(target.path) not in context.seen and target.path.stat().st_ctime >= context.since
        if (target.is_stale(context) or unread_and_new) and old != new:
            raise ToolError(f"{target.name} has changed since you last saw it, so nothing was written. Read it first.")
        if valid(old) != old and new.count("\ufffd") > old.count("\ufffd"):
            raise ToolError(f"{target.name} has bytes that are not UTF-8, which this would destroy. Use `edit`.")
        # `read` shows neither line ends nor the mark, so the model cannot be expected to keep them.
        if "\r" not in new and old.count("\r\n") == old.count("\n") > 0:
            new, size = new.replace("\n", "\r\n"), f"{size}, with CRLF line ends as before"
        if old.startswith(_BOM):
            new = _BOM + new.removeprefix(_BOM)
        return target.becoming(new, f"replaced {target.name}, {size}")
