"""When things are due. Times without a zone, and cron schedules, are local."""

import datetime
import functools
from contextlib import suppress

from longstride.settings import seconds

_NAMED = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * 0", "monthly": "0 0 1 * *"}
_LATEST = 2**35


@functools.lru_cache(1024)
def due(when: str, since: float) -> float:
    """`when` is a date and time, a delay from `since`, or a cron schedule. Raises a ValueError if it is none."""
    text = when.strip()
    with suppress(ValueError):
        return min(since + seconds(text), _LATEST)
    with suppress(ValueError, OverflowError, OSError):
        return min(datetime.datetime.fromisoformat(text.upper()).timestamp(), _LATEST)
    from cronsim import CronSim, CronSimError

    with suppress(CronSimError, StopIteration):
        schedule = _NAMED.get(text.lower().removeprefix("@"), text)
        return next(CronSim(schedule, datetime.datetime.fromtimestamp(since))).timestamp()
    raise ValueError(f"`{when}` is no time; write it like 2030-01-31T09:00, 90m, or as the cron schedule `0 9 * * 1-5`")


def day_of(moment: float) -> str:
    return datetime.date.fromtimestamp(moment).isoformat()


def midnight_after(moment: float) -> float:
    tomorrow = datetime.date.fromtimestamp(moment) + datetime.timedelta(days=1)
    return datetime.datetime.combine(tomorrow, datetime.time()).timestamp()


def spoken(moment: float) -> str:
    return datetime.datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00")
