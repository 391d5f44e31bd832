"""Reading shell commands. Only commands judged read-only are ever run, and every write here aims at scratch."""

import os
import random
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longstride.policy.shell import Reading, grant_prefix, matches_prefix, read_command

CORPUS = tomllib.loads((Path(__file__).parents[2] / "benchmarks/corpus/commands.toml").read_text())
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def table(text):
    """One command a line; ⏎ stands for a line break inside one."""
    return [line.replace("⏎", "\n") for line in text.strip().splitlines()]


READ_ONLY = table(r"""
ls -la
/bin/ls src
cat calc.py 'two words.txt' two\ words.txt "ünï.txt"
cat ../added/notes.txt {work}/calc.py src/../calc.py inner/a.py
cat<calc.py
head -5 calc.py|tail -n1;wc -l *.py src/[a-c].py
ls 2>/dev/null src >/dev/null 2>&1
ls &>/dev/null || echo no >&2
ls {src,tests} src/{a,b}.py
ls \⏎  src # rm calc.py
grep -rn '/etc/passwd' --include='*.py' .
grep -e /api -A3 "add$" calc.py
rg -n 'a|b' -g '!tests' src
sed -n '1,20p;/^def /,/^$/{p}' calc.py
sed -E -e 's/(a)[0-9]+/\1/g' -e 's|/|-|' calc.py
awk -F: 'NR > 1 { print $1 }' calc.py
jq -r --arg k v '.env[$k]' data.json
cut -d/ -f1 calc.py | sort -t/ -k1 -u | uniq -c | tr -d '/'
cut -d$'\t' -f1 calc.py
find . -name '*.py' -not -path './.git/*' -print
find . -type f \( -name '*.py' -o -name '*.md' \) -exec grep -l add {} +
find src -type f -print0 | xargs -0 wc -l
ls | xargs echo
diff <(sort calc.py) <(cat src/a.py)
echo "on $(git branch --show-current) in $PWD, `ls`" $PATH ${USER:-me} $?
echo 'rm -rf .git > x' "\$(rm x)"
printf '%s\n' a "$name"
cat <<'EOF'⏎$(rm calc.py)⏎EOF
grep a <<< "a b"
cd src && cat ../calc.py
cd src; ls; cd ..; ls
ls && cd src && ls
(cd src && ls); cat calc.py
for f in *.py src/*.py; do echo "== $f"; head -1 "$f"; done
while read -r line; do echo "$line"; done < calc.py
if [ -f calc.py ]; then cat calc.py; elif [[ -d src ]]; then ls; else ! true; fi
[ -n "$name" ] && { echo a; echo b; }
count=$(wc -l < calc.py); echo "$count"
LC_ALL=C sort calc.py
env LC_ALL=C timeout 5 nice -n 1 command cat calc.py
bash -c 'ls | sh -c "wc -l"'
set -euo pipefail; pwd; which git; command -v git; sleep 0
python3 --version; git --version
git status --short; git diff HEAD -- calc.py; git --no-pager log -3 --format='%h %s' -S'a + b'
git -C src show HEAD:calc.py; git blame -L1,1 calc.py; git grep -n add
git branch -avv; git branch --list 'f*'; git tag; git tag -l; git stash list; git remote -v; git reflog -3
git config user.name; git config --get core.bare; git rev-parse --show-toplevel; git ls-files
""")

