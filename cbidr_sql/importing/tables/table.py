"""A table's header and rows. The rows wait in a scratch database, so that its size costs no memory."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.tables.formats import Source
from cbidr_sql.importing.tables.lines import HEAD_LINES, Line
from cbidr_sql.importing.tables.text import name_key


class Tally(NamedTuple):
    text: str
    rows: int
    first_line: int


class Table:
    def __init__(
        self,
        scratch: sqlite3.Connection,
        path: Path,
        *,
        encoding: str | None = None,
        sheet: str | None = None,
        expected: Sequence[str] = (),
    ) -> None:
        """`expected` are headings that the user has named; they tell the header from a title."""
        self.name = path.name
        self._scratch = scratch
        self.warnings: list[str] = []
        source = Source(path, encoding)
        self.layout = source.layout
        lines = source.lines(sheet=sheet, headings=expected, warn=self.warnings.append)
        head = list(islice(lines, HEAD_LINES))
        if not head:
            raise CbidrError(f"{self.name} is empty")
        start = _header_position(head, expected)
        self.above_header = head[:start]
        self.header_line, self.headings = head[start]
        self._store(chain(head[start + 1 :], lines), may_overhang=source.is_workbook)

    def _store(self, lines: Iterator[Line], *, may_overhang: bool) -> None:
        columns = ", ".join(f"c{position} text" for position in range(len(self.headings)))
        self._scratch.execute(f"create table lines (line integer primary key, {columns})")
        stored = 0
        for number, cells in lines:
            while any(cells[len(self.headings) :]):
                if not may_overhang:
                    raise CbidrError(
                        f"{self.name}, line {number} has {len(cells)} values under {len(self.headings)} "
                        "headings; put quotation marks around a value that holds the separator"
                    )
                self._scratch.execute(f"alter table lines add c{len(self.headings)} text default ''")
                self.headings.append("")
            width = len(self.headings)
            padded = (cells + [""] * width)[:width]
            self._scratch.execute(f"insert into lines values (?{', ?' * width})", [number, *padded])
            stored += 1
        if not stored:
            raise CbidrError(f"{self.name} has no rows below its header (line {self.header_line})")

    def position(self, typed: str) -> int | None:
        """The column that a user means, by its heading or by the name that it gets."""
        for key in (name_key(typed), name_key(typed).removeprefix("source")):
            found = [i for i, heading in enumerate(self.headings) if heading and name_key(heading) == key]
            exact = [i for i in found if self.headings[i] == typed]
            if len(exact or found) > 1:
                raise CbidrError(f"{self.name} has several columns called {typed!r}; rename all but one")
            if found:
                return (exact or found)[0]
        return None

    def lines(self) -> Iterator[Line]:
        for number, *cells in self._scratch.execute("select * from lines order by line"):
            yield number, cells

    def cells(self, line: int) -> list[str]:
        return list(self._scratch.execute("select * from lines where line = ?", [line]).fetchone()[1:])

    def drop(self, line: int) -> None:
        self._scratch.execute("delete from lines where line = ?", [line])

    def tallies(self, position: int) -> Iterator[Tally]:
        """A column's distinct texts, the most frequent first."""
        query = f"select c{position}, count(*), min(line) from lines group by 1 order by 2 desc, 3"
        return map(Tally._make, self._scratch.execute(query))


def _header_position(head: list[Line], expected: Sequence[str]) -> int:
    """Titles, export details and group names have fewer cells than the header has."""
    # An exported data frame has no heading over its first column.
    widths = [sum(map(bool, cells[1:])) + 1 for _, cells in head]
    usual = sorted(widths)[len(widths) * 3 // 4]
    keys = {name_key(heading) for heading in expected}

    def likeness(position: int) -> tuple[int, bool]:
        named = keys & {name_key(cell) for cell in head[position][1] if cell}
        return len(named), widths[position] > usual * 2 / 3

    return max(range(len(head)), key=likeness)  # the first of equals
