"""Every way to read a text as a number or a date.

`1,234` and `01/02/2024` have two readings. A reader returns one for each convention that fits, and the
rest of the column decides.
"""

import datetime
import math
import re
from contextlib import suppress
from decimal import Decimal

from dateutil import parser

POINT, COMMA = "point", "comma"
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0e\uff0c\u2019", "--.,'")
_NUMBERS = {
    convention: re.compile(
        rf"(?P<whole>[-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)?)"
        rf"(?:[{mark}](?P<fraction>\d+))?(?P<exponent>(?<=\d)[eE][-+]?\d{{1,3}})?"
    )
    for convention, mark, group in [(POINT, ".", ","), (COMMA, ",", ".")]
}
_DAY_ZERO = datetime.datetime(1899, 12, 30)
_TIME = r"(?:(?:T|,? )\d{1,2}:\d\d[\d:.]*(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d\d?{_TIME}")
_YEAR_LAST = re.compile(rf"(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?:\d{{4}}|\d\d){_TIME}")
_MONTH_NAME = re.compile(rf"(?:\d\d?[-. ]+[A-Za-z]{{3,9}}|[A-Za-z]{{3,9}}\.? \d\d?)[-,. ]+(?:\d{{4}}|\d\d){_TIME}")


def read_number(text: str) -> dict[str, Decimal]:
    """Nothing for infinity."""
    if not text.isascii():
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text.translate(_PLAIN_SIGNS))
    readings = {}
    for convention, pattern in _NUMBERS.items():
        if (match := pattern.fullmatch(text)) and text[-1:].isdigit():
            whole = re.sub(r"[., ']", "", match["whole"])
            number = Decimal(f"{whole}.{match['fraction'] or 0}{match['exponent'] or ''}")
            if math.isfinite(number):
                readings[convention] = number
    return readings


def read_dated(text: str) -> dict[str, datetime.datetime]:
    """For a text known to be a date: also a spreadsheet's day number, and 20240131."""
    with suppress(ValueError):
        if re.fullmatch(r"\d{5}", text):
            return dict.fromkeys((DAY_FIRST, MONTH_FIRST), _DAY_ZERO + datetime.timedelta(int(text)))
        if re.fullmatch(r"(19|20)\d{6}", text):
            return dict.fromkeys((DAY_FIRST, MONTH_FIRST), datetime.datetime.fromisoformat(text))
    return read_date(text)


def read_date(text: str) -> dict[str, datetime.datetime]:
    """Times with an offset come back in UTC. The patterns keep dateutil from finding dates in any text."""
    readings = {}
    year_last = _YEAR_LAST.fullmatch(text)
    if year_last or _YEAR_FIRST.fullmatch(text) or _MONTH_NAME.fullmatch(text):
        for convention in (DAY_FIRST, MONTH_FIRST):
            with suppress(ValueError, OverflowError):
                moment = parser.parse(text, dayfirst=bool(year_last) and convention == DAY_FIRST)
                # dateutil tries another order when the one asked for does not fit.
                day_and_month = ("a", "b") if convention == DAY_FIRST else ("b", "a")
                if year_last and (moment.day, moment.month) != tuple(map(int, year_last.group(*day_and_month))):
                    continue
                if moment.year > datetime.date.today().year and str(moment.year) not in text:
                    moment = moment.replace(year=moment.year - 100)  # born in 45 is not born in 2045
                if moment.tzinfo:
                    moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
                readings[convention] = moment
    return readings
