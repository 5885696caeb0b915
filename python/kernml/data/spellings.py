"""What a reader makes of a text: a number, a date or a time. Booleans are 0 and 1."""

import contextlib
import datetime
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

LARGEST_EXACT = 2.0**53
"""From here on, different whole numbers become the same float."""

_BOOLEANS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?|nan)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PART = r"([0-9]{1,4}|[a-z]{3,9})"
_DATE = re.compile(rf"{_PART}[-/., ]+{_PART}[-/., ]+([0-9]{{1,4}})(?:[t, ]+(.+))?")
_TIME = re.compile(r"([0-9]{1,2})(:[0-9]{2}(?::[0-9.]+)?) ?([ap]m)? ?(z|utc|[-+][0-9:]+)?")
_LAST_SHORT_YEAR = 68
"""As POSIX has it, 68 is 2068 and 69 is 1969."""


def spelled(value: Any) -> str:
    """A value as a category. A whole number has one spelling, whatever its type."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def number_in(text: str) -> float | None:
    """The number or Boolean that a text plainly is."""
    text = text.strip().lower().replace("−", "-")
    return float(text) if _NUMBER.fullmatch(text) else _BOOLEANS.get(text)


def is_word(text: str) -> bool:
    """Whether a text shows that its column is not numbers."""
    return text.isalpha() or number_in(text) is None


def readings(text: str) -> list[Hashable]:
    """The values that a text may be read as: none for a word, and two for a date that may have
    its day or its month first, in that order."""
    if (number := number_in(text.replace(",", "."))) is not None:
        return [_comparable(number)]
    text = text.strip().lower()
    if (time := _time_in(text)) is not None:
        return [time]
    return [*map(_comparable, _dates_in(text))]


def day_is_first(found: Iterable[tuple[str, Sequence[Hashable]]]) -> bool | None:
    """From texts and their `readings`. One date such as 31/12/2020 shows the order of the others;
    None if none does, or they disagree."""
    orders = {
        text.strip().lstrip("0").startswith(str(day))
        for text, values in found
        if len(values) == 1
        and (day := getattr(values[0], "day", 0)) > 12
        and not (text.strip()[:4].isdigit() or any(map(str.isalpha, text[:6])))
    }
    return orders.pop() if len(orders) == 1 else None


def _comparable(value: float | datetime.datetime) -> Hashable:
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=None) - (value.utcoffset() or datetime.timedelta())
    if value != value:
        return "nan"
    # 0.1 is the same value when a column of 32-bit floats held it.
    single = abs(value) < 2**24 and float(np.float32(value)) == value
    return float(str(np.float32(value))) if single else value


def _time_in(text: str) -> datetime.time | None:
    if not (found := _TIME.fullmatch(text)):
        return None
    hour, rest, half, zone = found.groups("")
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    try:
        return datetime.time.fromisoformat(f"{hours:02}{rest}{'Z' if zone.isalpha() else zone}")
    except ValueError:
        return None


def _dates_in(text: str) -> list[datetime.datetime]:
    if not (found := _DATE.fullmatch(text)):
        return []
    a, b, c, clock = found.groups()
    if (time := _time_in(clock or "0:00")) is None:
        return []
    dates = []
    for year, month, day in [(a, b, c)] if len(a) == 4 and a.isdigit() else [(c, b, a), (c, a, b)]:
        century = 0 if len(year) > 2 else 2000 if int(year) <= _LAST_SHORT_YEAR else 1900
        with contextlib.suppress(ValueError, OverflowError):
            number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
            date = datetime.date(century + int(year), number, int(day))
            if 1 < date.year < datetime.MAXYEAR or time.tzinfo is None:
                dates.append(datetime.datetime.combine(date, time))
    return list(dict.fromkeys(dates))
