"""Reading a row's source from its table."""

from typing import Any

import psycopg
from psycopg.rows import class_row

from cbidr_sql.pacs import references
from cbidr_sql.pacs.archive import Archive
from cbidr_sql.sources import Source


def read_row(connection: psycopg.Connection[Any], statement: str, id: int) -> Source | None:
    """`statement` is from `cbidr_engine.source_sql`. None if the row is gone or has no image."""
    cursor = psycopg.RawCursor(connection).execute(statement, [id], binary=True)
    row = cursor.fetchone()
    if row is None or row[0] is None:
        return None
    source = Source(*row)
    if (reference := references.match(source.image)) and cursor.pgresult:
        # The server itself names the table that the reference came from.
        return source._replace(archive=archive_for(connection, cursor.pgresult.ftable(0), reference.pacs))
    return source


def archive_for(connection: psycopg.Connection[Any], table: int, pacs: str) -> Archive | None:
    """None unless the owner of the table with this oid is allowed the PACS. Only workers get its credentials."""
    cursor = psycopg.Cursor(connection, row_factory=class_row(Archive))
    return cursor.execute("select * from cbidr_engine.archive_for(%s::oid, %s)", [table, pacs]).fetchone()
