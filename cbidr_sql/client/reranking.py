"""`cbidr.rerank` and `cbidr.reranked`, as one call."""

from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import class_row, scalar_row

from cbidr_sql.client import Client
from cbidr_sql.client.arguments import named


@dataclass(frozen=True)
class Rescored:
    rank: int
    id: int
    score: float
    contour: float
    detail: float
    search_rank: int


def rerank(client: Client, collection: str, **arguments: Any) -> list[Rescored]:
    """Takes the procedure's arguments, which docs/lung-ct.md lists. Fails inside a transaction."""
    client.ensure_worker()
    listed, values = named({"collection": collection, **arguments})
    call = sql.SQL("call cbidr.rerank({})").format(listed)
    (job,) = psycopg.Cursor(client.connection, row_factory=scalar_row).execute(call, values).fetchall()
    answer = psycopg.Cursor(client.connection, row_factory=class_row(Rescored))
    return answer.execute("select * from cbidr.reranked(%s, %s)", [collection, job]).fetchall()
