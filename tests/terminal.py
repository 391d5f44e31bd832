"""The real `stride` in a real pseudo-terminal, and the screen that a person would see."""

import os
import sys
import termios
import time
from functools import cached_property

import pexpect
import ptyprocess
import pyte
import warm

from longstride.home import Home
from longstride.journal.store import Journal, Kind

ENTER, ESCAPE, TAB, SHIFT_TAB, BACKSPACE = "\r", "\x1b", "\t", "\x1b[Z", "\x7f"
UP, DOWN, PAGE_UP, SHIFT_UP, CTRL_HOME, CTRL_END = "\x1b[A", "\x1b[B", "\x1b[5~", "\x1b[1;2A", "\x1b[1;5H", "\x1b[1;5F"


def ctrl(letter):
    return chr(ord(letter) & 0x1F)


class _Spawn(pexpect.spawn):
    def _spawnpty(self, args, *, cwd, env, dimensions, **rest):
        if not warm.can_fork(env):
            return super()._spawnpty(args, cwd=cwd, env=env, dimensions=dimensions, **rest)
        words = args[args.index("longstride") + 1 :]
        modules = warm.modules_of(words, usual=warm.APP)
        ours, theirs = os.openpty()
        with open(theirs, "rb", 0):
            termios.tcsetwinsize(theirs, dimensions)
            pid = warm.fork(words, cwd=cwd, env=env, streams=[theirs] * 3, modules=modules)
        return ptyprocess.PtyProcess(pid, ours)


class Terminal:
    def __init__(self, project, *args, size=(80, 24), env=None):
        self.project, self.raw = project, b""
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        # No test may reach the machine's own keyring.
        usual = {"TERM": "xterm-256color", "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
        self.process = _Spawn(
            sys.executable,
            ["-P", "-m", "longstride", *args],
            cwd=project.root,
            env=usual | project.env | (env or {}),
            dimensions=size[::-1],
        )
        self.process.delaybeforesend = None
        self.process.ptyproc.delayafterclose = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.isalive():
            os.kill(self.process.pid, 9)
            self.process.wait()
        self.process.close()

    @cached_property
    def lines(self):
        cells, columns = self.screen.buffer, range(self.screen.columns)
        return ["".join(cells[y][x].data for x in columns).rstrip() for y in range(self.screen.lines)]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def draft(self):
        """What stands between the editor's two rules."""
        rules = [y for y, line in enumerate(self.lines) if line.startswith("─" * 20)]
        return "\n".join(line[2:] for line in self.lines[rules[-2] + 1 : rules[-1]]) if len(rules) > 1 else None

    def read(self, seconds=0.02):
        try:
            data = self.process.read_nonblocking(2**16, seconds)
        except (pexpect.TIMEOUT, pexpect.EOF):
            return False
        self.raw += data
        vars(self).pop("lines", None)
        # pyte would print the end of a request for the kitty keyboard protocol.
        self._stream.feed(data.replace(b"\x1b[>25u", b"").replace(b"\x1b[<u", b""))
        return True

    def until(self, condition, what="it"):
        deadline = time.monotonic() + 60
        while self.read(0.01) or not condition():
            assert time.monotonic() < deadline, f"{what} never came:\n{self.text}"
            assert self.process.isalive() or self.read() or condition(), f"the app ended:\n{self.text}"

    def shows(self, *words):
        self.until(lambda: all(word in self.text for word in words), repr(words))

    def hides(self, word):
        self.until(lambda: word not in self.text, f"the end of {word!r}")

    def press(self, *keys):
        self.process.send("".join(keys).encode())

    def enter(self, text):
        self.press(text, ENTER)

    def paste(self, text):
        self.press("\x1b[200~", text, "\x1b[201~")

    def find(self, word):
        """Where it last stands, as column and row."""
        y = max(y for y, line in enumerate(self.lines) if word in line)
        cells = [self.screen.buffer[y][x].data for x in range(self.screen.columns)]
        return next(x for x in range(len(cells)) if cells[x] and "".join(cells[x:]).startswith(word)), y

    def colour(self, word):
        x, y = self.find(word)
        return self.screen.buffer[y][x].fg

    def drag(self, start, end):
        (a, b), (c, d) = start, end
        self.press(
            f"\x1b[<0;{a + 1};{b + 1}M", f"\x1b[<32;{c + 1};{d + 1}M" * (start != end), f"\x1b[<0;{c + 1};{d + 1}m"
        )

    def click(self, word):
        self.drag(self.find(word), self.find(word))

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        self.process.setwinsize(lines, columns)

    def ends(self):
        self.until(lambda: not self.process.isalive(), "the app's end")
        while self.read():
            pass
        assert b"Traceback" not in self.raw, self.text
        assert not self.project.model.refused
        return self.process.exitstatus

    def quit(self):
        self.enter("/quit")
        assert self.ends() == 0

    def events(self, *kinds):
        """Of the newest session."""
        with Journal(Home.find(self.project.env)) as journal:
            streams = journal.streams(Kind.SESSION)
            return [entry.event for entry in journal.read(streams[0].id, *kinds)] if streams else []
