"""When things are due. Times without a zone, and cron schedules, are local."""

import datetime
import functools
import re
from contextlib import suppress

from longstride.settings import seconds
from longstride.text import one_line

_NAMED = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * 0", "monthly": "0 0 1 * *"}
_LATEST = 2**35
# Numbers side by side are a schedule, and 0900, 20300131 or a Unix time is not meant as so many seconds.
_NO_DELAY = re.compile(r"\d\s+\d|^(0\d+|\d{7,})$")


@functools.lru_cache(1024)
def due(when: str, since: float) -> float:
    """`when` is a date and time, a delay from `since`, or a cron schedule. Raises a ValueError if it is none."""
    text = when.strip()
    with suppress(ValueError):
        if not _NO_DELAY.search(text):
            return min(since + seconds(text), _LATEST)
    with suppress(ValueError, OverflowError, OSError):
        if not text[:9].isdigit() or len(text) == 8:
            return min(datetime.datetime.fromisoformat(text.upper()).timestamp(), _LATEST)
    schedule = _NAMED.get(text.lower().removeprefix("@"), text)
    if len(schedule.split()) == 5:  # a sixth field is the seconds to some crons, and the year to others
        from cronsim import CronSim, CronSimError

        with suppress(CronSimError, StopIteration, ValueError):
            # The hour that the clocks repeat counts once, so its times may be past though they read as later.
            moments = CronSim(schedule, datetime.datetime.fromtimestamp(since))
            return next(at for it in moments if (at := it.replace(fold=0).timestamp()) > since)
    raise ValueError(
        f"`{one_line(when, 60)}` is no time; write it like 2030-01-31T09:00, 90m, or as the cron schedule `0 9 * * 1-5`"
    )


def day_of(moment: float) -> str:
    return datetime.date.fromtimestamp(moment).isoformat()


def midnight_after(moment: float) -> float:
    tomorrow = datetime.date.fromtimestamp(moment) + datetime.timedelta(days=1)
    return datetime.datetime.combine(tomorrow, datetime.time()).timestamp()


@functools.lru_cache(1024)
def spoken(moment: float) -> str:
    return datetime.datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00")
