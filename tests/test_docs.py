"""What the manual shows exists, and what it tells the reader to type works.

Each command of an `sh` block is typed here, in order, in a scratch project with a scripted model. One that cannot be
says why in a comment, such as `# needs a key`. On a block's first line, that comment holds for the whole block.
"""

import re
import shlex
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from crew import makes, plan, todo
from manual import CHECKOUT, PAGES, Page, flags_by_command, is_plain, page, unknown_in
from scratch import FIX
from served import Served
from terminal import Terminal

from longstride.testing import call, edit, say, shell

RUN_BY = {"scripts/test": ".ci/run", "uv tool install .": "tests/test_install.py"}
"""From the start of a command to the file that runs it."""
FLAGS_OF_OTHERS = {"--ak", "--bail", "--lf"}
FOLLOWED = set()
ADD = "def add(a, b): return a + b"


def to_type(name):
    """Its blocks, less what is marked or run elsewhere."""
    blocks = page(name).blocks
    blocks = [[it.text for it in block if not (it.marked or it.text.startswith(tuple(RUN_BY)))] for block in blocks]
    return list(filter(None, blocks))


def test_every_command_is_run_or_says_what_it_needs():
    assert {name: to_type(name) for name in PAGES if to_type(name) and name not in FOLLOWED} == {
        "README.zh-CN.md": to_type("README.md")
    }, "follow that page in a test here, or end the command with a comment like `# needs a key`"
    assert [it for name in PAGES for it in page(name).disguised] == [], "a block of commands is ```sh"
    assert [start for start, file in RUN_BY.items() if start not in (CHECKOUT / file).read_text()] == []


def test_the_readmes_have_the_same_commands_and_links_and_index_the_whole_manual():
    english, chinese = page("README.md"), page("README.zh-CN.md")
    assert chinese.blocks == english.blocks
    assert {*chinese.links} - {"README.md"} == {*english.links} - {"README.zh-CN.md"}
    assert "README.md" in chinese.links and "README.zh-CN.md" in english.links
    assert [name for name in PAGES if name.startswith("docs/") and name not in english.links] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for name in PAGES:
        for link in (it for it in page(name).links if "://" not in it):
            path, _, anchor = unquote(link).partition("#")
            target = (CHECKOUT / name).parent / path if path else CHECKOUT / name
            if not target.exists() or (anchor and anchor not in page(target).anchors):
                broken.append((name, link))
    assert broken == []


def test_every_command_and_flag_that_the_docs_or_the_messages_name_exists():
    mentions = [(name, it) for name in PAGES for it in page(name).mentions]
    for file in (it for it in CHECKOUT.glob("src/**/*") if it.suffix in (".py", ".md", ".js")):
        mentions += [(file.name, it) for it in re.findall(r"`(stride [^`\\\n]*)", file.read_text())]
    assert [(name, it) for name, it in mentions if unknown_in(it)] == []

    known = FLAGS_OF_OTHERS.union(*flags_by_command().values())
    known |= {it for file in CHECKOUT.glob("benchmarks/*.py") for it in re.findall(r'"(--[\w-]+)"', file.read_text())}
    spans = [(name, it) for name in PAGES for it in page(name).spans if it.startswith("--")]
    assert [(name, it) for name, it in spans if {*re.findall(r"(?<!\S)--[\w-]+", it)} - known] == []

    listed = {it.split()[1] for it in page("docs/commands.md").mentions}
    assert {words[0] for words in flags_by_command() if words} - listed == {"harbor-trial"}


def test_a_page_that_is_wrong_is_seen_to_be():
    wrong = Page(
        "`stride goal ran` `stride run X --chek 'a --b'` `stride -x` `stride goal run [--jobs N]`\n\n"
        "| `stride workflow …` | does |\n|-|-|\n| `stop` | `other` |\n\n"
        "```sh\na '# needs b'  # which needs no key\nb  # and more; needs a key\nstride undo \\\n --force\n```\n"
        "```\nhidden\n```\n```text\nstride run\n```\n"
    )
    unknown = [it for mention in wrong.mentions for it in unknown_in(mention)]
    assert unknown == ["goal ran", "--chek", "-x", "--force", "workflow stop"]
    assert [it.marked for it in wrong.blocks[0]] == [False, True, False] and len(wrong.disguised) == 2


class Reader:
    def __init__(self, project, name):
        self.project, self.name = project, name
        project.commit({"conftest.py": ""})  # by which a bare `pytest` finds calc.py
        project.env["TMPDIR"] = str(project.home)
        project.model.answer(_capable)

    def follows(self, stand_ins=None, *, exits=None, shell=()):
        """Gives all that was printed.

        `stand_ins` replace the page's examples of ids and addresses, with a text or with what a function gives then.
        `exits` are the codes other than 0, by command. Of other commands than `stride`, only those that start with one
        of `shell` are run.
        """

        def real(example):
            return it() if callable(it := stand_ins[example[0]]) else str(it)

        said = ""
        for block in to_type(self.name):
            assert [it for it in block if not it.startswith(("stride", *shell))] == [], "nothing runs these"
            for command in block if all(map(is_plain, block)) else ["\n".join(["set -eo pipefail", *block])]:
                code = (exits or {}).get(command, 0)
                if stand_ins:
                    command = re.sub("|".join(map(re.escape, stand_ins)), real, command)
                said += self._types(command, code) if is_plain(command) else self.project.sh(command)
        return said

    def latest(self):
        return self.project.stride("sessions", "--json").json[0]["session"]

    def gate(self):
        return self.project.stride("inbox", "--json").json[0]["id"]

    def _types(self, command, code):
        words = shlex.split(command)[1:]
        if not words or (words[0] not in ("-p", "--version") and (words[0],) not in flags_by_command()):
            with Terminal(self.project, *words) as app:
                app.shows("verified" if words else "compatible/scripted")
                app.quit()
            return ""
        if words == ["serve"]:
            server = self.project.launch("serve", "--port", 0)  # the usual one may be in use
            address = server.stdout.readline().decode()
            server.send_signal(signal.SIGTERM)
            assert address.startswith("http://127.0.0.1:"), self.project.finish(server).err
            return address
        done = self.project.stride(*words)
        assert done.code == code, f"{command}\n{done.out}{done.err}"
        return done.out + done.err


