import json
import os
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest
from crew import Crew, todo
from playing import play, use, value
from scratch import eventually, needs, processes_with

from longstride.testing import call, edit, say, shell

PEERS = Path(__file__).resolve().parents[2] / ".tools/peers/node_modules/.bin"
PLAIN = Path(__file__).with_name("plain_language_server.py")
ODD = "a b#%41é.py"


def real(project, program):
    if not (PEERS / program).exists():
        pytest.skip(f"{program} is not installed")
    project.env["PATH"] += f"{os.pathsep}{PEERS}"


def plain(project, files, more=""):
    """Its command holds the project's path, so that its process can be told from those of other tests."""
    project.commit(files | {"server.py": PLAIN.read_text(), ".gitignore": "go\n"})
    command = f"{sys.executable} -IS server.py {project.folder}"
    project.configure(f'language_servers = {{".w" = {json.dumps(command)}}}\n{more}')
    return f"server.py {project.folder}"


def errors(step, path):
    """What is told of this edit, however late. A lookup takes its turn with the server, so two leave nothing behind."""
    told = [(yield step), (yield use("symbols", path=path) + use("symbols", path=path, query=os.urandom(4).hex()))]
    told.append((yield use("symbols", path=path, query=os.urandom(4).hex())))
    return [line for text in told for part in text.split("[errors]")[1:] for line in _listed(part)]


def _listed(part):
    return part.partition("\n[")[0].splitlines()[1:]


@pytest.mark.real
def test_pyright_tells_of_new_errors_finds_names_and_renames_them(project):
    real(project, "pyright-langserver")
    shop = (
        'def old() -> int:\n    return "wrong"\n\n\nclass Cart:\n    def total(self, tax: int) -> int:\n'
        "        return tax\n\n\ndef total() -> int:\n    return 0\n"
    )
    odd = '\ufefffrom shop import Cart\r\n# total \udcff\r\nx = "😀😀" and Cart().total(1)\ny = 2\r\n'
    odd = odd.encode(errors="surrogateescape")
    project.commit({"shop.py": shop, ODD: odd, "rates.py": "RATE = 1\n", ".gitignore": "made.py\n"})
    project.write({"made.py": "A = 1\n"})

    def story():
        assert "See also `definition(name)`" in (yield call("use", query="symbols"))
        yield call("read", path=ODD)
        head = "import made\nimport rates\n\nN: int = rates.RATE + made.A\nprint(missing)\n"
        new = yield from errors(edit("shop.py", "def old", f"{head}def old"), "shop.py")
        assert new == ['shop.py:5: "missing" is not defined']

        yield shell("echo 'FEE = 1' >> rates.py; echo 'B = 2' >> made.py; sed -i 's/missing/N/' shop.py")
        mended = edit("shop.py", "print(N)", "print(N, unknown)") + edit("shop.py", "unknown", "rates.FEE, made.B")
        assert (yield from errors(mended, "shop.py")) == []

        [caller] = yield from errors(edit("shop.py", "tax: int", "tax: int, fee: int"), "shop.py")
        assert caller == f'{ODD}:3: Argument missing for parameter "fee"'

        assert "Cart.total at shop.py:11, total at shop.py:15" in (yield use("references", name="total"))
        assert "is not on line 1 of shop.py, but on 11, 15" in (
            yield use("definition", name="total", path="shop.py", line=1)
        )
        defined, used, outline = yield from value(
            f"[definition('total', path={ODD!r}, line=3), references('Cart.total'), symbols('shop.py', 'cart')]"
        )
        assert defined == [{"path": "shop.py", "line": 11, "text": "def total(self, tax: int, fee: int) -> int:"}]
        assert [(it["path"], it["line"]) for it in used] == [(ODD, 3), ("shop.py", 11)]
        assert [(it["kind"], it["name"], it["end_line"]) for it in outline] == [
            ("class", "Cart", 12),
            ("method", "Cart.total", 12),
        ]
        assert "not the project's to change" in (yield use("rename", name="print", to="say", path="shop.py", line=5))
        told = yield use("rename", name="Cart.total", to="gross")
        assert told.startswith(
            f"[ok] renamed total in 2 files: {ODD}, shop.py\n`total` still stands at {ODD}:2, shop.py:15."
        )

    assert sorted(play(project, story).result["changed"]) == [ODD, "rates.py", "shop.py"]
    assert (project.root / ODD).read_bytes() == odd.replace(b").total", b").gross")


