"""Long model-written sessions on copies of Python 3.11's own library, so that every result is a real one.

A session is its files and its turns. A turn is the user's message and the model's replies; the last is its answer.
"""

from longstride.testing import call, edit, say, shell


def read(path, offset=None, limit=None):
    return call("read", path=path, **({"offset": offset, "limit": limit} if offset else {}))


def search(pattern, path="."):
    return call("search", pattern=pattern, path=path)


def write(path, content):
    return call("write", path=path, content=content)


def tests(names):
    return shell(f"python -m unittest {names}", wait=300)


def python(code):
    return shell(f"python - <<'END'\n{code}\nEND")


MAIL = {
    "make_msgid() leaks the host's name when domain is ''. Check that, and reject a domain or idstring with a line "
    "break in it, since that can inject a header.": [
        search("make_msgid") + read("email"),
        read("email/utils.py"),
        say("An empty domain is kept as it is, so there is no leak. I will reproduce the injection.")
        + python("from email.utils import make_msgid as m\nprint(repr(m(domain='')), repr(m('a\\nBcc: x', 'h')))"),
        say("Does a policy catch it later?") + search("splitlines|linesep", "email"),
        read("email/policy.py"),
        read("email/_policybase.py", 270, 110),
        read("test/test_email/test_utils.py"),
        edit(
            "email/utils.py",
            "    timeval = int(time.time()*100)\n",
            "    for part in (idstring, domain):\n        if part and ('\\r' in part or '\\n' in part):\n"
            "            raise ValueError('a message id cannot hold a line break')\n"
            "    timeval = int(time.time()*100)\n",
        ),
        write(
            "test/test_email/test_msgid.py",
            "import unittest\nfrom email.utils import make_msgid\n\n\nclass MessageIdTests(unittest.TestCase):\n"
            "    def test_line_breaks_are_refused(self):\n        for text in ('a\\nb', 'a\\rb', 'a\\r\\nBcc: x'):\n"
            "            with self.subTest(text):\n                self.assertRaises(ValueError, make_msgid, text)\n"
            "                self.assertRaises(ValueError, make_msgid, domain=text)\n\n"
            "    def test_an_empty_domain_names_no_host(self):\n"
            "        self.assertTrue(make_msgid(domain='').endswith('@>'))\n",
        ),
        tests("-v test.test_email.test_msgid test.test_email.test_utils"),
        say("An empty domain leaks nothing. Line breaks did inject a header under compat32, and now raise ValueError."),
    ],
    "Add EmailMessage.has_attachments(). Follow the way iter_attachments decides.": [
        search("iter_attachments|is_attachment"),
        read("email/message.py"),
        read("email/message.py", 950, 260),
        read("test/test_email/test_message.py", 1, 520),
        edit(
            "email/message.py",
            "    def iter_parts(self):\n",
            '    def has_attachments(self):\n        """Return True if iter_attachments would yield a part."""\n'
            "        return any(self.iter_attachments())\n\n    def iter_parts(self):\n",
        ),
        edit(
            "test/test_email/test_message.py",
            "    def message_as_iter_parts(",
            "    def message_as_has_attachments(self, body_parts, attachments, parts, msg):\n"
            "        self.assertEqual(self._str_msg(msg).has_attachments(), bool(attachments))\n\n"
            "    def message_as_iter_parts(",
        ),
        tests("test.test_email.test_message"),
        say("A part's truth is its number of headers, so one with none would be missed. I will try that.")
        + python("from email.message import MIMEPart\nprint(bool(MIMEPart()))"),
        edit("email/message.py", "any(self.iter_attachments())", "next(self.iter_attachments(), None) is not None"),
        tests("test.test_email.test_message"),
        say("Added `has_attachments()` to MIMEPart, tested against every sample message of iter_attachments."),
    ],
    "A customer's mail with a long non-ASCII subject is folded oddly, with stray spaces. Find where that happens.": [
        python(
            "from email.message import EmailMessage\nm = EmailMessage()\n"
            "m['Subject'] = 'Résumé des décisions prises à la réunion ' * 4\nprint(m.as_string())"
        ),
        search("def _?(re)?fold", "email"),
        read("email/_header_value_parser.py", 2720, 290),
        read("email/_encoded_words.py"),
        read("email/_header_value_parser.py", 66, 200),
        search("def get_unstructured|def get_encoded_word", "email"),
        read("email/_header_value_parser.py", 1020, 160),
        read("email/headerregistry.py", 160, 130),
        python(
            "import email, email.policy as p\nfrom email.message import EmailMessage\nfor n in range(1, 40):\n"
            "    m = EmailMessage(); s = m['Subject'] = ' '.join(['é' * n] * 5)\n"
            "    back = email.message_from_string(m.as_string(), policy=p.default)['Subject']\n"
            "    print(n, back == s, len(back) - len(s))"
        ),
        search("class TestFolding", "test/test_email"),
        tests(
            "-v test.test_email.test__header_value_parser.TestFolding test.test_email.test_headerregistry.TestFolding"
        ),
        read("email/generator.py", 1, 260),
        say(
            "It is `_fold_as_ew` in email/_header_value_parser.py: it splits an encoded word wherever the line "
            "ends. All my samples read back unchanged, so the spaces come from the customer's "
            "reader. I changed nothing."
        ),
    ],
    "Leave that. Make the feed parser refuse mail that nests deeper than 100 levels, with a defect, not a crash.": [
        read("email/feedparser.py"),
        read("email/errors.py") + read("email/parser.py"),
        python(
            "import email\ntry:\n    email.message_from_string('Content-Type: message/rfc822\\n\\n' * 2000)\n"
            "except RecursionError as error:\n    print(repr(error))"
        ),
        search("handle_defect"),
        edit(
            "email/errors.py",
            "class UndecodableBytesDefect(",
            'class NestingTooDeepDefect(MessageDefect):\n    """Parts were nested too deeply to be parsed."""\n\n'
            "class UndecodableBytesDefect(",
        ),
        edit(
            "email/feedparser.py",
            "        if self._headersonly:\n",
            "        too_deep = len(self._msgstack) > 100\n        if too_deep:\n"
            "            self.policy.handle_defect(self._cur, errors.NestingTooDeepDefect())\n"
            "        if self._headersonly or too_deep:\n",
        ),
        read("test/test_email/test_defect_handling.py"),
        edit(
            "test/test_email/test_defect_handling.py",
            "    def test_multipart_no_boundary(self):\n",
            "    def test_nesting_too_deep(self):\n        with self._raise_point(errors.NestingTooDeepDefect):\n"
            "            self._str_msg('Content-Type: message/rfc822\\n\\n' * 2000)\n\n"
            "    def test_multipart_no_boundary(self):\n",
        ),
        tests("-v test.test_email.test_defect_handling test.test_email.test_parser"),
        say("Below 100 levels the rest is kept as text, with a NestingTooDeepDefect. Strict policies raise it."),
    ],
    "Give formataddr the same line-break check as make_msgid, sharing the code, then review the whole change.": [
        search("formataddr"),
        edit(
            "email/utils.py",
            "    name, address = pair\n",
            "    name, address = pair\n    _check_one_line(name, address)\n",
        ),
        edit(
            "email/utils.py",
            "    for part in (idstring, domain):\n        if part and ('\\r' in part or '\\n' in part):\n"
            "            raise ValueError('a message id cannot hold a line break')\n",
            "    _check_one_line(idstring, domain)\n",
        )
        + edit(
            "email/utils.py",
            "def formataddr(",
            "def _check_one_line(*parts):\n    if any(isinstance(p, str) and ('\\r' in p or "
            "'\\n' in p) for p in parts):\n"
            "        raise ValueError('a header value cannot hold a line break')\n\n\ndef formataddr(",
        ),
        tests("test.test_email.test_email.TestMiscellaneous test.test_email.test_msgid"),
        read("email/_parseaddr.py", 200, 330),
        shell("git status --short; git diff"),
        tests("test.test_email.test_message test.test_email.test_generator test.test_email.test_policy"),
        say("Both now use `_check_one_line`. I read the diff again and found nothing more to change."),
    ],
}

