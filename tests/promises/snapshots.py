"""The files in `public/`. Each has subjects, and below each, indented, the words that are promised of it."""

import textwrap
from collections import defaultdict
from pathlib import Path

PUBLIC = Path(__file__).parent / "public"
_KEYED_BY_DATA = ("args", "arguments", "counts", "failures", "freed", "kept", "skipped")


def compare(name, found, *, record, folder=PUBLIC):
    """Recording only adds, so no promise goes unless someone takes it out of the file."""
    path = folder / f"{name}.txt"
    promised = _read(path.read_text() if path.exists() else "")
    if gone := _beyond(promised, found):
        raise AssertionError(f"These are promised in {path.name}, and are gone. Bring them back.\n{_written(gone)}")
    if record:
        path.write_text(_written(found))
    elif new := _beyond(found, promised):
        raise AssertionError(
            f"These are new. To promise them for good, run `scripts/test tests/promises --record`.\n{_written(new)}"
        )


def fields(subject, value, found):
    """Adds the names in a JSON value. Objects with a `type`, such as the lines of a run, are told apart by it."""
    if isinstance(value, list):
        for item in value:
            fields(f"{subject}[]", item, found)
    elif isinstance(value, dict):
        subject += f"({value['type']})" if "type" in value else ""
        found.setdefault(subject.rstrip(": "), set()).update(key.replace(" ", "␣") for key in value)
        for key, it in value.items():
            if key not in _KEYED_BY_DATA:
                fields(f"{subject}.{key}", it, found)
    return found


def _beyond(these, those):
    more = {subject: set(words) - set(those.get(subject, ())) for subject, words in these.items()}
    return {subject: words for subject, words in more.items() if words or subject not in those}


def _read(text):
    found, subject = defaultdict(set), ""
    for line in text.splitlines():
        subject = subject if line.startswith(" ") else line
        found[subject].update(line.split() if line.startswith(" ") else ())
    return dict(found)


def _written(found):
    wrapper = textwrap.TextWrapper(120, "    ", "    ", break_long_words=False, break_on_hyphens=False)
    lines = (it for subject in sorted(found) for it in (subject, *wrapper.wrap(" ".join(sorted(set(found[subject]))))))
    return "".join(f"{line}\n" for line in lines)
