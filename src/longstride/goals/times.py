"""When things are due. Times without a zone, and cron schedules, are in `zone`, which by default is this machine's."""

import datetime
import functools
import re
from contextlib import suppress

from longstride.settings import seconds
from longstride.text import one_line

_NAMED = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * 0", "monthly": "0 0 1 * *"}
_LATEST, _LONGEST = 2**35, 500
# Numbers side by side are a schedule, and 0900, 20300131 or a Unix time is not meant as so many seconds.
_NO_DELAY = re.compile(r"\d\s+\d|^(0\d+|\d{7,})$")


@functools.lru_cache(1024)
def due(when: str, since: float, zone: str = "") -> float:
    """`when` is a date and time, a delay from `since`, or a cron schedule. Raises a ValueError if it is none."""
    text, tz = when.strip() if len(when) <= _LONGEST else "", _named(zone)
    with suppress(ValueError):
        if not _NO_DELAY.search(text):
            return min(since + seconds(text), _LATEST)
    with suppress(ValueError, OverflowError, OSError):
        if not text[:9].isdigit() or len(text) == 8:
            moment = datetime.datetime.fromisoformat(text.upper())
            return min(moment.replace(tzinfo=moment.tzinfo or tz).timestamp(), _LATEST)
    schedule = _NAMED.get(text.lower().removeprefix("@"), text)
    if len(schedule.split()) == 5:  # a sixth field is the seconds to some crons, and the year to others
        from cronsim import CronSim, CronSimError

        with suppress(CronSimError, StopIteration, ValueError):
            # The hour that the clocks repeat counts once, so its times may be past though they read as later.
            moments = CronSim(schedule, datetime.datetime.fromtimestamp(since, tz).replace(tzinfo=None))
            return next(at for it in moments if (at := it.replace(fold=0, tzinfo=tz).timestamp()) > since)
    raise ValueError(
        f"`{one_line(when, 60)}` is no time; write it like 2030-01-31T09:00, 90m, or as the cron schedule `0 9 * * 1-5`"
    )


def day_of(moment: float, zone: str = "") -> str:
    return datetime.datetime.fromtimestamp(moment, _named(zone)).date().isoformat()


def midnight_after(moment: float, zone: str = "") -> float:
    tomorrow = datetime.date.fromisoformat(day_of(moment, zone)) + datetime.timedelta(days=1)
    return datetime.datetime.combine(tomorrow, datetime.time(), _named(zone)).timestamp()


@functools.lru_cache(1024)
def spoken(moment: float, zone: str = "") -> str:
    return datetime.datetime.fromtimestamp(moment, _named(zone)).strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00")


def _named(zone: str) -> datetime.tzinfo | None:
    if not zone:
        return None
    from zoneinfo import ZoneInfo

    return ZoneInfo(zone)