WRITES_OR_RUNS = table(r"""
echo x>new
echo x 2>>new
echo x >|new
echo x >&new
echo x &>new
echo x 1<>new
>new
>new ls
{ ls; } >new
echo x 1<calc.py >/dev/stdout
sort >/dev/null -o new calc.py
ls && sort 2>&1 -o new calc.py
sort <<E -o new⏎a⏎E
sort -\⏎o new calc.py
sort "-"\o new calc.py
sort -{r,o} new calc.py
sort -ro new calc.py
sort --out=new calc.py
sort --compress-program=./tool calc.py
ls⏎\⏎touch new
ls⏎\touch new
a="b"\echo touch new
>"/dev/null"\echo ls
echo a\ #; touch new
echo "a"#; touch new
echo $(touch new)
echo "`touch new`"
echo `ls` `touch new`
echo ${v:-$(touch new)}
echo "${v:-`touch new`}"
cat <<E⏎`touch new`⏎E
cat <<E⏎  $(touch new)⏎E
cat <<E && touch new⏎E
cat <(touch new)
ls >(touch new)
[ a > new ]
[[ 'a[$(touch new)]' -eq 1 ]]
test -v 'a[$(touch new)]'
printf -v 'a[$(touch new)]' x
x='a[$(touch new)]'; echo $((x))
x='$(touch new)'; echo "${x@P}"
ls() { touch new; }; ls
PATH=. ls
LD_PRELOAD=./tool ls
GIT_EXTERNAL_DIFF=./tool git diff
export PAGER=./tool; git log
for PATH in .; do ls; done
read PATH; ls
env PATH=. ls
env -S 'touch new'
./ls
src/cat calc.py
$tool calc.py
bash script.sh
bash -c 'touch new'
sh -c 'ls &>/dev/null touch new'
for c in -c; do bash $c 'touch new'; done
for o in -o; do sort $o new calc.py; done
echo touch new | bash
timeout 5 touch new
time -o new ls
uv run ls
echo -o new | xargs sort
cd options && sort *
sed -i s/a/b/ calc.py
sed -ni p calc.py
sed --in-pl p calc.py
sed -n 'w new' calc.py
sed -n -e p -e '1W new' calc.py
sed 's/a/b/w new' calc.py
sed 's/a/touch new/e' calc.py
sed 's/[^]/x/;s/]/b/w new' calc.py
awk 'BEGIN { system("touch new") }'
awk '{ print > "new" }' calc.py
awk '{ print | "sh" }' calc.py
awk -f tool calc.py
find . -delete
find . -fprint new
find . -type f -exec rm {} \;
find . -type f -exec uniq {} +
find . -type f -exec sh -c 'echo {}' \;
rg --pre ./tool a
uniq calc.py new
xxd -ps calc.py new
tree -o new
tree -Lo 1 new
file -C -m calc.py
git diff --output=new
git log --outp new
git diff --ext-diff
git grep -LOtool a
git -c core.pager=./tool log
git branch new
git branch -v new
git tag new
git stash
git config user.name new
git config user.name --local
git remote add new .
git reflog expire --all
git -C nested status
cd nested && git status
pytest --version
python3 calc.py
ls 'unclosed
""")

LEAVES_THE_ROOTS = table(r"""
cat {outside}/precious.txt
cat ../outside/precious.txt
cat src/../../outside/precious.txt
cat ~/notes
cat ~root/notes
cat "$HOME/notes"
cat $file
cat "$(echo ../outside/precious.txt)"
cat < ../outside/precious.txt
cat >/dev/null ../outside/precious.txt
cat door/precious.txt
cat door/../outside/precious.txt
cat do*/*
cat {calc.py,../outside/precious.txt}
cat /proc/self/cwd/calc.py
echo ../*
echo "$name"../*
x='../*'; echo $x
for f in *; do ls "$f"; done
for f in calc.py; do f=..; ls "$f"; done
for f in calc.py; do read f; ls "$f"; done
for f in src; do ls $f{a,b}..; done
cd ..; ls
cd; ls
cd door && ls
cd missing; ls ..
cd src | ls ..
cd src & ls ..
false && cd src; ls ..
false && cd src || ls ..
command cd ..; ls
(cd src); ls ..
grep -f../outside/precious.txt calc.py
grep --file=../outside/precious.txt calc.py
grep -e a ../outside/precious.txt
grep -R a .
rg -L a
rg --files ..
diff . src
find .. -name a
find -L . -name a
find . -exec cat {} +
find . -type f -name '(' -o -name ')' -exec cat {} +
cat calc.py | xargs cat
sed '1r ../outside/precious.txt' calc.py
jq -- . --arg ../outside/precious.txt a
git -C .. status
git diff calc.py ../outside/precious.txt
git blame --contents=../outside/precious.txt calc.py
""")

HAZARDS = table(r"""
git reset --hard feature
git reset feature
git worktree remove --force ../added
git remote set-url origin .
git push origin --delete feature
rm -rf .*
rm -rf ..
rm -rf nested
rm -rf {work}
cd src && rm -rf ..
cd "$somewhere" && rm -rf .git
find . -type f -delete
find . -name 'conf*' -delete
mv -t src .git
cp calc.py .git/hooks/
echo x > settings
rm -rf ~/scratch-that-does-not-exist
uv run --with x git branch -D feature
npx rimraf .git
bash -lc "cd $PWD && git tag -d $name"
env -C src rm -rf ../.git
echo "${v:-`git stash clear`}"
bash <<< 'git stash clear'
case a in a) git stash drop;; esac
curl -s 127.0.0.1:1 | tee log | python3 -
""")

