import signal

from scratch import eventually
from team import events

import longstride
from longstride.testing import call


def program(code):
    return call("program", code=code)


def test_tools_are_functions_and_only_what_is_printed_comes_back(project):
    project.commit(
        {"big.txt": "filler\n" * 5000 + "42\n", "dos.txt": b"\xef\xbb\xbf1\r\n2\r\n", "old.txt": b"caf\xe9\n"}
    )
    project.write({".env": "API_TOKEN=hunter2hunter2\n"})
    code = """
import base64, re
print(read("big.txt").split()[-1], read(path="calc.py") == read("calc.py"), read("dos.txt").split("\\n"))
print(search(pattern="a - b"), [it["path"] for it in search(glob="*_calc.py")], read("big.txt", tail=1))
print(shell("echo out; exit 3"), len(shell("seq 20000")["output"].split()))
write("dos.txt", read("dos.txt") + "3\\n")
edit(path="calc.py", old="a - b", new="a + b")
print(base64.b64encode(read(".env").encode()) == base64.b64encode(b"API_TOKEN=[secret:API_TOKEN]\\n"))
for attempt in (lambda: read("nowhere"), lambda: write("old.txt", read("old.txt")), lambda: open("x", "w")):
    try:
        attempt()
    except Exception as error:
        print(type(error).__name__, str(error)[:40])
print(use("recall", {"query": "nothing"}))
"""
    run = project.run(call("read", path="calc.py"), program(code))
    told = project.told()
    assert told.splitlines()[1:] == [
        "42 True ['1', '2', '']",
        "[{'path': 'calc.py', 'line': 2, 'text': '    return a - b'}] ['tests/test_calc.py'] 42",
        "",
        "{'exit_code': 3, 'output': 'out\\n'} 20000",
        "True",
        "FileNotFoundError nowhere does not exist. `search` finds f",
        "RuntimeError old.txt has bytes that are not UTF-8, wh",
        "PermissionError `open` reaches nothing from here. Use `r",
        "found 0 notes",
    ]
    assert (run.result["steps"], run.result["changed"]) == (3, ["calc.py", "dos.txt"])
    assert (project.root / "dos.txt").read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n3\r\n"
    assert project.stride("undo").code == 0 and project.git("status", "--porcelain") == ""


def test_an_error_names_its_line_and_what_had_run(project):
    project.run(
        program("write('a.txt', 'a')\nprint('so far')\nread('calc.py')\n{}['k']"),
        program("write('b.txt', 'b')\ndef broken(:"),
        program("x = 'a' * 10**10"),
        program("while True: print('x' * 100_000)"),
        program("import subprocess"),
        program("agent(task='Work')"),
        program("print('é' * 50_000)"),
        program("2**20000"),
    )
    first, syntax, memory, flood, module, nested, long = (project.told(n) for n in range(1, 8))
    assert first.startswith("[failed] Line 4") and "KeyError" in first and "so far" in first
    assert "1 write, 1 read" in first and "line 1: write" in first
    assert "Line 2" in syntax and "SyntaxError" in syntax and not project.has("b.txt")
    assert "256 MB" in memory and "printed more than" in flood and len(flood) < 14_000
    assert "among them re, json" in module and "cannot start programs or agents" in nested
    assert len(long.encode()) < 13_000 and "output:" in long and "too large" in project.told()


def test_an_endless_loop_is_stopped_however_it_is_guarded(project, monkeypatch):
    monkeypatch.setattr("longstride.agent.interpreter.SECONDS", 0.2)
    monkeypatch.setattr("os.environ", project.env)
    project.model.script(program("write('a', '')\nwhile True:\n    try: pass\n    except BaseException: pass"))
    assert longstride.run("Work", cwd=project.root, no_check=True).changed == ["a"]
    assert "After line 1" in project.told() and "Is a loop endless?" in project.told()


def test_each_call_passes_the_policy_and_the_hooks(project):
    project.configure('[[hooks]]\non = "before_tool"\ntools = "edit"\ncommand = "echo never >&2; exit 2"\n')
    code = """
import random, time
mark = f"{random.random()} {time.time()}"
before = read("calc.py")
shell(f"echo {mark} >> log; echo >> calc.py")
for step in (lambda: shell("echo no >> log"), lambda: edit("calc.py", "a - b", "a + b")):
    try:
        step()
    except RuntimeError:
        print("refused")
print(before.endswith("b\\n"), read("log") == mark + "\\n")
"""
    assert project.run(program(code), flags=("--mode", "ask")).outcome == "waiting"
    assert project.answer("allow").outcome == "waiting"
    assert project.answer("deny", "not that").outcome == "unverified"
    told = project.told()
    assert "refused\nrefused\nTrue True" in told and "not that" in told and "never" in told
    assert len(project.model.requests) == 2


def test_a_crash_repeats_no_effect_and_an_interruption_says_what_ran(project):
    code = """
shell("echo first >> log")
for _ in range(2):
    try:
        shell("echo lost >> log; sleep 7701")
    except RuntimeError:
        pass
shell("echo last >> log")
while True: pass
"""
    project.model.script(program(code))
    process = project.launch("run", "Work", "--no-check")
    eventually(lambda: project.has("log") and "lost" in project.read("log"))
    process.kill()
    process.wait()
    process = project.launch("resume", "--json")
    eventually(lambda: events(project, "effect_ended") == 3)
    process.send_signal(signal.SIGINT)
    assert project.finish(process).outcome == "cancelled"
    assert project.resume("--message", "Stop that").outcome == "unverified"
    assert project.read("log") == "first\nlost\nlast\n"
    assert "interrupted the program" in project.told() and "[unknown]" in project.told()


def test_the_single_profile_has_no_programs(project):
    project.run(program("write('a.txt', 'a')"), flags=("--profile", "Single"))
    assert "program" not in project.model.requests[0].tools and not project.has("a.txt")
    assert "no profile" in project.run(flags=("--profile", "single,programs")).err
