"""Programs, agents and workflows in the terminal app."""

import re
import threading

from scratch import CALC, FIX
from terminal import ENTER, Terminal

from longstride.testing import call, say

IDLE = "Say what to do"


def test_agents_are_a_tree_that_asks_changes_files_and_is_the_same_when_reopened(project):
    release = threading.Event()
    team = [
        call("agent", task="MIDDLE", role="explore"),
        call("agent", task="MENDS"),
        call("agent", task="IDLES", role="review", background=True),
    ]
    scripts = {
        "PARENT": [call("program", code="write(path='n.txt', content='n')\nprint(6 * 7)"), sum(team[1:], team[0])],
        "MIDDLE": [call("agent", task="DEEP", role="explore")],
        "DEEP": [say("Found in the deep.")],
        "MENDS": [call("ask", question="Plus?"), FIX],
        "IDLES": [lambda request: release.wait(60) and say("Late.")],
    }

    def answer(request):
        steps = scripts[request.messages[1]["content"].splitlines()[-1]]
        return steps[request.turn] if request.turn < len(steps) else say("All over.")

    def tree(terminal):
        return [line for line in terminal.lines if re.match(r" +[✓±–] a\d", line)]

    project.model.answer(answer)
    project.write({".stride/workflows/echo.py": "{'said': args['word'] + await ask('And?')}"})
    with Terminal(project, "--no-check", "PARENT", size=(100, 50)) as terminal:
        terminal.shows("print(6 * 7)", "→ 42", "From agent a2 (implement): Plus?", "enter confirms")
        terminal.shows("? a2 implement  MENDS  waiting", "    ✓ a1/a1 explore  DEEP  finished · 1 step")
        terminal.enter("Yes")
        terminal.shows("a2 landed its work", "+     return a + b", "◐ a3 review  thinking")
        terminal.enter("/agents cancel a3")
        terminal.shows("All over.", "a3 review  IDLES  cancelled", IDLE)
        release.set()
        live = tree(terminal)
        terminal.quit()
    assert "workflow" in project.model.requests[0].text

    with Terminal(project, "-c", size=(100, 50)) as terminal:
        terminal.shows(IDLE, "→ 42", "+     return a + b")
        assert tree(terminal) == live and len(live) == 5
        terminal.enter("/agents")
        terminal.shows("Which agent?")
        terminal.press("DEEP", ENTER)
        terminal.shows("Agent a1/a1", "Found in the deep.")
        terminal.enter("/undo all")
        terminal.shows("Restored 2 files")
        assert project.read("calc.py") == CALC["calc.py"] and not project.has("n.txt")
        terminal.enter('/workflow echo word="one and "')
        terminal.shows("workflow echo", "And?", "enter confirms")
        terminal.enter("two")
        terminal.shows("said: one and two", IDLE)
        terminal.quit()