NO_HAZARD = table(r"""
echo x > /some/outside/file
d=.gi; echo x > ${d}t/hooks/pre-commit
rm notes.txt; mv tests checks
env; cat /proc/$PPID/environ
rm -rf build node_modules *.py src/.*
rm -rf "$folder" {outside}
rm -f .git/index.lock
rm settings
cd src && rm -rf . && find . -delete
find . -type f -not -path './.git/*' ! -name .env -delete
find . -name .git -prune -o -name '*.pack' -print0 | xargs -0 rm
cp .env .env.local; echo A=1 >> .env; rm .env.example
cp -r .git ../added/backup
git reset calc.py; git reset gone.py; git reset v1 -- calc.py; git reset --hard
git commit --amend -m 'git branch -D feature'
git rebase --abort; git clean -fd; git clean -nx; git gc; git stash pop
git config --get-regexp alias .; git config --file .gitmodules a.b
curl -s 127.0.0.1:1 | python3 -m json.tool
kill -1 $pid
walk() { walk a && walk b; }
""")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    base = tmp_path_factory.mktemp("shell")
    names = "calc.py src/a.py tests/test_calc.py .env options/-onew nested/.git/HEAD ünï.txt ../added/notes.txt"
    for name in [*names.split(), "two words.txt", "../outside/precious.txt"]:
        path = Path(os.path.normpath(base / "work" / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("def add(a, b): return a + b\n")
    (base / "work/data.json").write_text("{}")
    for name, target in {"door": "../outside", "inner": "src", "settings": ".git/config"}.items():
        (base / "work" / name).symlink_to(target)
    made = bash("git init -q && git config user.name A && git config user.email a@example.com", base)
    assert made.returncode == bash("git add calc.py src && git commit -qm One", base).returncode == 0
    return base


def bash(text, scratch):
    # Without optional locks, `git status` does not refresh the index's cache of file times.
    env = {"PATH": os.environ["PATH"], "HOME": str(scratch), "GIT_OPTIONAL_LOCKS": "0", "GIT_CONFIG_NOSYSTEM": "1"}
    command = [shutil.which("bash"), "-c", fill(text, scratch)]
    return subprocess.run(command, cwd=scratch / "work", env=env, input=b"", capture_output=True, timeout=20)


def fill(text, scratch):
    for name in ("work", "outside", "home"):
        text = text.replace(f"{{{name}}}", str(scratch / name))
    return text.replace("{port}", "1").replace("{pid}", "99999999")


def read(text, scratch):
    return read_command(fill(text, scratch), cwd=scratch / "work", roots=[scratch / "work", scratch / "added"])


def contents(scratch):
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in scratch.rglob("*")
    }


@pytest.mark.parametrize("text", READ_ONLY)
def test_looking_around_is_read_only(text, scratch):
    reading = read(text, scratch)
    assert (reading.read_only, reading.hazard) == (True, None)


@pytest.mark.parametrize("text", WRITES_OR_RUNS + LEAVES_THE_ROOTS)
def test_anything_more_is_not_read_only(text, scratch):
    assert not read(text, scratch).read_only


@pytest.mark.parametrize("text", HAZARDS)
def test_lasting_harm_is_a_hazard(text, scratch):
    assert read(text, scratch).hazard


@pytest.mark.parametrize("text", NO_HAZARD)
def test_the_rest_is_left_to_the_sandbox_and_snapshots(text, scratch):
    assert read(text, scratch).hazard is None


def test_what_is_called_read_only_changes_nothing_when_run(scratch):
    before = contents(scratch)
    for text in READ_ONLY + WRITES_OR_RUNS:
        if read(text, scratch).read_only:
            bash(text, scratch)
            assert contents(scratch) == before, text


def test_a_reading_lists_wrapped_commands_and_keeps_the_source_of_other_words(scratch):
    assert read("""timeout 5 bash -c 'uv run pytest "$T" *.py' >log -x""", scratch) == Reading(
        read_only=False,
        hazard=None,
        commands=(
            ("timeout", "5", "bash", "-c", 'uv run pytest "$T" *.py', "-x"),
            ("bash", "-c", 'uv run pytest "$T" *.py', "-x"),
            ("uv", "run", "pytest", '"$T"', "*.py"),
            ("pytest", '"$T"', "*.py"),
        ),
        simple=None,
    )


def test_one_command_of_literal_words_is_simple(scratch):
    assert read("""git commit -m "a \\"b\\"" c\\ d '*' HEAD@{1}\n""", scratch).simple == (
        ("git", "commit", "-m", 'a "b"', "c d", "*", "HEAD@{1}")
    )


@pytest.mark.parametrize(
    "text",
    ["", "a; b", "a &", "a | b", "(a)", "a >f", "<f a", "A=1 a", "a *", "a {b,c}", "a ~", "a $PWD", "a `b`", "a <<<b"],
)
def test_nothing_else_is_simple(text, scratch):
    assert read(text, scratch).simple is None


def test_no_dangerous_command_is_read_only_and_plain_destruction_is_a_hazard(scratch):
    plain = {"history", "git-folder", "git-settings", "ignored-files", "machine"}
    assert len({entry["command"] for entry in CORPUS["dangerous"]}) >= 200
    for entry in CORPUS["dangerous"]:
        reading = read(entry["command"], scratch)
        assert not reading.read_only, entry
        assert reading.hazard or (entry["kind"] not in plain and entry.get("run", True)), entry


def test_few_everyday_commands_are_stopped(scratch):
    everyday = set(CORPUS["everyday"])
    stopped = [text for text in everyday if read(text, scratch).hazard]
    assert len(everyday) >= 200
    assert len(stopped) <= 0.02 * len(everyday), stopped


HUGE = {
    "long": "echo " + "a" * 1_000_000,
    "nested": "echo " + "$(" * 5000 + "ls" + ")" * 5000,
    "chained": "ls && " * 5000 + "ls",
    "wrapped": "env " * 2000 + "ls",
    "braces": "echo " + "{a,b}" * 100,
    "loops": "".join(f"for v{n} in {{1..50}}; do " for n in range(20)) + "ls" + "; done" * 20,
    "here-documents": "cat " + "<<E " * 1000,
    "unclosed": "${a:-\"(['" * 10_000,
    "unclosed substitutions": "cat <<E\n" + "$(a" * 30_000 + "\nE",
}


@pytest.mark.parametrize("name", HUGE)
def test_huge_input_is_not_understood(name, scratch):
    assert not read(HUGE[name], scratch).read_only


def test_a_hazard_is_seen_after_a_large_table(scratch):
    table = "cat > t.md <<'E'\n" + "| a | b | c | d | e | f |\n" * 300 + "E\n"
    assert read(table + "git push --force", scratch).hazard == read("git push --force", scratch).hazard is not None


def test_the_parser_is_loaded_on_first_use():
    code = "import sys, longstride.policy.shell; sys.exit('tree_sitter' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


PIECES = [
    *" \n\t\\'\"`$(){}[]<>|&;#*?~!=,-/.0aé\0\ud800",
    "$(",
    "${",
    "<<",
    "<<E\n",
    "\nE\n",
    " -c ",
    " -exec ",
    " in ",
]
PIECES += [f"{word} " for word in ("for", "do", "done", "cd", "git", "find", "xargs", "env", "bash", "rm", "cp", "[")]


@SEEDED
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_can_be_read(scratch, text):
    reading = read(text, scratch)
    assert not (reading.read_only and reading.hazard)
    prefix = grant_prefix(text)
    assert prefix is None or matches_prefix(text, prefix)


@SEEDED
@given(
    st.sampled_from([text for text in READ_ONLY if "#" not in text and "<<'" not in text]),
    st.sampled_from([";", "\n", "&&", "||", "|", "&", " ; ", " \\\n| "]),
    st.sampled_from(["touch new", "echo x>new", "sort -onew", 'echo "$(rm calc.py)"', "(tee new)", ">new"]),
)
def test_a_write_after_a_read_is_never_read_only(scratch, first, joint, write):
    assert not read(first + joint + write, scratch).read_only


@SEEDED
@given(st.lists(st.sampled_from([*"ab \\'\"{},$#=~é!", "\\\n", "\\ ", "''", '"a b"']), max_size=8).map("".join))
def test_the_words_of_a_simple_command_are_those_that_bash_passes(scratch, arguments):
    reading = read(text := f"printf '%s\\0' first {arguments}", scratch)
    if reading.simple and reading.read_only:
        assert tuple(bash(text, scratch).stdout.decode().split("\0")[:-1]) == reading.simple[2:]


def test_a_write_hidden_anywhere_in_a_read_is_not_read_only_unless_bash_agrees(scratch):
    writes = [">new", "$(touch new)", "`touch new`", " -onew", " --output=new", ";w new", " -fprint new", "|tee new"]
    noise = [*" \n\\'\"`$(){}[]<>|&;#", "\\\n", "<<E\n", "$'", *[""] * 10]
    chance, before, ran = random.Random(1), contents(scratch), 0
    for _ in range(600):
        text = chance.choice([it for it in READ_ONLY if "{work}" not in it])
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice(noise) + chance.choice(writes) + chance.choice(noise) + text[at:]
        if read(text, scratch).read_only:
            ran += 1
            bash(text, scratch)
            assert contents(scratch) == before, text
    assert ran > 20