LOGGING = {
    "We want a JSON formatter in logging, one object a line, with the extra fields.": [
        read("logging") + search("^class |^def ", "logging/__init__.py"),
        read("logging/__init__.py", 270, 520),
        search("class .*Formatter", "test"),
        read("test/test_logging.py", 1, 200),
        search("makeRecord|extra", "logging"),
        read("logging/__init__.py", 1540, 130),
        write(
            "logging/structured.py",
            '"""Log records as lines of JSON."""\n\nimport json\nimport logging\n\n'
            "_STANDARD = {*vars(logging.makeLogRecord({})), 'message', 'asctime'}\n\n\n"
            "class JSONFormatter(logging.Formatter):\n"
            '    """Format a record as one JSON object. Fields given as `extra` are added to it."""\n\n'
            "    def format(self, record):\n        fields = {\n"
            "            'time': self.formatTime(record, self.datefmt),\n            'level': record.levelname,\n"
            "            'logger': record.name,\n            'message': record.getMessage(),\n        }\n"
            "        if record.exc_info:\n            fields['exception'] = self.formatException(record.exc_info)\n"
            "        if record.stack_info:\n            fields['stack'] = self.formatStack(record.stack_info)\n"
            "        for name, value in vars(record).items():\n            if name not in _STANDARD:\n"
            "                fields.setdefault(name, value)\n        return json.dumps(fields)\n",
        ),
        write(
            "test/test_structured.py",
            "import json\nimport logging\nimport unittest\nfrom logging.structured import JSONFormatter\n\n\n"
            "def formatted(**fields):\n    return "
            "json.loads(JSONFormatter().format(logging.makeLogRecord(fields)))\n\n\n"
            "class JSONFormatterTest(unittest.TestCase):\n    def test_message(self):\n"
            "        self.assertEqual(formatted(msg='a %s', args=('b',))['message'], 'a b')\n\n"
            "    def test_extra(self):\n        self.assertEqual(formatted(user='x')['user'], 'x')\n\n"
            "    def test_any_object(self):\n        self.assertEqual(formatted(ids={1})['ids'], '{1}')\n",
        ),
        tests("test.test_structured"),
        edit("logging/structured.py", "json.dumps(fields)", "json.dumps(fields, default=repr)"),
        tests("test.test_structured"),
        say("`logging.structured.JSONFormatter` is there. A value that JSON cannot hold is written as its repr."),
    ],
    "Can it be named from dictConfig and fileConfig? And why is our QueueHandler losing the exception field?": [
        read("logging/config.py"),
        python(
            "import logging.config as c, logging\nc.dictConfig({'version': 1, 'formatters': {'j': {'class': "
            "'logging.structured.JSONFormatter'}}, 'handlers': {'h': {'class': 'logging.StreamHandler', 'formatter': "
            "'j'}}, 'root': {'handlers': ['h']}})\nlogging.error('x', extra={'a': 1})"
        ),
        search("class Queue", "logging"),
        read("logging/handlers.py", 1410, 200),
        search("QueueHandler", "test"),
        tests("-v test.test_logging.QueueHandlerTest"),
        say(
            "Yes, by `class`. QueueHandler.prepare formats the record and clears exc_info so that it can be pickled; "
            "put the formatter on the QueueHandler itself."
        ),
    ],
    "RotatingFileHandler counts characters, not bytes, so Chinese logs overshoot maxBytes. Fix it.": [
        read("logging/handlers.py", 1, 470),
        search("class FileHandler|class StreamHandler", "logging"),
        read("logging/__init__.py", 1065, 200),
        search("maxBytes", "test"),
        shell("grep -n -A125 '^class RotatingFileHandlerTest' test/test_logging.py"),
        python(
            "import logging, logging.handlers as h, os, tempfile\np = tempfile.mkdtemp() + '/a'\n"
            "x = h.RotatingFileHandler(p, maxBytes=100, backupCount=1, encoding='utf-8')\nfor _ in range(3):\n"
            "    x.emit(logging.makeLogRecord({'msg': '日志' * 12})); print(os.path.getsize(p))"
        ),
        edit(
            "logging/handlers.py",
            "            if self.stream.tell() + len(msg) >= self.maxBytes:",
            "            size = len(msg.encode(self.stream.encoding, 'replace'))\n"
            "            if self.stream.tell() + size >= self.maxBytes:",
        ),
        edit(
            "test/test_logging.py",
            "    def test_should_rollover(self):\n",
            "    def test_rollover_counts_bytes(self):\n"
            "        rh = logging.handlers.RotatingFileHandler(self.fn, encoding='utf-8', maxBytes=20)\n"
            "        self.assertTrue(rh.shouldRollover(logging.makeLogRecord({'msg': '\\u65e5' * 10})))\n"
            "        rh.close()\n\n    def test_should_rollover(self):\n",
        ),
        tests("-v test.test_logging.RotatingFileHandlerTest"),
        say("It now measures the encoded record. A new test covers it."),
    ],
    "Audit the network handlers for anything that can block for ever, and fix the easy ones.": [
        read("logging/handlers.py", 540, 560),
        read("logging/handlers.py", 1090, 230),
        search("timeout", "http/client.py"),
        read("http/client.py", 800, 200),
        search("HTTPHandler", "test"),
        shell("grep -n -A95 '^class HTTPHandlerTest' test/test_logging.py"),
        edit("logging/handlers.py", "HTTPSConnection(host, context=", "HTTPSConnection(host, timeout=30, context=")
        + edit("logging/handlers.py", "HTTPConnection(host)", "HTTPConnection(host, timeout=30)"),
        read("logging/__init__.py", 860, 200),
        tests("-v test.test_logging.HandlerTest test.test_logging.MemoryHandlerTest"),
        say(
            "HTTPHandler had no timeout and now has 30 s. SysLogHandler over TCP can block too, but needs a new option."
        ),
    ],
    "dictConfig's error for a bad formatter hides the cause. Put the cause in the message. And let basicConfig take "
    "a formatter.": [
        search("Unable to configure"),
        read("logging/config.py", 480, 190),
        edit(
            "logging/config.py",
            "'formatter %r' % name) from e",
            "'formatter %r: %s' % (name, e)) from e",
        ),
        tests("test.test_logging.ConfigDictTest -k failure -k config0 -k config1_ok"),
        search("def basicConfig", "logging"),
        read("logging/__init__.py", 1945, 140),
        shell("grep -n -A215 '^class BasicConfigTest' test/test_logging.py"),
        edit(
            "logging/__init__.py",
            "            fmt = Formatter(fs, dfs, style)\n",
            '            fmt = kwargs.pop("formatter", None) or Formatter(fs, dfs, style)\n',
        ),
        edit(
            "test/test_logging.py",
            "    def test_datefmt(self):\n",
            "    def test_formatter(self):\n        formatter = logging.Formatter()\n"
            "        logging.basicConfig(formatter=formatter)\n"
            "        self.assertIs(logging.root.handlers[0].formatter, formatter)\n\n    def test_datefmt(self):\n",
        ),
        tests("-v test.test_logging.BasicConfigTest"),
        edit(
            "logging/structured.py", '"""Log records as lines of JSON.', '"""JSON lines, for basicConfig(formatter=).'
        ),
        shell("git status --short; git diff"),
        say("Both are done and tested."),
    ],
}

