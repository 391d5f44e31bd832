"""What the journal and the blobs cost, embedded and on the services that the environment names.

eval "$(scripts/services up /tmp/services postgres s3)"; python benchmarks/storage.py [--repeat N]

It leaves its streams and blobs there, so give it a database of its own.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median

from longstride.home import Home
from longstride.journal import copying
from longstride.journal.events import UserSaid
from longstride.journal.store import Journal, Kind, Stream, new_id

EVENT = UserSaid("x" * 1000)


def fresh():
    return Stream(new_id(), Kind.MAIL, "/benchmark")


def milliseconds(action, repeat):
    times = []
    for number in range(repeat):
        began = time.perf_counter()
        action(number)
        times.append(time.perf_counter() - began)
    return median(times) * 1000


def appending(environ, repeat):
    with Journal(Home.find(environ)) as journal:
        stream, began = fresh(), time.time()
        for number in range(repeat):
            journal.append(stream, [EVENT], after=number)
        return began, time.time()


def measure(environ, repeat):
    with Journal(home := Home.find(environ)) as journal:
        stream, blobs, names = fresh(), journal.blobs_of("/benchmark"), []
        yield "append of 1 kB, ms", milliseconds(lambda it: journal.append(stream, [EVENT], after=it), repeat)
        yield "look for new events, ms", milliseconds(lambda _: journal.read(stream.id, after=repeat), repeat)
        with journal.watch([stream.id]) as watch:
            yield (
                "append and hear of it, ms",
                milliseconds(lambda _: (journal.append(stream, [EVENT], after=None), watch.wait(5)), repeat),
            )
        yield "put of a 10 kB blob, ms", milliseconds(lambda _: names.append(blobs.put(os.urandom(10_000))), 100)
        with Journal(replace(home, state=home.state / "other") if journal.shared else home) as other:
            yield "first get of it, ms", milliseconds(lambda it: other.blobs.get(names[it]), 100)
    with ProcessPoolExecutor(4) as pool:
        starts, ends = zip(*pool.map(appending, [environ] * 4, [repeat] * 4), strict=True)
    yield "appends a second, 4 processes", 4 * repeat / (max(ends) - min(starts))


def copy_rate(environ, folder):
    with Journal(Home(folder, folder / "config.toml")) as source, Journal(Home.find(environ)) as target:
        for stream in (fresh() for _ in range(20)):
            for _ in range(100):
                source.append(stream, [EVENT] * 10, after=None, synced=False)
        began = time.perf_counter()
        return copying.copy(source, target).events / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=500)
    repeat = parser.parse_args().repeat
    for name, environ in [("embedded", {}), *[("shared", dict(os.environ))] * ("STRIDE_JOURNAL" in os.environ)]:
        with tempfile.TemporaryDirectory() as folder:
            environ["STRIDE_HOME"] = f"{folder}/state"
            for what, figure in measure(environ, repeat):
                print(f"{name:<10}{what:<32}{figure:>10,.2f}")
            print(f"{name:<10}{'events copied in a second':<32}{copy_rate(environ, Path(folder, 'source')):>10,.0f}")


if __name__ == "__main__":
    main()
