"""Goal files and the times in them: what is refused, what is forgiven, and what `export` gives back."""

import datetime
import random
import time
import unicodedata

import pytest

from longstride.errors import UsageError
from longstride.goals import control, files, planning, rules, times
from longstride.goals.state import Goal
from longstride.journal import goal_events as ge
from longstride.journal.store import Kind, Stream
from longstride.settings import Check
from longstride.text import inert
from longstride.workspace.place import Place

CLEAN = '''\
title = "Ship the parser"
checks = ["make test", { command = "make e2e", timeout = "2m", resource = "db" }]
scope = ["src/", "*.md"]
every = "0 3 * * *"
max_steps = 200
max_time = "2h"
slice_time = "10m"

[[todo]]
id = "lexer"
task = """Write the lexer.
Keep it small."""
check = "make lexer"
at = 2030-01-31T09:00:00

[[todo]]
id = "parser"
task = "Write the parser"
after = ["lexer"]
when = { command = "test -e go", allow_hosts = ["example.com"] }
'''


def todo(id, *lines):
    return "\n".join(["[[todo]]", f'id = "{id}"', 'task = "Do it"', *lines, ""])


@pytest.fixture
def read(tmp_path):
    """As `goal new --file` does."""
    (tmp_path / ".git").mkdir()
    place, path = Place(tmp_path, tmp_path, tmp_path / ".git"), tmp_path / "goal.toml"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        control.vet(place, draft := files.read(str(path)))
        return draft

    return read


def goal_of(draft):
    goal = Goal(Stream("g", Kind.GOAL, "/"))
    goal.apply(1, 0, ge.GoalCreated("/", "/", "b", draft.terms, draft.budget, draft.todos))
    return goal


def test_bad_input_is_refused_by_name(read):
    ring = todo("a", 'after = "c"') + todo("b", 'after = "a"') + todo("c", 'after = "b"')
    for content, named in [
        (ring + todo("d"), "wait for each other: a → c → b → a;"),
        (todo("a", 'after = ["A"]'), "`a` comes after itself"),
        (todo("lexer") + todo("b", 'after = ["lexr"]'), "`lexr`, which does not exist; the nearest is `lexer`"),
        (todo("a") + todo(" A"), "two todos have the id `A`"),
        ('titel = "x"', "no key `titel`; the nearest is `title`"),
        ('drop = ["a"]', "no key `drop`; the keys are title"),
        (todo("a", 'afetr = ["b"]'), "in todo `a`, there is no key `afetr`; the nearest is `after`"),
        (todo("a", 'check = { comand = "x" }'), "the check of todo `a`, there is no setting `comand`"),
        (todo("a", 'when = { command = "x", timeuot = 1 }'), "the when of todo `a`, there is no setting `timeuot`"),
        ('checks = [{ command = "x", outsde = true }]', "`outsde`; the nearest is `outside`"),
        ("max_steps = 1\nmax-steps = 2", "`max_steps` is given twice"),
        (todo("a", 'Task = "other"'), "in todo `a`, `task` is given twice"),
        ("title = 3", "`title` is wrong"),
        ("checks = [1]", "`checks[0].command` is wrong"),
        ('checks = [" "]', "`checks[0].command` is wrong. Expected some text"),
        ("max_steps = 0", "`max_steps` is wrong"),
        ("max_cost = nan", "`max_cost` is wrong"),
        ('slice_time = "soon"', "`soon` is not a length of time"),
        ('todo = ["a"]', "todo 1 must be a [[todo]] table"),
        ('[[todo]]\nid = "a"', "in todo `a`, Object missing required field `task`"),
        ('[[todo]]\nid = true\ntask = "x"', "in todo 1, `id` is wrong"),
        ('[[todo]]\nid = "a"\ntask = " "', "the task of todo `a` is empty"),
        (todo("a", "check = false"), "the check of todo `a`, `command` is wrong"),
        (todo("a", "check = []"), "the check of todo `a`, `command` is wrong"),
        (todo("a", "after = [true]"), "in todo `a`, `after[0]` is wrong"),
        (todo("a", 'check = "x\\u0000"'), "NUL"),
        (todo("a", 'scope = ["[z-a]"]'), "the scope `[z-a]`"),
        (todo("a", 'check = { command = "x", allow_hosts = ["a b"] }'), "'a b' is not a host"),
        *((todo(id), "the id of todo 1 must be") for id in ("", "a\\nb", "x" * 101, "(plan)", rules.PULL)),
        (todo("a", 'at = "tomorrow"'), "in todo `a`, `tomorrow` is no time"),
        (todo("a", "at = 09:00:00"), "in todo `a`, `09:00:00` is no time"),
        ('checks = "x"\nevery = "2040-01-01"', "`2040-01-01`, which does not recur"),
        ('checks = "x"\nevery = "0s"', "`0s`, which does not recur"),
        ('every = "1h"', "`every` needs `checks`"),
        ("", "The goal is empty"),
        ("title = ", "not valid TOML"),
        ("title = " + "[" * 5000, "nested too deeply"),
        ('title = "x"'.encode("utf-16"), "not UTF-8"),
        (f"title = '{'x' * 1_000_001}'", "`title` is wrong. Expected `str` of length <= 1000000"),
        (b"#" * (files.LARGEST_FILE + 1), "larger than 16,777,216 bytes"),
        ("a" + ".a" * 100_000 + " = 1", "more than 50 parts"),
        ("[a" + """ . 'a'."\\"".a""" * 100_000 + "]", "more than 50 parts"),
        (todo("a", f'check = "{"x" * 100_001}"'), "more than 100,000 bytes"),
        (todo("a", f'at = "{"0-59," * 100_000}1 * * * *"'), "is no time"),
        (f"scope = {[str(n) for n in range(1001)]}", "a scope has 1,001 lines"),
        (f"scope = '{'x' * 1001}'", "1,000 characters or 6 wildcards"),
        (f"scope = '{'*a' * 7}'", "1,000 characters or 6 wildcards"),
        ("[[todo]]\n" * 20_001, "there are 20,001 todos"),
    ]:
        with pytest.raises(UsageError) as refusal:
            read(content)
        assert named in str(refusal.value)


