from itertools import islice

from longstride.text import count
from longstride.tools import paths
from longstride.tools.changes import Change, FileTool, Target
from longstride.tools.matching import Matches, near_miss
from longstride.tools.registry import Context, Reach, ToolError, register


@register(Reach.WRITE)
class Edit(FileTool):
    """Replace the exact text `old` with `new` in a file. `old` must occur once, unless `all` is set."""

    old: str
    new: str
    all: bool = False

    def change(self, context: Context, target: Target) -> Change:
        if (text := target.old) is None:
            raise paths.missing(context, target.path)
        old, new = self.old.replace("\r\n", "\n"), self.new.replace("\r\n", "\n")
        if not old:
            raise ToolError("`old` is empty. Give the text to replace, or use `write` for a whole file.")
        if old == new:
            raise ToolError("`old` and `new` are the same, so there is nothing to change.")
        if target.path.suffix.lower() == ".ipynb":
            from longstride.tools import cells

            if change := cells.edited(target, old, new, everywhere=self.all):
                return change
        if not (found := Matches(text, old)).count:
            raise ToolError(f"`old` is not in {target.name}. {near_miss(text, old)}")
        if found.ambiguous and not self.all:
            lines = ", ".join(map(str, dict.fromkeys(islice(found.lines(), 10))))
            raise ToolError(f"`old` occurs more than once in {target.name} (line {lines}). Add context, or set `all`.")
        target.admit(len(text) + found.count * (len(new) - len(old)))
        where = f"at line {next(found.lines())}" if found.count == 1 else f"in {count(found.count, 'place')}"
        return target.becoming(found.replaced(new), f"edited {target.name} {where}")
