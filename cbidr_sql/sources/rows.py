"""Reading a row's source from its table."""

from typing import Any

import psycopg

from cbidr_sql.sources import Source


def read_row(connection: psycopg.Connection[Any], statement: str, id: int) -> Source | None:
    """`statement` is from `cbidr_engine.source_sql`. None if the row is gone or has no image."""
    row = psycopg.RawCursor(connection).execute(statement, [id], binary=True).fetchone()
    return None if row is None or row[0] is None else Source(*row)