ASYNCIO = {
    "I am new to this code. Explain what happens between asyncio.run(main()) and main's first await.": [
        read("asyncio") + shell("wc -l asyncio/*.py"),
        read("asyncio/runners.py"),
        search("def (run_until_complete|run_forever|_run_once|call_soon|create_task)", "asyncio"),
        read("asyncio/base_events.py", 380, 440),
        read("asyncio/base_events.py", 1835, 120),
        read("asyncio/tasks.py", 1, 400),
        read("asyncio/futures.py", 1, 310) + read("asyncio/events.py", 1, 170),
        say(
            "Runner makes a loop and wraps main in a Task, whose constructor schedules `__step`. `_run_once` runs that "
            "handle, `__step` sends into the coroutine, and the first pending future that it yields gets `__wakeup`."
        ),
    ],
    "In production wait_for sometimes swallows a cancellation. Why? Fix it if you can.": [
        search("wait_for", "asyncio"),
        read("asyncio/tasks.py", 425, 190),
        read("asyncio/timeouts.py"),
        read("test/test_asyncio/test_waitfor.py"),
        python(
            "import asyncio\nasync def main():\n    f = asyncio.Future()\n"
            "    t = asyncio.create_task(asyncio.wait_for(f, 9))\n    await asyncio.sleep(0)\n"
            "    f.set_result(1); t.cancel()\n    print(await asyncio.gather(t, return_exceptions=True))\n"
            "asyncio.run(main())"
        ),
        say("Reproduced: when the future is done in the same turn, its result wins.")
        + edit(
            "asyncio/tasks.py",
            "            if fut.done():\n                return fut.result()\n            else:\n",
            "            if fut.done():\n                raise\n            else:\n",
        ),
        tests("-v test.test_asyncio.test_waitfor"),
        say("That could lose a lock or an item that was just taken. I will see how those guard against it.")
        + read("asyncio/locks.py", 1, 430),
        read("asyncio/queues.py"),
        shell("git diff"),
        edit(
            "asyncio/tasks.py",
            "            if fut.done():\n                raise\n            else:\n",
            "            if fut.done():\n                return fut.result()\n            else:\n",
        ),
        say(
            "If the inner future ends in the same turn, wait_for returns its result and drops "
            "the cancellation. Raising "
            "instead would lose that result, so I put it back. `async with asyncio.timeout()` has neither fault."
        ),
    ],
    "Then add Queue.get_many(limit), which waits for one item and takes what else is ready.": [
        edit(
            "asyncio/queues.py",
            "    def get_nowait(self):\n",
            '    async def get_many(self, limit):\n        """Wait for an item, and return up to limit of them."""\n'
            "        if limit < 1:\n            raise ValueError('limit must be at least 1')\n"
            "        items = [await self.get()]\n        while len(items) < limit and not self.empty():\n"
            "            items.append(self.get_nowait())\n        return items\n\n    def get_nowait(self):\n",
        ),
        read("test/test_asyncio/test_queues.py", 130, 190),
        edit(
            "test/test_asyncio/test_queues.py",
            "    async def test_get_with_putters(self):\n",
            "    async def test_get_many(self):\n        q = asyncio.Queue()\n        for n in range(3):\n"
            "            q.put_nowait(n)\n        self.assertEqual(await q.get_many(2), [0, 1])\n"
            "        self.assertEqual(await q.get_many(2), [2])\n\n    async def test_get_with_putters(self):\n",
        ),
        tests("test.test_asyncio.test_queues"),
        say("Added, with a test. It awaits once, so a cancellation loses no item."),
    ],
    "Our server's memory grows when clients read slowly. Trace the write path and tell me "
    "where the back-pressure is.": [
        read("asyncio/streams.py", 110, 300),
        search("pause_writing|_maybe_pause_protocol", "asyncio"),
        read("asyncio/transports.py", 60, 280),
        read("asyncio/selector_events.py", 750, 440),
        say("TLS has buffers of its own.") + read("asyncio/sslproto.py", 70, 330),
        read("asyncio/sslproto.py", 650, 280),
        search("drain", "test/test_asyncio"),
        python(
            "import asyncio, socket\nasync def main():\n    a, b = socket.socketpair()\n"
            "    r, w = await asyncio.open_connection(sock=a)\n    for n in range(8):\n        w.write(bytes(2**20))\n"
            "        print(w.transport.get_write_buffer_size())\n    w.transport.abort()\nasyncio.run(main())"
        ),
        say(
            "`write` never blocks. Past 64 KiB the transport calls pause_writing, and only `await drain()` heeds that, "
            "so a writer that skips it buffers without bound."
        ),
    ],
    "Add StreamWriter.send(data) that writes and drains. Would TaskGroup and subprocess pipes work with it?": [
        edit(
            "asyncio/streams.py",
            "    def writelines(self, data):\n",
            '    async def send(self, data):\n        """Write data, and wait until the buffer has room again."""\n'
            "        self.write(data)\n        await self.drain()\n\n    def writelines(self, data):\n",
        ),
        read("asyncio/taskgroups.py") + read("asyncio/subprocess.py"),
        search("class _UnixWritePipeTransport", "asyncio"),
        read("asyncio/unix_events.py", 585, 215),
        python(
            "import asyncio\nasync def main():\n"
            "    p = await asyncio.create_subprocess_exec('wc', '-c', stdin=asyncio.subprocess.PIPE)\n"
            "    async with asyncio.TaskGroup() as g:\n        for _ in range(4):\n"
            "            g.create_task(p.stdin.send(bytes(2**20)))\n    p.stdin.close(); await p.wait()\n"
            "asyncio.run(main())"
        ),
        tests("-v test.test_asyncio.test_streams.StreamTests -k drain -k readline"),
        shell("git diff"),
        say("Added. It works on pipes, and from several tasks at once."),
    ],
}

