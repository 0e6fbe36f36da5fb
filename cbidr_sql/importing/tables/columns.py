"""Finds what a column holds, and turns its texts into values."""

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.tables import categories
from cbidr_sql.importing.tables.readings import COMMA, POINT, read_date, read_dated, read_number
from cbidr_sql.importing.tables.table import Table, Tally
from cbidr_sql.importing.tables.text import clean, fold, snake_case

KINDS = ("boolean", "date", "number", "set", "text")
KIND_OF_TYPE = {
    "boolean": "boolean",
    "bigint": "number",
    "double precision": "number",
    "date": "date",
    "timestamp without time zone": "date",
    "text[]": "set",
    "text": "text",
}
MOSTLY = 0.8  # a column with this share of numbers or dates was meant to hold nothing else
_MAX_EXACT = 2**53  # larger whole numbers are ids, which a float would change

Readings = Mapping[str, Any]


@dataclass(frozen=True)
class Conventions:
    """What the user has said about the table."""

    unknown: Sequence[str] = ()
    decimal: str | None = None
    dates: str | None = None


@dataclass
class Column:
    sql_type: str
    parse: Callable[[str], Any]
    unknown: frozenset[str] = frozenset()
    doubt: str | None = None  # why it is text, though it looks like numbers or dates
    merged: list[tuple[str, str]] = field(default_factory=list)  # spellings, and what each became
    empty: bool = False

    def value(self, text: str) -> Any:
        return None if fold(text) in self.unknown else self.parse(text)


class MisfitError(CbidrError):
    """A column's texts are not of the kind that was tried."""


