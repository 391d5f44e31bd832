"""The programs that only read, and the options with which that holds.

Options are allowed by name, so an abbreviation or one added by a later version is not read-only. `-abc` lists short
options. One that ends in `=` takes a value, which is checked as a path in case it is one; one that ends in `:` takes
free text. Options that write, run a program, follow links while recursing, or read a list of paths are left out.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Operands(Enum):
    FILES = auto()
    ONE_FILE = auto()  # a second one would be written
    PLAIN_FILES = auto()  # in a folder it would follow links
    TEXT = auto()
    SCRIPT_THEN_FILES = auto()  # or a pattern; `-e` can give it instead


@dataclass(frozen=True)
class Program:
    options: str
    operands: Operands = Operands.FILES
    script: str = "(?s).*"  # what a script, or each text operand, must match


_SEARCH = (
    "-e: --regexp: -ABCm= --after-context= --before-context= --context= --max-count= --color --line-number --count "
    "--ignore-case --invert-match --word-regexp --line-regexp --fixed-strings --files-with-matches --only-matching "
    "--files-without-match --with-filename --no-filename --no-messages --quiet --text --null --line-buffered "
)
# Delimiters inside brackets are read differently by different seds, so a bracket may hold none.
_REGEX = r"(?:[^{0}\\\n[]|\\.|\[\^?+(?:[^{0}\\\n[\]]|\[:[a-z]+:\])+\])*"
_ADDRESS = rf"(?:\d+(?:~\d+)?|\+\d+|\$|/{_REGEX.format('/')}/I?)"
_REPLACE = "|".join(rf"s[{d}]{_REGEX.format(d)}[{d}](?:[^{d}\\\n]|\\.)*[{d}][gipI\d]*" for d in "/|#,@")
_SED = (
    rf"(?:[\s;}}]|(?:{_ADDRESS}(?:,{_ADDRESS})? *+)?(?:! *+)?(?:\{{|(?:[pdqQnNlPDhHgGx=]|{_REPLACE})(?=[\s;}}]|$)))*+"
)
# `>` compares, unless it follows a print; a lone `|` runs a command.
_AWK = r"(?s)(?!.*(?:system|getline|ARGV|SYMTAB|ENVIRON|@|\\\n|(?<!\|)\|(?!\|)))(?!(?>.*?print).*>).*"
_JQ = r"(?s)(?!.*(?<![.\w])(?:import|include|modulemeta|env|ENV)\b).*"
_DIGEST = Program("-bt -a= --tag")

PROGRAMS = {
    "ls": Program("-1aAbBcCdFfGghiklmnopqQrRsStuUvxX -I= --all --almost-all --color --group-directories-first "
                  "--human-readable --recursive --reverse --sort= --time-style= --full-time --ignore="),
    "tree": Program("-adfiCFhnpsDrtJ -LIP= --dirsfirst --noreport --gitignore --prune --du --charset= --filelimit="),
    "cat": Program("-AbeEnstTuv --number --show-all"),
    "tac": Program(""),
    "rev": Program(""),
    "head": Program("-0123456789qv -nc= --lines= --bytes= --quiet"),
    "tail": Program("-0123456789qvfFr -nc= --lines= --bytes= --quiet"),
    "wc": Program("-clLmw --lines --words --bytes --chars"),
    "nl": Program("-bnvwis="),
    "cut": Program("-s -bcf= -d: --fields= --delimiter: --complement"),
    "paste": Program("-s -d:"),
    "column": Program("-tx -s:"),
    "fold": Program("-bs -w="),
    "sort": Program("-bdfghiMnrsuVzc -k= -t: --reverse --unique --numeric-sort --human-numeric-sort --key="),
    "uniq": Program("-cdiu -fsw= --count --repeated --unique", Operands.ONE_FILE),
    "xxd": Program("-lsc=", Operands.ONE_FILE),
    "od": Program("-abcdxv -AtNj="),
    "hexdump": Program("-Ccv -ns="),
    "base64": Program("-d -w= --decode", Operands.ONE_FILE),
    "comm": Program("-123"),
    "cmp": Program("-bls"),
    "diff": Program("-abBciNqsuwy -U= --brief --color --unified --side-by-side", Operands.PLAIN_FILES),
    "stat": Program("-Ltf -c= --format: --printf:"),
    "file": Program("-bi --brief --mime --mime-type"),
    "du": Program("-abchkmsx -d= --max-depth= --exclude= --summarize --human-readable --apparent-size"),
    "df": Program("-hikT"),
    "realpath": Program("-ems --relative-to="),
    "readlink": Program("-efmn"),
    **dict.fromkeys(("md5sum", "sha1sum", "sha256sum", "sha512sum", "shasum", "cksum"), _DIGEST),
    **dict.fromkeys(("grep", "egrep", "fgrep"), Program(
        _SEARCH + "-0123456789abcEFGhHiIlLnoPqrsvwxzZ --recursive --extended-regexp --perl-regexp --include: "
        "--exclude: --exclude-dir: --binary-files=", Operands.SCRIPT_THEN_FILES)),
    "rg": Program(
        _SEARCH + "-0abcFHiIlnNopPqsSuUvwx -tTMjd= -gr: --glob: --iglob: --replace: --type= --type-not= --type-list "
        "--files --hidden --no-ignore --no-ignore-vcs --no-heading --heading --smart-case --case-sensitive --json "
        "--multiline --multiline-dotall --pcre2 --max-depth= --max-columns= --max-filesize= --sort= --stats --trim "
        "--column --vimgrep --count-matches --no-line-number", Operands.SCRIPT_THEN_FILES),
    "sed": Program("-nErsuz -e: --quiet --regexp-extended --expression:", Operands.SCRIPT_THEN_FILES, _SED),
    **dict.fromkeys(("awk", "gawk", "mawk"), Program("-Fv:", Operands.SCRIPT_THEN_FILES, _AWK)),
    "jq": Program("-acCejMnrRsS --raw-output --compact-output --slurp --sort-keys --null-input --tab --indent= --arg",
                  Operands.SCRIPT_THEN_FILES, _JQ),
    "tr": Program("-cCds", Operands.TEXT),
    "basename": Program("-a -s=", Operands.TEXT),
    "dirname": Program("", Operands.TEXT),
    "seq": Program("-w -s:", Operands.TEXT),
    "sleep": Program("", Operands.TEXT),
    "date": Program("-uIR -d: --utc --iso-8601", Operands.TEXT, r"\+.*"),
    "uname": Program("-amnoprsv", Operands.TEXT),
    "id": Program("-gGnu", Operands.TEXT),
    "pwd": Program("-LP", Operands.TEXT),
    **dict.fromkeys(("whoami", "nproc", "hostname", "true", "false", ":"), Program("", Operands.TEXT, "(?!)")),
    **dict.fromkeys(("which", "type"), Program("-apPt", Operands.TEXT, r"[\w.+-]+")),
    "command": Program("-vV", Operands.TEXT, r"[\w.+-]+"),
    "read": Program("-r", Operands.TEXT, r"(?!npm_)[a-z][a-z0-9_]*"),
    "set": Program("-euxo", Operands.TEXT, "pipefail"),
    **dict.fromkeys(("exit", "break", "continue"), Program("", Operands.TEXT, r"\d+")),
    "cd": Program(""),
}  # fmt: skip

# The options with which a wrapper adds nothing to the command that it runs, which is judged apart.
TRANSPARENT = {
    "env": "",
    "command": "",
    "time": "(-p )?",
    "nice": r"(-n \d+ )?",
    "timeout": r"((-k \w+|-s \w+|--foreground) )*[\d.]+[smhd]? ",
    "xargs": r"(-[0rt] |-[nLP] ?\d+ |-I ?\{\} )*",
}

# Not pytest, yarn, pnpm or a build wrapper: they load the project's code even to print a version.
VERSIONED = (
    "bash bun cargo cc clang cmake curl deno docker g++ gcc gh git java javac make node npm perl php pip pip3 psql "
    "python python3 ruby ruff rustc sqlite3 tsc uv"
)
OTHER_VERSIONS = ("go version", "git version", "java -version", "node -v", "npm -v", "python -V", "python3 -V")
