"""Local time. A zone's offsets are saved in the model, so that no engine depends on its machine's time zone data."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from ctr_features.errors import FeatureError, suggestion
from ctr_features.model.steps import Function, Step

_DAY, _YEAR_2100 = 86400, 4102444800


@dataclass(frozen=True)
class LocalTime(Step):
    """A time plus its zone's offset, which is `offsets[k]` once k of the `changes` have passed."""

    zone: str
    changes: list[int]
    offsets: list[int]

    def function(self) -> Function:
        return lambda time: None if time is None else time + self.offsets[bisect_right(self.changes, time)]


def check_time_zone(zone: str) -> None:
    if zone != "UTC" and zone not in (known := available_timezones()):
        remedy = suggestion(zone, ["Europe/Paris", *sorted(known)])
        raise FeatureError(f"input.time_zone cannot be {zone!r}. It must be a name such as 'Europe/Paris'. {remedy}")


@cache
def offset_changes(zone: str) -> tuple[list[int], list[int]]:
    """The `changes` and `offsets` from 1970 to 2100."""

    def offset(time: int) -> int:
        return (datetime.fromtimestamp(time, ZoneInfo(zone)).utcoffset() or timedelta()) // timedelta(seconds=1)

    changes, offsets = [], [offset(0)]
    for day in range(0, _YEAR_2100, _DAY):
        if (new := offset(day + _DAY)) != offsets[-1]:
            changes.append(day + bisect_right(range(day, day + _DAY), False, key=lambda time: offset(time) == new))
            offsets.append(new)
    return changes, offsets
