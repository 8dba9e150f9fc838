"""A date, spelt in any way that has only one reading."""

import datetime
import re
from contextlib import suppress

ISO_FORM = "Write it as YYYY-MM-DD."


def parse_date(text: str) -> datetime.date:
    with suppress(ValueError):
        return datetime.date.fromisoformat(text)
    readings = sorted(_readings(text.strip()))
    if not readings:
        raise ValueError(f"'{text[:40]}' is not a date with a day, a month and a four-digit year. {ISO_FORM}")
    if len(readings) > 1:
        raise ValueError(f"'{text[:40]}' may be {readings[0]} or {readings[1]}. {ISO_FORM}")
    return readings[0]


def _readings(text: str) -> set[datetime.date]:
    from dateutil import parser

    if len(text) > 40 or not re.search(r"(?<!\d)\d{4}(?!\d)", text):
        return set()
    orders = [True, False]  # whether the day is before the month
    if re.match(r"\d{4}", text):
        orders = [False]
    elif re.match(r"\d+\.", text):  # no country writes 02.01.2027 for February
        orders = [True]

    readings = set()
    for day_first in orders:
        try:
            # A missing part is taken from the default, so two defaults show it up.
            one, other = (
                parser.parse(text, dayfirst=day_first, default=default, ignoretz=True).date()
                for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2001, 3, 3))
            )
        except (ValueError, OverflowError):
            continue
        if one == other:
            readings.add(one)
    return readings