class ColumnReader:
    def __init__(self, table: Table, position: int, conventions: Conventions, spellings: Sequence[str] = ()) -> None:
        """`spellings` are those that the collection already uses."""
        self._spellings = spellings
        self._table, self._position, self._conventions = table, position, conventions
        self._heading = table.headings[position]
        self.unknown = categories.UNKNOWN | {fold(clean(text)) for text in conventions.unknown}
        common = list(islice(table.tallies(position), categories.MAX_CATEGORIES))
        if not any(set(tally.text) == {"+"} for tally in common):
            self.unknown |= categories.DASHES
        self._no_quantity = self.unknown | categories.NO_QUANTITY
        self._common = [tally for tally in common if fold(tally.text) not in self.unknown]

    def infer(self, kinds: Sequence[str] = KINDS) -> Column:
        """The first of `kinds` that fits, or else text."""
        if not self._common:
            return Column("text", str, self.unknown, empty=True)
        doubt = None
        keys = {fold(tally.text) for tally in self._common}
        is_dated = not {"date", "dob"}.isdisjoint(snake_case(self._heading).split("_"))
        for kind in kinds:
            if (
                (kind == "boolean" and categories.are_truths(keys))
                or (kind == "number" and self._is_mostly(read_number))
                or (kind == "date" and self._is_mostly(read_dated if is_dated else read_date))
                or (kind == "set" and self._separators())
            ):
                try:
                    return self.read_as(kind)
                except MisfitError as misfit:
                    doubt = str(misfit)
                    break
        column = self.read_as("text")
        column.doubt = doubt
        return column

    def read_as(self, kind: str, at_least: str | None = None) -> Column:
        """`at_least` is a type to keep to, though a narrower one would do."""
        if kind == "boolean":
            return self._truths()
        if kind == "number":
            return self._numbers(whole=at_least != "double precision")
        if kind == "date":
            return self._dates(timed=at_least == "timestamp without time zone")
        return self._words((self._separators() or "|&;") if kind == "set" else "")

    def _separators(self) -> str:
        return categories.set_separators([tally.text for tally in self._common])

    def _is_mostly(self, read: Callable[[str], Readings]) -> bool:
        tallies = [tally for tally in self._common if fold(tally.text) not in self._no_quantity]
        if read is read_number and any(_is_id(tally.text) for tally in tallies):
            return False
        fitting = [tally.rows for tally in tallies if read(tally.text)]
        rows, strays = sum(tally.rows for tally in tallies), len(tallies) - len(fitting)
        if len(fitting) >= max(5, 3 * strays):  # one more way to write unknown may fill many rows
            return True
        return 2 * sum(fitting) > rows and sum(fitting) >= min(MOSTLY * rows, rows - 1)

    def _misfit(self, tally: Tally, problem: str, fix: str) -> MisfitError:
        where = f"{self._table.name}, line {tally.first_line}, column {self._heading!r}"
        return MisfitError(f"{where}: {tally.text[:80]!r} {problem}; {fix}")

    def _stray(self, tally: Tally, kind: str) -> MisfitError:
        fix = "correct it, pass it to --unknown, or make the column text with --type COLUMN=text"
        return self._misfit(tally, f"is not {kind}", fix)

    def _truths(self) -> Column:
        for tally in self._common:
            if fold(tally.text) not in categories.TRUTHS:
                raise self._stray(tally, "yes or no")
        return Column("boolean", lambda text: categories.TRUTHS[fold(text)], self.unknown)

    def _readings(self, read: Callable[[str], Readings], kind: str) -> Iterator[tuple[Tally, Readings]]:
        for tally in self._table.tallies(self._position):
            if fold(tally.text) not in self._no_quantity:
                if not (readings := read(tally.text)):
                    raise self._stray(tally, kind)
                yield tally, readings

    def _survey(self, read: Callable[[str], Readings], kind: str) -> tuple[str | None, Tally | None]:
        """The one convention that the column's own texts prove, and a text that needs one."""
        proven, unclear = set[str](), None
        for tally, readings in self._readings(read, kind):
            if len(readings) == 1:
                proven.update(readings)
            elif len(set(readings.values())) > 1:
                unclear = max(unclear or tally, tally, key=lambda tally: "," in tally.text)
        return (proven.pop() if len(proven) == 1 else None), unclear

    def _numbers(self, *, whole: bool) -> Column:
        proven, unclear = self._survey(read_number, "a number")
        convention = self._conventions.decimal or proven
        if unclear and not convention:
            # 1.234 is a fraction unless the table has decimal commas. 1,234 is one only if it has.
            has_commas = self._table_has_decimal_commas()
            if has_commas != ("," in unclear.text):
                fix = "say which mark is the decimal one with --decimal point or --decimal comma"
                raise self._misfit(unclear, "may be a fraction or thousands", fix)
            convention = COMMA if has_commas else POINT
        numbers = (_choose(readings, convention) for _, readings in self._readings(read_number, "a number"))
        whole &= all(abs(number) <= _MAX_EXACT and number == int(number) for number in numbers)
        convert = int if whole else float
        return Column(
            "bigint" if whole else "double precision",
            lru_cache(1024)(lambda text: convert(_choose(read_number(text), convention))),
            self._no_quantity,
        )

    def _table_has_decimal_commas(self) -> bool:
        cells = (cell for _, cells in islice(self._table.lines(), 1000) for cell in cells)
        return any(read_number(cell).keys() == {COMMA} for cell in cells if "," in cell)

    def _dates(self, *, timed: bool) -> Column:
        proven, unclear = self._survey(read_dated, "a date")
        convention = self._conventions.dates or proven
        if unclear and not convention:
            fix = "say which with --dates day-first or --dates month-first"
            raise self._misfit(unclear, "may start with the day or the month", fix)
        moments = (_choose(readings, convention) for _, readings in self._readings(read_dated, "a date"))
        timed |= any(moment.time() != datetime.time() for moment in moments)

        @lru_cache(1024)
        def parse(text: str) -> Any:
            moment = _choose(read_dated(text), convention)
            return moment if timed else moment.date()

        return Column("timestamp without time zone" if timed else "date", parse, self._no_quantity)

    def _words(self, separators: str) -> Column:
        spellings = categories.Spellings(self._spellings)
        typed = dict.fromkeys(part for t in self._common for part in categories.split(t.text, separators))
        merged = [(text, usual) for text in typed if (usual := spellings.unify(text)) != text]
        unknown = self.unknown
        if not separators:
            return Column("text", spellings.unify, unknown, merged=merged)

        def parse(text: str) -> list[str] | None:
            parts = categories.split(text, separators)
            return sorted({spellings.unify(part) for part in parts if fold(part) not in unknown}) or None

        return Column("text[]", parse, unknown, merged=merged)


def _choose(readings: Readings, convention: str | None) -> Any:
    return readings[convention] if convention and convention in readings else next(iter(readings.values()))


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) > 1 and (text[0] == "0" or len(text) > 15)
