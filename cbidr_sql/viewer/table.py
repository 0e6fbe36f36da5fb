"""Reading a collection's own table, as far as the caller may."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from psycopg import sql
from psycopg.rows import dict_row

from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError

MAX_VALUES = 300
MAX_SLICES = 5000


class NotFound(CbidrError):
    pass


@dataclass(frozen=True)
class Column:
    """`family` is number, date, text, caseless, bits, set or other."""

    name: str
    type: str
    family: str


@dataclass(frozen=True)
class Case:
    id: int
    values: dict[str, Any]


def fetch(client: Client, query: sql.Composed | sql.SQL | str, *values: Any) -> list[dict[str, Any]]:
    return client.connection.cursor(row_factory=dict_row).execute(query, values or None).fetchall()


class Table:
    """Statements hold their values as literals, since a table's name may hold a percent sign."""

    def __init__(self, client: Client, name: str) -> None:
        query = """select collection::text, key, image, region, frame, label, patient, series
                   from cbidr.collections where collection = %s::regclass"""
        found = fetch(client, query, name)
        if not found:
            raise NotFound(f"{name} is not a collection that you may read")
        self.client = client
        self.roles = found[0]
        self.name: str = self.roles["collection"]

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Those that can be shown. A reference to an image may tell of the server's folders, and is not among them."""
        rows = self.client.connection.execute("select * from cbidr_engine.shown_columns(%s)", [self.name])
        return {row[0]: Column(*row) for row in rows if row[0] not in (self.roles["image"], self.roles["region"])}

    def cases(self, ids: Iterable[int]) -> dict[int, Case]:
        return {case.id: case for case in self._cases(self._sql("{key} = any({}::bigint[])", list(ids)), None)}

    def case(self, id: int) -> Case:
        if found := self.cases([id]):
            return found[id]
        raise NotFound(f"{self.name} has no case {id}")

    def browse(self, text: str, after: int | None, limit: int) -> list[Case]:
        """By key. `text` is a key, or part of a file name, label, patient or series."""
        named = ["file", *(self.roles[role] for role in ("label", "patient", "series"))]
        tests = [self._sql("{key}::text = {}", text)] + [
            self._sql("strpos(lower({}::text), lower({})) > 0", sql.Identifier(name), text)
            for name in named
            if name in self.columns
        ]
        matches = sql.SQL(" or ").join(tests) if text else sql.SQL("true")
        beyond = self._sql("{key} is not null") if after is None else self._sql("{key} > {}", after)
        return self._cases(self._sql("({}) and {}", matches, beyond), limit)

    def values(self, column: str) -> list[str]:
        """The commonest values, or members of sets, in alphabetical order."""
        if column not in self.columns:
            raise NotFound(f"{self.name} has no column {column} that you may read")
        form = "unnest({}::text[])" if self.columns[column].family == "set" else "{}::text"
        query = self._sql(
            "select value from (select {} from only {table}) as listed(value) where length(value) <= 200 "
            "group by value order by count(*) desc, value limit {}",
            self._sql(form, sql.Identifier(column)), MAX_VALUES,
        )  # fmt: skip
        return sorted((value for (value,) in self.client.connection.execute(query)), key=str.casefold)

    def series(self, id: int) -> list[int]:
        """The cases of this one's series, by position. Empty without a series, or past MAX_SLICES."""
        if self.roles["series"] not in self.columns:
            return []
        order = [name for name in ("slice_position", self.roles["frame"]) if name in self.columns]
        query = self._sql(
            "select {key} from only {table} where {0} = (select {0} from only {table} where {key} = {1}) "
            "and {key} is not null order by {2} limit {3}",
            sql.Identifier(self.roles["series"]), id,
            sql.SQL(", ").join(map(sql.Identifier, [*order, self.roles["key"]])), MAX_SLICES + 1,
        )  # fmt: skip
        ids = [key for (key,) in self.client.connection.execute(query)]
        return ids if len(ids) <= MAX_SLICES else []

    def _cases(self, condition: sql.Composable, limit: int | None) -> list[Case]:
        values = sql.SQL(", ").join(self._sql("to_json(s.{})", sql.Identifier(name)) for name in self.columns)
        query = self._sql(
            "select {key}, array[{}]::json[] from only {table} s where {} order by 1 limit {}", values, condition, limit
        )
        rows = self.client.connection.execute(query)
        return [Case(id, dict(zip(self.columns, row, strict=True))) for id, row in rows]

    def _sql(self, form: str, *parts: Any) -> sql.Composed:
        return sql.SQL(form).format(*parts, table=sql.SQL(self.name), key=sql.Identifier(self.roles["key"]))