# Small modules and small results: the kind of session that has least to gain.
CHORES = {
    "textwrap.shorten should accept width=None for no limit.": [
        search("def shorten", "textwrap.py"),
        read("textwrap.py", 365, 55),
        edit(
            "textwrap.py",
            "    w = TextWrapper(width=width, max_lines=1, **kwargs)\n",
            "    if width is None:\n        return ' '.join(text.split())\n"
            "    w = TextWrapper(width=width, max_lines=1, **kwargs)\n",
        ),
        shell("grep -n -A60 '^class ShortenTestCase' test/test_textwrap.py"),
        edit(
            "test/test_textwrap.py",
            "    def test_empty_string(self):\n        self.check_shorten(",
            "    def test_no_limit(self):\n        self.check_shorten('a  b', None, 'a b')\n\n"
            "    def test_empty_string(self):\n        self.check_shorten(",
        ),
        tests("test.test_textwrap"),
        say("Done, with a test."),
    ],
    "Add fnmatch.filterfalse.": [
        read("fnmatch.py"),
        edit("fnmatch.py", '__all__ = ["filter", ', '__all__ = ["filter", "filterfalse", '),
        edit(
            "fnmatch.py",
            "def fnmatchcase(",
            'def filterfalse(names, pat):\n    """Construct a list of those NAMES that do not match PAT."""\n'
            "    return [name for name in names if not fnmatch(name, pat)]\n\ndef fnmatchcase(",
        ),
        call("read", path="test/test_fnmatch.py", tail=40),
        python("import fnmatch\nprint(fnmatch.filterfalse(['a.py', 'b.c'], '*.py'))"),
        tests("test.test_fnmatch"),
        say("Added."),
    ],
    "shlex.quote(None) returns two quotes, which hid a bug of ours. Make it a TypeError.": [
        search("def quote|def join", "shlex.py"),
        read("shlex.py", 300, 45),
        edit(
            "shlex.py",
            "    if not s:\n        return \"''\"\n",
            "    if not isinstance(s, str):\n        raise TypeError(f'expected str, not {type(s).__name__}')\n"
            "    if not s:\n        return \"''\"\n",
        ),
        tests("test.test_shlex"),
        search("quote", "test/test_shlex.py"),
        python("import shlex\nshlex.quote(None)"),
        say("It raises TypeError for anything but a str."),
    ],
    "csv.DictReader silently drops a column when two have the same name. Raise csv.Error, behind an option.": [
        read("csv.py", 1, 165),
        python("import csv\nprint(list(csv.DictReader(['a,a', '1,2'])))"),
        edit(
            "csv.py",
            '                 dialect="excel", *args, **kwds):\n        self._fieldnames',
            '                 dialect="excel", *args, unique=False, **kwds):\n        self.unique = unique\n'
            "        self._fieldnames",
        ),
        edit(
            "csv.py",
            "        d = dict(zip(self.fieldnames, row))\n",
            "        if self.unique and len(set(self.fieldnames)) < len(self.fieldnames):\n"
            "            raise Error('duplicate field names')\n        d = dict(zip(self.fieldnames, row))\n",
        ),
        shell("grep -n -A150 '^class TestDictFields' test/test_csv.py"),
        edit(
            "test/test_csv.py",
            "    def test_read_dict_fields(self):\n",
            "    def test_unique(self):\n        with self.assertRaises(csv.Error):\n"
            "            list(csv.DictReader(['a,a', '1,2'], unique=True))\n\n    def test_read_dict_fields(self):\n",
        ),
        tests("test.test_csv"),
        say("`DictReader(..., unique=True)` raises."),
    ],
    "argparse should suggest the nearest choice when one is misspelt.": [
        search("invalid choice"),
        shell("grep -n -A14 'def _check_value' argparse.py"),
        read("argparse.py", 2520, 60),
        search("def get_close_matches", "difflib.py"),
        read("difflib.py", 660, 55),
        edit(
            "argparse.py",
            "            msg = _('invalid choice: %(value)r (choose from %(choices)s)')\n",
            "            msg = _('invalid choice: %(value)r (choose from %(choices)s)')\n"
            "            from difflib import get_close_matches\n"
            "            for near in get_close_matches(str(value), list(map(str, action.choices)), 1):\n"
            "                args['near'] = near\n                msg += _('; did you mean %(near)r?')\n",
        ),
        python(
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('x', "
            "choices=['push'])\np.parse_args(['psh'])"
        ),
        tests("test.test_argparse -k Choices -k Subparsers"),
        say("It now ends with \"did you mean 'push'?\". One test pins the old message and fails; may I update it?"),
    ],
    "configparser chokes on a file that starts with a BOM.": [
        search("def _?read", "configparser.py"),
        read("configparser.py", 690, 80),
        read("configparser.py", 1010, 130),
        python("import configparser\nconfigparser.ConfigParser().read_string('\\ufeff[a]')"),
        edit(
            "configparser.py",
            "            comment_start = sys.maxsize\n",
            "            if lineno == 1:\n                line = line.removeprefix('\\ufeff')\n"
            "            comment_start = sys.maxsize\n",
        ),
        python(
            "import configparser\np = configparser.ConfigParser()\np.read_string('\\ufeff[a]')\nprint(p.sections())"
        ),
        tests("test.test_configparser"),
        say("A leading BOM is skipped."),
    ],
    "filterfalse has no test, and shorten's docstring should mention None. Then show me everything.": [
        edit(
            "test/test_fnmatch.py",
            "    def test_filter(self):\n",
            "    def test_filterfalse(self):\n        from fnmatch import filterfalse\n"
            "        self.assertEqual(filterfalse(['Python', 'Ruby'], 'P*'), ['Ruby'])\n\n    def test_filter(self):\n",
        ),
        edit("textwrap.py", "to fit in the given width.", "to fit in the given width, if any."),
        tests("test.test_fnmatch test.test_textwrap"),
        shell("git diff"),
        say("Both are done. The diff touches six modules and three test files."),
    ],
}

_SMALL = ("textwrap", "fnmatch", "shlex", "csv", "argparse", "configparser")
SESSIONS = {
    "mail": (["email", "test/test_email"], MAIL),
    "logging": (["logging", "http", "test/test_logging.py"], LOGGING),
    "asyncio": (["asyncio", "test/test_asyncio"], ASYNCIO),
    "chores": (["difflib.py", *(f"{it}.py" for it in _SMALL), *(f"test/test_{it}.py" for it in _SMALL)], CHORES),
}
