"""A user's relevance judgements, from a table with the columns query, result and, if wanted, relevant."""

import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any

from psycopg import sql

from cbidr_sql.cli.query import note
from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.tables.categories import TRUTHS
from cbidr_sql.importing.tables.readings import read_number
from cbidr_sql.importing.tables.table import Table
from cbidr_sql.importing.tables.text import clean, fold


def read_judgements(client: Client, collection: Mapping[str, Any], path: Path) -> list[tuple[int, int]]:
    """The (query, result) pairs of ids that are relevant. A case is given by its id or its file."""
    names = _names(client, collection)
    with closing(sqlite3.connect("")) as scratch:
        table = Table(scratch, path, expected=["query", "result"])
        query, result, relevant = (table.position(heading) for heading in ("query", "result", "relevant"))
        # A third column under another heading may well say "not relevant".
        if query is None or result is None or (relevant is None and sum(map(bool, table.headings)) > 2):
            raise CbidrError(
                f"{table.name} needs the columns query and result and, for a judgement, relevant; "
                f"it has {', '.join(table.headings)}"
            )

        def case(line: int, text: str) -> int:
            ids = names.get(fold(clean(text)).removesuffix(".0"), set())
            if len(ids) != 1:
                raise CbidrError(f"{table.name}, line {line}: {text!r} names {len(ids) or 'no'} rows of the collection")
            return next(iter(ids))

        pairs = [
            (case(line, cells[query]), case(line, cells[result]))
            for line, cells in table.lines()
            if relevant is None or _is_yes(table.name, line, cells[relevant])
        ]
    for warning in table.warnings:
        note(warning)
    return pairs


def _is_yes(name: str, line: int, text: str) -> bool:
    """A grade above zero counts as relevant."""
    key = fold(clean(text))
    if key in TRUTHS:
        return TRUTHS[key]
    if numbers := read_number(key):
        return max(numbers.values()) > 0
    raise CbidrError(f"{name}, line {line}: relevant is {text!r}; write yes, no or a grade")


def _names(client: Client, collection: Mapping[str, Any]) -> dict[str, set[int]]:
    table = sql.SQL(collection["collection"])
    query = "select exists (select from pg_attribute where attrelid = %s::regclass and attname = 'file')"
    has_file = client.connection.execute(query, [collection["collection"]]).fetchall()[0][0]
    columns = [sql.Identifier(collection["key"]), sql.SQL("file::text" if has_file else "null")]
    names = defaultdict(set)
    for id, file in client.connection.execute(sql.SQL("select {}, {} from {}").format(*columns, table)):
        for name in [str(id), *([file, PurePosixPath(file).name, PurePosixPath(file).stem] if file else [])]:
            names[fold(name)].add(id)
    return names
