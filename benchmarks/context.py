"""The input tokens of long sessions through the real loop and wire, against the same loop with `compact = false`.

python benchmarks/context.py [--window TOKENS] [--thinking TOKENS] [--rereads N] [--recent TOKENS] [--worth TOKENS]

It needs Python 3.11 with its `test` package, whose files the sessions work on.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import sysconfig
import tempfile
from collections import Counter, deque
from itertools import takewhile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from corpus.sessions import SESSIONS
from scratch import Project

from longstride.agent import pruning
from longstride.agent.observer import Observer
from longstride.agent.sitting import Sitting
from longstride.journal.events import EffectEnded
from longstride.testing import ScriptedModel, call, say

LIBRARY = Path(sysconfig.get_path("stdlib"))
CACHE_READ, CACHE_WRITE = 0.1, 1.25
FILLER = "This stands for the model's own words, which no pointer can replace. "


def wants_summary(request):
    return not request.tools or request.body.get("tool_choice") == "none"


class Player(Observer):
    """Plays a session. It pays for what leaves its view, as a model would: by reading it again."""

    def __init__(self, options):
        self.options, self.steps, self.calls = options, deque(), {}
        self.reads, self.lost, self.extra = {}, deque(), 0

    def event(self, event):
        if reply := getattr(event, "reply", None):
            self.calls |= {it.id: it for it in reply.calls}
        if isinstance(event, EffectEnded):
            made, result = self.calls[event.call], event.observation
            assert result.status == "ok" or made.name == "shell" or result.same_as, (made, result)
            if made.name == "read" and result.seen and not result.same_as:
                self.reads.pop(made.arguments, None)
                self.reads[made.arguments] = (made.id, json.loads(made.arguments)["path"], result.body)

    def answer(self, request):
        if wants_summary(request):
            return say(FILLER * 90)
        shown = {it.get("tool_call_id"): it["content"] for it in request.messages}
        gone = {key: read for key, read in self.reads.items() if read[2] not in shown.get(read[0], "")}
        if newly := [key for key, read in gone.items() if read[0] not in self.lost]:
            self.lost += [gone[key][0] for key in newly]
            again = [call("read", key) for key in newly[::-1][: self.options.rereads]]
            self.steps.extendleft(again)
            self.extra += len(again)
        for name, arguments in self.steps[0].calls:
            if name == "edit" and (key := self._to_read_first(json.loads(arguments), gone)):
                self.extra += 1
                return self._thinking() + call("read", key)
        return self._thinking() + self.steps.popleft()

    def _to_read_first(self, edit, gone):
        """An edit needs its lines in view. If no read held them, it needs the last read of that file."""
        line = max(edit["old"].splitlines(), key=len)
        of_file = [key for key, (_, path, _) in self.reads.items() if path == edit["path"]]
        holding = [key for key in of_file if line in self.reads[key][2]] or of_file[-1:]
        return holding[-1] if holding and all(key in gone for key in holding) else None

    def _thinking(self):
        return say(FILLER * (self.options.thinking * 4 // len(FILLER)))


def play(names, options, *, compact):
    paths = [path for name in names for path in SESSIONS[name][0]]
    turns = {message: steps for name in names for message, steps in SESSIONS[name][1].items()}
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        # The copied tests find the rest of their package in the library.
        files = {".gitignore": "__pycache__/\n", "test/__init__.py": f"__path__.append({str(LIBRARY / 'test')!r})\n"}
        project = Project(Path(folder), model, files)
        for path in paths:
            (shutil.copytree if (LIBRARY / path).is_dir() else shutil.copy)(LIBRARY / path, project.root / path)
        project.commit({})
        project.configure(f"compact = {json.dumps(compact)}\ncontext_window = {options.window}\nno_check = true\n")
        os.environ = project.env  # noqa: B003
        model.answer((player := Player(options)).answer)

        async def sit():
            async with Sitting.new({}, cwd=project.root, observer=player, attended=True) as sitting:
                for message, steps in turns.items():
                    player.steps += steps
                    result = await sitting.turn(message)
                    assert result.outcome == "unverified" and not player.steps, result

        asyncio.run(sit())
        return bill(model.requests) + Counter(rereads=player.extra)


def bill(requests):
    """A token is four bytes of a request.

    `shared` is its whole messages that began the previous request too. `priced` is stricter, as some providers are:
    only the tools and the system prompt are read from the cache, unless all of the previous request is repeated.
    """
    total, previous = Counter(), []
    for request in requests:
        parts = [json.dumps(it, ensure_ascii=False).encode() for it in [request.body.get("tools"), *request.messages]]
        shared = [it for it, _ in takewhile(lambda pair: pair[0] == pair[1], zip(previous, parts, strict=False))]
        grew = shared == previous and not wants_summary(request)
        size, cached = (sum(map(len, it)) / 4 for it in (parts, shared if grew else shared[:2]))
        total.update(
            steps=1,
            raw=size,
            shared=sum(map(len, shared)) / 4,
            priced=cached * CACHE_READ + (size - cached) * CACHE_WRITE,
            edits=not grew,
            summaries=wants_summary(request),
        )
        total["peak"], previous = max(total["peak"], size), parts
    return total


def row(name, off, on):
    fewer = {key: f"{1 - on[key] / off[key]:.1%}" for key in ("raw", "priced")}
    cells = [
        name,
        f"{off['steps']} → {on['steps']}",
        f"{off['peak']:,.0f} → {on['peak']:,.0f}",
        f"{off['raw']:,.0f} → {on['raw']:,.0f}",
        *fewer.values(),
        f"{on['shared'] / on['raw']:.1%}",
        f"{on['edits']} ({on['summaries']})",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--window", type=int, default=200_000)
    parser.add_argument("--thinking", type=int, default=150, help="tokens of its own words in each reply")
    parser.add_argument("--rereads", type=int, default=0, help="reads that the model repeats after each loss")
    parser.add_argument("--recent", type=int, default=pruning.RECENT)
    parser.add_argument("--worth", type=int, default=pruning.WORTH)
    options = parser.parse_args()
    pruning.RECENT, pruning.WORTH = options.recent, options.worth
    print("| session | steps | largest request | input tokens | fewer | fewer, cache-priced | cacheable | edits |")
    pairs = []
    for name in SESSIONS:
        pairs.append([play([name], options, compact=compact) for compact in (False, True)])
        print(row(name, *pairs[-1]), flush=True)
    off, on = (Counter(sum(side, Counter())) for side in zip(*pairs, strict=True))
    off["peak"], on["peak"] = (max(it["peak"] for it in side) for side in zip(*pairs, strict=True))
    print(row("all", off, on), flush=True)
    print(row("the four as one session", *(play(SESSIONS, options, compact=compact) for compact in (False, True))))


if __name__ == "__main__":
    main()
