"""Names as people type them on a command line."""

import psycopg
from psycopg import sql

from cbidr_sql.client import Client


def table_name(client: Client, typed: str) -> str:
    """The name as SQL. It is read as SQL would read it, unless that fails or a table has just this name."""
    literal = sql.Identifier(typed).as_string(client.connection)
    try:
        query = "select cardinality(parse_ident(%s)) <= 2 and to_regclass(%s) is null"
        as_sql = client.connection.execute(query, [typed, literal]).fetchall()[0][0]
    except psycopg.errors.InvalidParameterValue:
        return literal
    return typed if as_sql or (typed.isidentifier() and typed.islower()) else literal
