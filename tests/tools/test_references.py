import re

from crew import Crew, makes, todo
from scratch import FIX
from terminal import ENTER, TAB, Terminal

from longstride.home import Home
from longstride.memory import Memory
from longstride.testing import call, say

HIDDEN = "echo UNSEEN-$((6*7)); grep -q 'a + b' calc.py"


def reads(project, *paths, then=(), flags=()):
    calls = [call("read", path=it) for it in paths]
    project.run(sum(calls[1:], calls[0]), *then, flags=flags)
    return [it["content"] for it in project.model.requests[-1].messages if it["role"] == "tool"]


def test_sessions_proofs_and_notes_are_read_but_nothing_hidden_or_of_another_project(project):
    (project.folder / "other").mkdir()
    foreign = project.run(say("Theirs."), cwd=project.folder / "other").result["session"]
    stuck = project.prove(check="", flags=["--hidden-check", "UNSEEN-missing"]).result
    memory = Memory(Home.find(project.env), project.root)
    accepted, waiting = memory.add("Deploy on Fridays").id, memory.propose("Not accepted by anyone").id
    steps = say("Done already."), FIX, say("Fixed with later-secret-123.")
    done = project.prove(*steps, check="echo seen-$((2+3))", flags=["--hidden-check", HIDDEN]).result["session"]
    assert "UNSEEN" in stuck["reason"]
    project.write({".env": "API_TOKEN=later-secret-123\n", "proof:plan": "A file.", "session": "Another."})
    told = reads(
        project,
        *("session:", f"@Session:{done[:7].upper()}", f"session:{done}:2", f"proof:{done}", f"proof:{done}:1"),
        *(f"memory:{accepted}", "proof:plan", f"memory:{waiting}", f"session:{foreign}"),
        *(f"session:{stuck['session']}", f"proof:{stuck['session']}", "proof:", f"proof:{done}:3"),
        then=[call("program", code=f"print(read('session:{done}').splitlines()[0])")],
    )
    listed, session, step, proof, output, note, file, proposed, theirs, *_, value = told
    assert re.findall(r"session:(\w+)  ", listed)[1:] == [done, stuck["session"]]
    assert "Its answer: Fixed with [secret:API_TOKEN]." in session and "[it was told] The work is not done" in session
    assert "return a - b" in step and "Done already" not in step
    assert ": proven." in proof and "A hidden check passes." in proof and output.endswith("2\tseen-5")
    assert "Deploy on Fridays" in note and file == "[ok] ./proof:plan, lines 1-1 of 1\n1\tA file."
    assert all("does not exist in this project" in it for it in (proposed, theirs))
    assert value.endswith(f"Session {done}: verified. It changed calc.py.") and "UNSEEN" not in "".join(told)

    # What an earlier session had in view may be hidden from this one.
    told = reads(project, f"session:{done}", f"proof:{done}", flags=["--hidden-check", "echo seen-$((2+3))"])
    assert "withheld" in told[0] and "seen-" not in "".join(told)


def test_the_app_completes_a_todo_and_the_agent_follows_it_to_its_proof(project, model):
    project.configure("hidden_checks = ['echo UNSEEN']\n")
    crew = Crew(project)
    crew.new(todo("lexer"), todo("parser", "lexer"))
    crew.script(lexer=[makes("lexer")], parser=[call("read", path="todo:lexer") + makes("parser")])
    assert crew.run().outcome == "verified" and "The todo lexer: done" in crew.told("parser")
    names = (f"todo:{crew.id}/parser", f"proof:{crew.id}/parser", f"todo:{crew.id}", f"proof:{crew.id}")
    calls = [call("read", path=it) for it in (*names, f"todo:{crew.id}/lexre")]
    model.answer(lambda request: say("Seen.") if request.turn else sum(calls[1:], calls[0]))
    with Terminal(project, "--no-check") as app:
        app.shows("Say what to do")
        app.press("Explain @tod")
        app.shows("❯ todo:")
        app.press(TAB, "pars")
        app.shows(f"❯ {names[0]}", "done: TASK-parser.")
        app.press(TAB, ENTER)
        app.shows("Seen.")
    request = model.requests[-1]
    item, proof, goal, acceptance, typo = (it["content"] for it in request.messages if it["role"] == "tool")
    assert f"Explain @{names[0]}" in request.text and "UNSEEN" not in request.text
    assert "After: lexer" in item and "Changed: parser.txt" in item and "Sessions: session:" in item
    assert "`test -f parser.txt` passes (exit 0)" in proof and "Red to green" in proof
    assert f"todo:{crew.id}/lexer  done" in goal and "A hidden check passes." in acceptance
    assert "the nearest is `lexer`" in typo