@pytest.mark.real
def test_typescript_under_landlock_from_the_project_s_own_folder(project):
    needs("landlock")
    if not (PEERS / "typescript-language-server").exists():
        pytest.skip("typescript-language-server is not installed")
    main = 'import { add } from "./sum";\nconst old: string = 1;\nconst s = "\u2028😀", n = add(1, 2);\n'
    options = {"compilerOptions": {"strict": True, "lib": ["es5"], "types": []}}
    project.commit(
        {
            "sum.ts": "export function add(a: number, b: number) {\n  return a + b;\n}\n",
            "main.ts": main,
            "tsconfig.json": json.dumps(options),
        }
    )
    (own := project.root / "node_modules/.bin").mkdir(parents=True)
    (own / "typescript-language-server").symlink_to(PEERS / "typescript-language-server")

    def story():
        new = yield from errors(edit("main.ts", "const old", 'add("1", 2);\nconst old'), "main.ts")
        assert new == ["main.ts:2: Argument of type 'string' is not assignable to parameter of type 'number'."]
        yield shell("echo 'export const one = 1;' >> sum.ts; echo 'export const two = 2;' > two.ts")
        imports = 'import { one } from "./sum";\nimport { two } from "./two";\nadd(one, two)'
        assert (yield from errors(edit("main.ts", 'add("1", 2)', imports), "main.ts")) == []
        assert (yield use("definition", name="add")).startswith("[ok] found 1 definition\nsum.ts\n1\texport function")
        renamed = yield from value("rename('add', 'plus', path='main.ts', line=6)")
        assert renamed["changed"] == ["main.ts", "sum.ts"] and renamed["left"][0] == "calc.py:1"

    play(project, story, "--sandbox", "landlock")
    assert project.read("main.ts").endswith('"\u2028😀", n = plus(1, 2);\n') and "{ plus }" in project.read("main.ts")


def test_only_new_errors_are_told_within_bounds_and_late_ones_with_a_later_result(project):
    marker = plain(project, {"a.w": "bad\nmiddle\nbad meh\n"})
    project.write({".env": "API_TOKEN=bad_4f9a8c7e1d2b\n"})

    def story():
        assert not processes_with(marker)
        yield call("read", path="a.w")
        eventually(lambda: processes_with(marker))
        assert (yield from errors(edit("a.w", "middle", "meh\nbad\nmiddle"), "a.w")) == ["a.w:3: no bad"]
        assert (yield from errors(edit("a.w", "bad meh", "still bad"), "a.w")) == []
        assert (yield edit("a.w", "middle", "WAIT WRITE bad2")) == "[ok] edited a.w at line 4"
        assert (yield from errors(shell("touch go"), "a.w")) == ["a.w:4: no bad2", "a.w:1: cannot write"]
        many = call("program", code="write('b.w', 'bad_4f9a8c7e1d2b ' * 12)")
        new = yield from errors(many, "a.w")
        assert new == ["b.w:1: no [secret:API_TOKEN]"] * 10
        yield shell("for n in {1..32}; do echo 'one two' > $n.w; done")
        assert (yield from errors(use("rename", name="one", to="two", path="1.w"), "a.w")) == []
        for said in ("12 new errors; the first 10", "already used in 1.w", "2 changed files went unchecked"):
            assert said in project.model.requests[-1].text

    play(project, story)
    assert not processes_with(marker) and not project.has("written")


