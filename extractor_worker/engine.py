"""A worker's connection. Each state change is a function in schema cbidr_engine that this only calls."""

import os
from typing import Any, Self

import psycopg
from psycopg import sql
from psycopg.rows import namedtuple_row

SETTINGS = {
    # Each statement must see what was committed while it waited for a lock.
    "default_transaction_isolation": "read committed",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "idle_session_timeout": "0",
    # The server then frees the locks of a worker whose machine has gone, in minutes and not hours.
    "tcp_keepalives_idle": "60",
    "tcp_keepalives_interval": "10",
    "jit": "off",
    "bytea_output": "hex",  # a mask travels as text
    "client_min_messages": "error",
    # With one connection to each node, a node commits all its shards' changes at once. Without Citus these do nothing.
    "citus.multi_shard_modify_mode": "sequential",
    "citus.max_intermediate_result_size": "-1",
}


def cores() -> int:
    """How many threads to work with. Each may hold a connection, so there are at most eight."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 8)


class Engine:
    def __init__(self, url: str) -> None:
        self.url = url
        self.connection: psycopg.Connection[Any] = psycopg.connect(
            url, autocommit=True, row_factory=namedtuple_row, fallback_application_name="cbidr worker",
            keepalives_idle=60, keepalives_interval=10,
        )  # fmt: skip
        self.connection.execute(
            "select set_config(name, value, false) from unnest(%s::text[], %s::text[]) as setting(name, value)",
            [list(SETTINGS), list(SETTINGS.values())],
        )
        self.connection.execute(
            "select set_config('search_path', format('pg_catalog, cbidr_engine, %s, pg_temp', "
            "extnamespace::regnamespace), false) from pg_extension where extname = 'vector'"
        )
        self._knows_vectors = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def learn_vectors(self) -> None:
        """Let pgvector's values travel in binary. It loads NumPy, which an idle worker can do without."""
        if not self._knows_vectors:
            from pgvector.psycopg import register_vector

            register_vector(self.connection)
            self._knows_vectors = True

    def rows(self, function: str, *arguments: Any) -> list[Any]:
        marks = sql.SQL(", ").join(_placeholder(argument) for argument in arguments)
        query = sql.SQL("select * from cbidr_engine.{}({})").format(sql.Identifier(function), marks)
        return self.connection.execute(query, arguments).fetchall()

    def call(self, function: str, *arguments: Any) -> Any:
        """The function's value, or its row if it has several columns."""
        row = self.rows(function, *arguments)[0]
        return row[0] if len(row) == 1 else row


def _placeholder(argument: Any) -> sql.SQL:
    """Vectors and bytes go in binary. Other lists go as untyped text, and so take the function's own type."""
    first = next((item for item in argument if item is not None), None) if isinstance(argument, list) else argument
    return sql.SQL("%b" if hasattr(first, "to_binary") or isinstance(first, bytes) else "%t")
