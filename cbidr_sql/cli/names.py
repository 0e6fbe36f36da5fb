"""Names as people type them on a command line."""

from typing import Any

import psycopg
from psycopg import sql

from cbidr_sql.client import Client
from cbidr_sql.importing.tables.text import name_key


def table_name(client: Client, typed: str) -> str:
    """The name as SQL. It is read as SQL would read it, unless that fails or a table has just this name."""
    literal = sql.Identifier(typed).as_string(client.connection)
    try:
        query = "select cardinality(parse_ident(%s)) <= 2 and to_regclass(%s) is null"
        as_sql = client.connection.execute(query, [typed, literal]).fetchall()[0][0]
    except psycopg.errors.InvalidParameterValue:
        return literal
    return typed if as_sql or (typed.isidentifier() and typed.islower()) else literal


def collection_named(client: Client, typed: str) -> dict[str, Any]:
    """Its row of `cbidr.collections`. Raises, with the engine's hint, if the table is no usable collection."""
    name = table_name(client, typed)
    client.connection.execute("select cbidr_engine.collection_of(%s)", [name])
    return client.collections(name)[0]


def column_named(client: Client, table: str, typed: str) -> str:
    """A column by its name, or by the heading that import made it from."""
    query = "select attname from pg_attribute where attrelid = %s::regclass and attnum > 0 and not attisdropped"
    names = [name for (name,) in client.connection.execute(query, [table])]
    return typed if typed in names else next((name for name in names if name_key(name) == name_key(typed)), typed)