def _capable(request):
    if "You plan this goal" in request.text:
        return plan(todo("export"), title="CSV export", checks=["test -f export.txt"])
    if "Your angle is" in request.text:
        return say('{"findings": [], "obstacle": ""}')
    if request.turn or "edit" not in request.tools:
        return say("Done.")
    return makes("export") if "TASK-export" in request.text else shell(f"echo '{ADD}' > calc.py")


@pytest.fixture
def reader(request, project):
    return Reader(project, request.param)


def reads(*names):
    FOLLOWED.update(names)
    return pytest.mark.parametrize("reader", names, indirect=True)


@reads("README.md")
def test_the_readme_leads_from_the_demo_to_an_applied_goal(project, reader):
    with_no_model = f"STRIDE_MODEL= STRIDE_BASE_URL= {shlex.quote(str(CHECKOUT))}/scripts/demo 2>&1"
    said = reader.follows({"scripts/demo": with_no_model}, shell=["scripts/demo"])
    assert "changed: bill.py" in said and f"+{ADD}" in said and project.has("export.txt")


@reads("docs/install.md", "docs/goals.md", "docs/dashboard.md", "docs/upkeep.md")
def test_a_page_works_as_it_stands(project, reader):
    project.env["EDITOR"] = "true"
    reader.follows()


@reads("docs/app.md")
def test_the_ways_into_the_app(project, reader):
    project.configure("no_check = true\n")
    reader.follows({"SESSION": reader.latest})


@reads("docs/models.md")
def test_a_server_of_one_s_own(project, reader):
    project.configure("no_check = true\n")
    reader.follows({"http://127.0.0.1:8080/v1": project.model.base_url})
    assert project.model.requests[0].body["model"] == "my-model"


@reads("docs/adaptation.md")
def test_adaptation_with_no_evidence_yet(project, reader):
    project.configure("no_check = true\n")
    assert "No profile has evidence" in reader.follows(exits={"stride adapt promote": 1, "stride adapt rollback": 1})


@reads("docs/authority.md")
def test_a_gate_is_answered(project, reader):
    assert project.run(FIX, flags=["--mode", "ask"]).outcome == "waiting"
    reader.follows({"3f2a": reader.gate()[:4]})
    assert "a + b" in project.read("calc.py")


@reads("docs/proof.md")
def test_a_changed_test_is_approved(project, reader):
    project.model.script(call("read", path="tests/test_calc.py") + edit("tests/test_calc.py", "== 5", "== -1"))
    first = to_type(reader.name)[0][0]
    assert "verified" in reader.follows({"GATE": reader.gate}, exits={first: 3}).rpartition("Answered.")[2]


@reads("docs/verify.md")
def test_one_s_own_change_is_verified(project, reader):
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.write({"calc.py": ADD})
    assert "unverified" not in reader.follows()


@reads("docs/undo.md")
def test_steps_are_undone_and_forked(project, reader):
    project.run(*map(makes, "abcde"))
    reader.follows()
    assert not project.has("e.txt")


@reads("docs/strides.md", "docs/public-benchmarks.md")
def test_a_session_is_reported_and_exported(project, reader):
    session = project.run(FIX).result["session"]
    reader.follows({"3fa9": session[:4], "b71c": session})


@reads("docs/telemetry.md")
def test_spans_reach_a_collector(project, reader):
    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.end_headers()

    session = project.run(FIX).result["session"]
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        said = reader.follows({"localhost:4318": f"127.0.0.1:{server.server_port}", "3fa9": session}, shell=["export"])
        server.shutdown()
    assert said.count("Sent ") == 2


@reads("docs/memory.md")
def test_a_note_s_life(project, reader):
    project.write({"cart.py": ""})
    assert "whole cents" in reader.follows({"7c1e": lambda: project.stride("memory", "--json").json[0]["id"]})


@reads("docs/workflows.md")
def test_the_example_workflow_and_a_built_in_one(project, reader):
    project.write({"audit.py": page(reader.name).fenced("python")[0]})
    project.configure("no_check = true\n")
    assert '"verdict": "clean"' in reader.follows()


@reads("docs/optimize.md")
def test_a_number_is_optimized_and_the_result_taken(project, reader):
    def commits():
        return re.search(r"--binary (\w+ \w+)", project.stride("optimize", "--show").out)[1]

    project.commit({"bench.py": "print(open('cost').read())\n", "cost": "100", "calc.py": ADD})
    project.model.script(shell("echo 50 > cost"))
    reader.follows({"afce0e7768 c997b1b42a": commits}, shell=["git diff-tree"])
    assert project.read("cost") == "50\n"


@pytest.mark.real
@reads("docs/api.md")
def test_a_shell_script_hands_over_work(project, reader):
    if not (shutil.which("curl") and shutil.which("jq")):
        pytest.skip("curl and jq are not both installed")
    served = Served(project)
    stand_ins = {"http://127.0.0.1:7433": served.origin, "/srv/shop": project.root}
    assert '"outcome": "verified"' in reader.follows(stand_ins, shell=["TOKEN=", "api", "id="])
    served.stop()