def test_a_server_that_misbehaves_holds_up_no_edit_and_is_given_up(project):
    marker = plain(project, {"a.w": "fine\n", "b.h": "fine\n"})
    settings = (project.state / "config.toml").read_text()
    project.configure(
        settings.replace("{", '{c = "no-such-server", pyhton = "", ".v" = ' + settings.split("= ")[2][:-2] + ", ")
    )

    def story():
        assert (yield call("write", path="a.v", content="HANG")) == "[ok] created a.v, 1 line"
        assert (yield edit("a.v", "HANG", "HANG " + "x" * 200_000)) == "[ok] edited a.v at line 1"
        assert (yield edit("b.h", "fine", "bad")) == "[ok] edited b.h at line 1"
        told = yield use("symbols", path="b.h")
        assert "did not start: it ended with exit 127" in told and "no-such-server: command not found" in told
        for word, why in {"DIE": "exit 1 (out of luck)", "BABBLE": "not the protocol", "FLOOD": "a flood"}.items():
            yield shell(f"echo {word} > a.w")
            assert why in (yield use("symbols", path="a.w"))
        assert (yield edit("a.w", "FLOOD", "bad")) == "[ok] edited a.w at line 1"
        assert (yield use("symbols", path="a.w")).endswith("sent a flood of messages. It stays off. Use `search`.")

    run = play(project, story)
    assert (run.out + run.err).count("stays off for this run") == 2 and "`pyhton` is no language" in run.out + run.err
    assert not processes_with(marker)


def test_a_rename_passes_the_policy_and_hooks_for_each_file_and_is_all_or_nothing(project):
    hooks = (
        '[[hooks]]\non = "before_tool"\ntools = "edit"\ncommand = "! grep -q b.w.*guarded || exit 2"\n'
        '[[hooks]]\non = "after_tool"\ntools = "edit"\ncommand = "echo $STRIDE_FILE >> ../edited"\n'
    )
    old = {"a.w": b"\xef\xbb\xbffun one\r\ncaf\xe9\n", "b.w": b"one \xff\r\n"}
    new = {name: content.replace(b"one", b"two") for name, content in old.items()}
    plain(project, old, hooks)
    project.write({"outside.w": "", "project/.git/hooks/w.w": ""}, under=project.folder)

    def files():
        return {name: (project.root / name).read_bytes() for name in old}

    refused = [use("rename", name="one", to=to) for to in ("to_outside", "to_hook", "guarded", "1 x")]
    assert project.run(*refused, use("rename", name="one", to="two"), flags=["--mode", "ask"]).outcome == "waiting"
    assert all("Nothing was renamed: it would change" in project.told(n) for n in (1, 2))
    assert "hook blocked this" in project.told(3) and "is not a name" in project.told(4) and files() == old
    [gate] = project.stride("inbox", "--json").json
    assert "a.w and change" in gate["question"].replace(",", " and") and "+two" in gate["detail"]
    assert project.answer("allow").result["changed"] == ["a.w", "b.w"] and files() == new
    assert (project.folder / "edited").read_text().split() == [str(project.root / name) for name in old]

    # As a crash between the two files would have left it.
    with sqlite3.connect(project.state / "journal/journal.db") as db:
        [(seq, stream)] = db.execute("SELECT max(seq), stream FROM events WHERE type = 'effect_ended'")
        db.execute("DELETE FROM events WHERE seq >= ? AND stream = ?", (seq, stream))
        last = "(SELECT hash FROM events WHERE seq = ?1 AND stream = ?2)"
        db.execute(f"UPDATE streams SET length = ?1, hash = {last} WHERE id = ?2", (seq - 1, stream))
    project.write({"b.w": old["b.w"]})
    project.resume()
    assert project.told().startswith("[ok] renamed one in 2 files") and files() == new


def test_a_todo_s_server_sees_its_checkout(project):
    plain(project, {"a.w": "fun one\n"})
    crew, lookups = Crew(project), [use("symbols", query=query) for query in ("t", "tw", "two")]
    crew.script(a=[edit("a.w", "one", "one bad"), use("rename", name="one", to="two"), *lookups])
    crew.new(todo("a", check="grep -q two a.w"))
    crew.run()
    text = project.model.requests[-1].text
    assert "a.w:1: no bad" in text and "1-1\tfunction two" in project.told() and project.read("a.w") == "fun one\n"


def test_an_untrusted_project_names_no_server_and_none_is_installed_here(project):
    project.commit({".stride/config.toml": 'language_servers = {python = "touch ran"}\n', "a.rs": "", "a.go": ""})
    assert not any(shutil.which(it, path=project.env["PATH"]) for it in ("pyright-langserver", "gopls", "clangd"))
    run = project.run(use("symbols", path="calc.py") + use("symbols", path="a.rs"), say("Done."))
    assert "No python language server" in project.told() and "not trusted to set language_servers" in run.out + run.err