def test_what_is_no_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "none", "~no-such-user/goal.toml"):
        with pytest.raises(UsageError, match="Cannot read"):
            files.read(str(path))


def test_a_chain_of_ten_thousand_is_read_decided_and_redone(read):
    goal = goal_of(read(todo(0) + "".join(todo(n, f"after = {n - 1}") for n in range(1, 10_000))))
    head = ge.Head("t", "c", "t")
    goal.apply(2, 0, ge.Began(1, "c", head, head, "b"))
    assert rules.decide(goal, rules.World(0)).todo == "0"
    assert rules.redo(goal, "1", "") == [ge.Redone(tuple(map(str, range(1, 10_000))))]
    with pytest.raises(ValueError, match=r"each other: 0 → 9999 → 9998 .* and 9,981 more"):
        rules.graph_with(goal, [ge.Todo("0", "x", after=("9999",))])


def test_other_ways_to_write_a_file_mean_the_same(read):
    shouted = CLEAN.replace("max_steps", "Max-Steps").replace("task", "TASK").replace("command", "Command")
    for content in (
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        shouted.replace('["lexer"]', '" LEXER"').replace('"2h"', '"2H"'),
        CLEAN.replace("[[todo]]", "[[Todo]]", 1),
    ):
        assert read(content) == read(CLEAN)
    assert [(it.id, it.after) for it in read(CLEAN).todos] == [("lexer", ()), ("parser", ("lexer",))]


def test_an_export_reads_back_the_same_and_is_safe_to_print():
    rng = random.Random(0)
    pieces = [*"\"'\\\n\r\t #=[]{}xu\x01\x08\x1b\x7f\x85\x9b\xa0\u200f\u2028\u202e\u2066\ufeff目标🙂\U000e0001"]
    pieces += ['"""', "'''", "\r\n", "\\\n", "\\u0041", "\n[[todo]]\n"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(8)))

    def check():
        plain, command = rng.random() < 0.5, f"{text()}x{text()}"
        return Check(command) if plain else Check(command, text(), True, 10 ** rng.uniform(-6, 12), (text(),))

    for _ in range(200):
        first = ge.Todo('第"1\\', f"{text()}\0{text()}".strip(), check(), scope=("src/", "文档/*"), at="90m")
        second = ge.Todo("b", f"x{text()}".strip(), after=(first.id,), when=check())
        terms = ge.Terms(text(), text(), (check(), check()), setup=text(), every="@daily")
        draft = files.Draft(terms, ge.Budget(max_steps=7, max_cost=rng.random(), slice_time=1e-5), (first, second))
        written = files.written(goal_of(draft))
        assert files.parse(written) == draft
        assert inert(written) == written
        assert not [it for it in written if it != "\n" and unicodedata.category(it) in ("Cc", "Cf", "Zl")]
        assert "第" in written


