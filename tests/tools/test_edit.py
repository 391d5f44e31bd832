import os
import stat
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longstride.testing import call, edit, shell
from longstride.tools.changes import Target
from longstride.tools.edit import Edit
from longstride.tools.registry import ToolError


def test_every_byte_outside_an_edit_survives(project):
    cases = {
        "crlf": (b"a\r\nb\r\nc", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc"),
        "mixed": (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nC\nd", b"a\r\nb\nC\r\nd\n"),
        "last-line": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        "mark": (b"\xef\xbb\xbfx = 1\n\n\n", "x = 1", "x = 2", b"\xef\xbb\xbfx = 2\n\n\n"),
        "gbk": ("# 中文\nx = 1\n".encode("gbk"), "x = 1", "x = 2", "# 中文\nx = 2\n".encode("gbk")),
        "literal": (b"x = 1\\\ny", "1\\\ny", r"\g<0> $1 \n", rb"x = \g<0> $1 \n"),
        "overlap": (b"aaa", "aa", "b", b"aaa"),
    }
    project.write({name: case[0] for name, case in cases.items()})
    project.run(*(edit(name, old, new) for name, (_, old, new, _) in cases.items()))
    assert {name: (project.root / name).read_bytes() for name in cases} == {name: it[3] for name, it in cases.items()}


@settings(derandomize=True, max_examples=300, deadline=None)
@given(*[st.text("ab\n", max_size=8)] * 3, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_is_a_literal_replacement_in_either_style_of_line_end(text, old, new, end):
    text = f"first\n{text}"
    tool = Edit(path="f", old=old, new=new, all=True)
    target = Target(Path("f"), "f", text.replace("\n", end))
    if not old or old == new or old not in text:
        with pytest.raises(ToolError):
            tool.change(None, target)
    else:
        assert tool.change(None, target).new == text.replace(old, new).replace("\n", end)


def test_modes_and_links_survive(project):
    project.write({"run.sh": "echo 1\n", "real": "1", "one": "1"})
    (project.root / "run.sh").chmod(0o750)
    (project.root / "link").symlink_to("real")
    os.link(project.root / "one", project.root / "two")
    project.run(edit("run.sh", "1", "2") + edit("link", "1", "2") + edit("one", "1", "2"))
    assert stat.S_IMODE((project.root / "run.sh").stat().st_mode) == 0o750
    assert (project.root / "link").is_symlink() and project.read("real") == project.read("two") == "2"


def test_a_failed_match_explains_itself(project):
    project.write({"f.py": "def f():\n\treturn 1\n\nx = 0\nx = 0\n"})
    olds = ("def f():\n    return 1", "def f():\n\treturn 11", "x = 0", "4\tx = 0", "zzzzzz")
    project.run(*(edit("f.py", old, "new") for old in olds))
    assert "only in whitespace:\n1\tdef f():\n2\t\treturn 1" in project.told(1)
    assert "nearest lines are:\n1\tdef f():" in project.told(2)
    assert "(line 4, 5)" in project.told(3) and "line numbers" in project.told(4) and "Nothing" in project.told(5)


def test_calls_of_one_reply_build_on_each_other(project):
    batch = call("write", path="a/b/new.txt", content="one") + edit("a/b/new.txt", "one", "two")
    project.run(batch + call("read", path="a/b/new.txt") + call("write", path="a/b/new.txt", content="three"))
    assert "1\ttwo" in project.told() and project.read("a/b/new.txt") == "three"


@pytest.mark.parametrize("look", [call("read", path="calc.py"), shell("cat calc.py")])
def test_a_write_over_the_user_s_save_is_refused_until_it_is_read(project, look):
    write = call("write", path="calc.py", content="the model's\n")

    def user_saves(request):
        project.write({"calc.py": "the user's\nx = 1\n"})
        return write

    project.run(look, user_saves, call("read", path="calc.py"), write)
    assert "changed since you last saw it" in project.told(2) and "the user's" in project.told(3)
    assert project.read("calc.py") == "the model's\n"


def test_an_edit_does_not_count_as_seeing_the_user_s_save(project):
    def user_saves(request):
        project.write({"calc.py": project.read("calc.py") + "# the user's\n"})
        return edit("calc.py", "a - b", "a + b")

    project.run(call("read", path="calc.py"), user_saves, call("write", path="calc.py", content=""))
    assert project.read("calc.py").endswith("a + b\n# the user's\n")


def test_a_rewritten_file_keeps_its_mark_and_line_ends(project):
    project.write({"a.bat": b"\xef\xbb\xbfone\r\n"})
    project.run(call("write", path="a.bat", content="two\nthree\n"))
    assert (project.root / "a.bat").read_bytes() == b"\xef\xbb\xbftwo\r\nthree\r\n"


def test_a_quick_edit_of_the_same_size_is_not_hidden_by_old_bytecode(project):
    show = shell("python -c 'import calc; print(calc.add(2, 3))'")
    project.run(edit("calc.py", "a - b", "a * b") + show + edit("calc.py", "a * b", "a + b") + show)
    assert project.told().endswith("exit 0\n5")
