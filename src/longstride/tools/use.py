import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from longstride.journal.records import Observation, Status
from longstride.settings import Mode
from longstride.text import clip, count, one_line, some
from longstride.tools import quoting
from longstride.tools.registry import Context, Reach, Tool, rare, register, spec
from longstride.tools.servers import Listed, ServerFault
from longstride.tools.servers.call import described, schema_text

MOST_IN_FULL = 4
MOST_IN_BRIEF = 40
_FILLERS = {"a", "an", "the", "to", "of", "in", "on", "for", "and", "or", "with", "from", "tool", "mcp", "server"}


@register(Reach.READ)
class Use(Tool):
    """Find a tool (browser, symbols, debug, memory, web, workflow, MCP) by `query`, or call `name` with `arguments`."""

    query: str = ""
    name: str = ""
    arguments: dict[str, Any] = {}  # noqa: RUF012

    async def run(self, context: Context) -> Observation:
        """Only a search comes here: the registry turns a call into the tool that it names."""
        query, declared = self.query[:500].strip(), list(context.servers.declared)
        own = {name: spec(name, tool) for name, tool in rare(context.mode).items() if tool.fits(context)}
        words = _words(query)
        named = [server for server in declared if _words(server) and _words(server) <= words]
        # A search for one of our own tools by its name starts no server.
        needs_servers = named or not any(words == _words(name) for name in own)
        survey = await context.servers.survey(named or declared if needs_servers else [])
        served = {it.name: it for tools in survey.values() if isinstance(tools, dict) for it in tools.values()}
        usable = {name: it for name, it in served.items() if it.read_only or context.mode is not Mode.READ_ONLY}
        about_tools = words.difference(*map(_words, named))
        scores = {name: _score(words, name, it.description) for name, it in own.items()}
        scores |= {name: _score(about_tools, it.tool, it.description) for name, it in usable.items()}
        best = [query] if query in scores else _best(scores)
        if query not in scores:  # tools with one prefix, such as the browser's, are of use only together
            families = {_family(name) for name in best if name in own}
            best += [name for name in own if _family(name) in families and name not in best]

        shown, many = [it for name, it in own.items() if name in best], Counter(map(_family, own))
        if not (best or named):
            shown = [it for name, it in own.items() if many[_family(name)] < 3]
        lines = [f"{it.name}: {it.description}\n{schema_text(it.parameters)}" for it in shown]
        for family in (name for name, number in many.items() if number >= 3 and not (best or named)):
            lines.append(f"{', '.join(name for name in own if _family(name) == family)}: query `{family}`.")
        if any(name in usable for name in best):
            theirs = [clip(described(usable[name]), 6000) for name in best if name in usable]
            rest = [name for name in sorted(scores, key=lambda it: -scores[it]) if name not in best]
            rest = [name for name in rest if scores[name] > scores[best[0]] / 4]
            theirs += [f"Less close: {some(rest, 8)}"] * bool(rest and query not in scores)
        else:
            theirs = _in_brief(context, usable, named, missed=bool(about_tools)) if named or not best else []
        for server, fault in survey.items():
            if isinstance(fault, ServerFault):
                lines.append(str(fault))
                theirs += [f"{server}: {one_line(fault.said[-300:], 300)}"] * bool(fault.said)
        lines += [f"Read-only mode hides {count(len(served) - len(usable), 'tool')}."] * (len(served) > len(usable))
        marked = quoting.observed(replace(context, for_program=False), "", "\n".join(theirs))
        summary = f"found {count(len(best), 'tool')}" if best else "all tools; query one by name for its arguments"
        summary = f"no match among {summary}" if about_tools and not best else summary
        return Observation(Status.OK, summary, "\n".join(filter(None, [*lines, marked.body])), marked.rest)


def _family(name: str) -> str:
    return name.partition("_")[0]


def _words(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {re.sub(r"(?<=...)(ies|y|ing|es|s|e)$", "", word) for word in words if word.rstrip("s") not in _FILLERS}


def _score(words: set[str], name: str, description: str) -> float:
    """A word in the name counts most, and a short name that has it is the plainer match."""
    in_name, text = _words(name), description[:2000].lower()
    hits = len(words & in_name)
    return 3 * hits + hits / (len(in_name) or 1) + sum(word in text for word in words)


def _best(scores: Mapping[str, float]) -> list[str]:
    ranked = sorted((name for name in scores if scores[name]), key=lambda name: -scores[name])
    return [name for name in ranked[:MOST_IN_FULL] if scores[name] >= 0.7 * scores[ranked[0]]]


def _in_brief(context: Context, tools: Mapping[str, Listed], named: list[str], *, missed: bool) -> list[str]:
    """What there is, at a line a tool, or by name alone if there are many, or the query `missed` them all."""
    lines = []
    for server in dict.fromkeys(it.server for it in tools.values()):
        if server in named and (instructions := context.servers.connections[server].instructions):
            lines.append(f"{server} says: {one_line(instructions, 1500)}")
        its = [it for it in tools.values() if it.server == server]
        if missed or len(tools) > MOST_IN_BRIEF:
            lines.append(f"{server}.NAME, where NAME is: {some([it.tool for it in its], 150)}")
        else:
            lines += [f"{it.name}({_required(it)}): {one_line(it.description.partition('. ')[0], 90)}" for it in its]
    return lines


def _required(tool: Listed) -> str:
    return ", ".join(map(str, names)) if isinstance(names := tool.schema.get("required"), list) else ""