def test_a_malformed_file_is_only_ever_a_usage_error(read):
    rng, lines, refused = random.Random(0), CLEAN.splitlines(), 0
    keys = [*ge.Terms.__struct_fields__, *ge.Budget.__struct_fields__, *ge.Todo.__struct_fields__, "todo"]
    atoms = ["true", "-1", "0", "inf", "nan", "1e400", "0x" + "f" * 4000, "0001-01-01", "9999-12-31T23:59:59", "{}"]
    atoms += ["09:00:00", "{" + "a." * 1100 + "a = 1}"]
    words = ["", " ", "x", "!", "\\", "[", "[z-a]", "/", "**", "http://[", "9" * 400 + "d", "²", "0 0 30 2 *"]
    atoms += [f"'{it}'" for it in (*words, "*/0 * * * *", "² * * * *", "0 0 L * 5#5", "0 0 * * L", "null")]

    def value():
        kind = rng.choice(["{}", "{}", "{}", "[{}]", "{{ command = 'x', KEY = {} }}"])
        inner = rng.choice(atoms) if kind == "{}" else value()
        return kind.replace("KEY", rng.choice(Check.__struct_fields__[1:])).format(inner)

    for _ in range(600):
        key, changed = rng.choice(keys), list(lines)
        if rng.random() < 0.8:
            changed = [it for it in lines[:-1] if not it.startswith(f"{key} =") or '"""' in it]
            changed.insert(len(changed) if key in ge.Todo.__struct_fields__ else 0, f"{key} = {value()}")
        content = bytearray("\n".join(changed).encode())
        for _ in range(rng.randrange(1, 3) * (changed == lines)):
            content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            draft = read(bytes(content))
        except UsageError as error:
            assert len(str(error)) < 1500
            refused += 1
        else:
            assert files.parse(files.written(goal_of(draft))) == draft
    assert 300 < refused < 590


def test_any_reply_of_a_planner_is_a_plan_or_a_fault_that_it_can_be_told():
    rng, goal, plans = random.Random(0), goal_of(files.parse(CLEAN)), 0
    pieces = ["```", "```toml", " ``` TOML", "Here it is.", todo("new"), todo("LEXER", 'after = "parser"'), "\ud800"]
    pieces += [f"{key} = {it}" for key in ("drop", "retire", "more", "blocked") for it in ("1", "'lexer'", "['x', 2]")]
    for _ in range(500):
        reply = "\n".join(rng.choices(pieces, k=rng.randrange(5)))
        try:
            draft = files.parse(planning._toml_in(reply), goal.todos, over=goal)
            rules.graph_with(goal, draft.todos, draft.drop)
            plans += 1
        except ValueError as fault:
            assert 0 < len(str(fault)) < 500
    assert 50 < plans < 450


@pytest.fixture
def new_york():
    """Gives the moment of a time in UTC. In 2030 the clocks there go forward on 10 March and back on 3 November."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        times.due.cache_clear()
        yield lambda text: datetime.datetime.fromisoformat(f"2030-{text}Z").timestamp()
    time.tzset()
    times.due.cache_clear()


def test_times_hold_when_the_clocks_change(new_york):
    for when, since, due in [
        ("0 9 * * *", "03-09T14:00", "03-10T13:00"),
        ("30 2 * * *", "03-10T05:00", "03-10T07:30"),  # there is no 02:30 that night
        ("30 1 * * *", "11-03T04:00", "11-03T05:30"),  # and there are two of 01:30
        ("30 1 * * *", "11-03T05:30", "11-04T06:30"),
        ("30 1 * * *", "11-03T06:10", "11-04T06:30"),
        ("1d", "03-09T14:00", "03-10T14:00"),
        ("2030-11-03 09:00", "01-01T00:00", "11-03T14:00"),
    ]:
        assert times.due(when, new_york(since)) == new_york(due), (when, since)
    for night, midnight in (("03-10T05:00", "03-11T04:00"), ("11-03T04:00", "11-04T05:00")):
        for moment in range(int(new_york(night)), int(new_york(night)) + 4 * 3600, 420):
            assert moment < times.due("*/10 * * * *", moment) <= moment + 4200
            assert times.midnight_after(moment) == new_york(midnight)


def test_a_time_that_could_be_read_two_ways_is_read_as_meant_or_refused(new_york):
    since = new_york("01-01T05:00")
    for when, due in [
        ("90", "01-01T05:01:30"),
        (" 1H 30m ", "01-01T06:30"),
        ("0 9 2 1 3", "01-02T14:00"),
        ("20300131", "01-31T05:00"),
        ("2030-01-31t09:00z", "01-31T09:00"),
        ("@Daily", "01-02T05:00"),
    ]:
        assert times.due(when, since) == new_york(due), when
    for when in (
        "0900",
        "9 30",
        "1 30m",
        "1893456000",
        "20300101120",
        "01/02/2030",
        "0 0 9 * * *",
        "0 0 30 2 *",
        "-5m",
    ):
        with pytest.raises(ValueError, match="is no time"):
            times.due(when, since)
