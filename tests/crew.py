"""A goal in a scratch project, and a scripted model that plays each of its agents."""

import json
import re
from collections import defaultdict

from longstride.testing import call, say, shell


def todo(name, *after, **more):
    return {"id": name, "task": f"TASK-{name}.", "check": f"test -f {name}.txt", "after": after} | more


def makes(name):
    return shell(f"echo {name} >> {name}.txt")


def use(tool, **arguments):
    return call("use", name=tool, arguments=arguments)


def toml(*todos, **top):
    def value(it):
        table = isinstance(it, dict)
        return "{" + ", ".join(f"{key} = {value(each)}" for key, each in it.items()) + "}" if table else json.dumps(it)

    def lines(table):
        return "".join(f"{key} = {value(it)}\n" for key, it in table.items() if it is not None)

    return lines(top) + "".join(f"[[todo]]\n{lines(it)}" for it in todos)


def plan(*todos, **top):
    return say(f"Here it is.\n```toml\n{toml(*todos, **top)}```")


class Crew:
    """Each agent takes the next step of its role's script: a todo's id, `plan` or `review`. After that it is done."""

    def __init__(self, project):
        self.project, self.id = project, None
        self.asked = defaultdict(list)
        self._scripts = {}
        project.model.answer(self._answer)

    def script(self, **roles):
        self._scripts |= {role: iter(steps) for role, steps in roles.items()}

    def new(self, *todos, flags=(), **top):
        (file := self.project.folder / "goal.toml").write_text(toml(*todos, **{"title": "Ship it"} | top))
        made = self.project.stride("goal", "new", "--file", file, "--json", *flags)
        assert made.code == 0, made.err
        self.id = made.json["goal"]

    def do(self, command, *args):
        return self.project.stride("goal", command, *args)

    def run(self, *flags):
        return self.do("run", "--json", *flags)

    def start(self, *flags):
        return self.project.launch("goal", "run", "--json", *flags)

    def answer(self, *words):
        """The one open gate, which is returned."""
        [gate] = self.project.stride("inbox", "--json").json
        assert self.project.stride("answer", gate["id"], *words).code == 0
        return gate

    @property
    def status(self):
        return self.do("status", "--json").json

    def read(self, name):
        return self.project.git("show", f"{self.status['branch']}:{name}")

    def told(self, role, request=-1):
        return self.asked[role][request].last_message

    def _answer(self, request):
        opening = json.dumps([it for it in request.messages if it["role"] == "user"][:2])
        roles = {"You plan this goal": "plan", "Review another agent": "review", "Answer the feedback": "feedback"}
        role = next((it for words, it in roles.items() if words in opening), None)
        role = role or re.findall(r"TASK-(\w+)\.", opening)[-1]
        self.asked[role].append(request)
        return next(self._scripts.get(role, iter(())), say("Done."))


def states(status):
    return {it["id"]: it["state"] for it in status["todos"]}
