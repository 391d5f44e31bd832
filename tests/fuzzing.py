"""Seeded damage to what a peer would send."""

import json

_ODD = (None, True, -1, 0, 2**70, 1.5, "", "x", "\0", "\ud83d", "/", "file:///\0", [], [None], {}, {"": {}})


def bent(value, random):
    """The same JSON value, with one part of it dropped, or swapped for an odd one."""
    if not (isinstance(value, dict | list) and value) or random.random() < 0.12:
        return random.choice(_ODD)
    copy = value.copy()
    key = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if random.random() < 0.12:
        del copy[key]
    elif isinstance(copy, dict) and random.random() < 0.05:
        copy["\ud83d"] = copy[key]
    else:
        copy[key] = bent(copy[key], random)
    return copy


def torn(data, random):
    """The same bytes, with a few of them lost, doubled or changed."""
    start = random.randrange(len(data) + 1)
    end = start + random.randrange(6)
    return data[:start] + random.choice([b"", data[start:end] * 2, random.randbytes(end - start)]) + data[end:]


def damaged(message, random):
    return random.choice([torn(json.dumps(message).encode(), random), json.dumps(bent(message, random)).encode()])
