"""Ways to time a statement of cbidr's against a plain one. The two take turns, and their answers must agree."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import click
import numpy as np
import psycopg

from benchmarks import cases, plain
from benchmarks.tables import Query, Table, connect
from cbidr_sql.database.embedded import EmbeddedServer

Answer = list[tuple[Any, float]]
Timed = tuple[float, Answer]  # in milliseconds

TOLERANCE = 2e-5
FEWEST, MOST = 3, 50  # turns
WARM_UP = range(990, 1000)  # these queries are not timed in turns
CLIENTS = 16


@dataclass(frozen=True)
class Arena:
    server: EmbeddedServer
    url: str
    table: Table
    seconds: float  # for a case, unless its fewest turns take longer


@dataclass(frozen=True)
class Result:
    ours: float
    plain: float
    queries: str
    agree: bool


def timed(connection: psycopg.Connection[Any], statement: str, query: Query) -> Timed:
    started = time.perf_counter()
    answer = connection.execute(statement, query).fetchall()
    return 1000 * (time.perf_counter() - started), answer


def agree(ours: Answer, theirs: Answer) -> bool:
    """The same values in the same order, and each key with the same value. Keys that tie for last place may differ."""
    a, b = dict(ours), dict(theirs)
    same = len(ours) == len(a) == len(theirs) and all(
        np.allclose(x, y, rtol=TOLERANCE, atol=TOLERANCE)
        for x, y in [
            (list(a.values()), list(b.values())),
            ([a.get(key, ours[-1][1]) for key in a | b], [b.get(key, theirs[-1][1]) for key in a | b]),
        ]
    )
    if not same:
        click.echo(f"cbidr gave {ours[:12]}\nplain SQL {theirs[:12]}", err=True)
    return same


def in_turns(arena: Arena, turn: Callable[[int], tuple[Timed, Timed]], fewest: int = FEWEST) -> Result:
    end = time.monotonic() + arena.seconds
    turns: list[tuple[Timed, Timed]] = []
    while len(turns) < fewest or (len(turns) < MOST and time.monotonic() < end):
        turns.append(turn(len(turns)))
    ours, theirs = np.median([(a[0], b[0]) for a, b in turns], axis=0)
    return Result(ours, theirs, str(len(turns)), all(agree(a[1], b[1]) for a, b in turns))


def warm_up(arena: Arena, connection: psycopg.Connection[Any], statements: tuple[str, str], extra: Query) -> None:
    for statement in statements:
        end = time.monotonic() + arena.seconds / 5
        for n in WARM_UP:
            timed(connection, statement, arena.table.query(n) | extra)
            if time.monotonic() > end:
                break


def warm(arena: Arena, ours: str, theirs: str, setup: str = "", **extra: Any) -> Result:
    """One client. What `setup` does is rolled back."""
    with connect(arena.url) as connection, ExitStack() as stack:
        if setup:
            stack.enter_context(connection.transaction(force_rollback=True))
            connection.execute(setup)
        warm_up(arena, connection, (ours, theirs), extra)

        def turn(n: int) -> tuple[Timed, Timed]:
            query = arena.table.query(n) | extra
            return timed(connection, ours, query), timed(connection, theirs, query)

        return in_turns(arena, turn)


def cold(arena: Arena, ours: str, theirs: str) -> Result:
    """The first statement of a restarted server, none of whose files is in the page cache."""

    def first(statement: str, n: int) -> Timed:
        arena.server.stop()
        for path in filter(lambda path: path.is_file(), arena.server.data.rglob("*")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        arena.server.start()
        with connect(arena.url) as connection:
            return timed(connection, statement, arena.table.query(n))

    return in_turns(arena, lambda n: (first(ours, n), first(theirs, n)))


def crowded(arena: Arena, ours: str, theirs: str) -> Result:
    """Every client asks at once. The time is that until all have their answers, for each query."""
    with ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as pool:
        connections = [stack.enter_context(connect(arena.url)) for _ in range(CLIENTS)]

        def volley(statement: str, first: int) -> Timed:
            queries = [arena.table.query(first + n) for n in range(CLIENTS)]
            started = time.perf_counter()
            answers = list(pool.map(timed, connections, [statement] * CLIENTS, queries))
            elapsed = 1000 * (time.perf_counter() - started) / CLIENTS
            return elapsed, [((n, key), value) for n, (_, answer) in enumerate(answers) for key, value in answer]

        for statement in (ours, theirs):
            volley(statement, WARM_UP.stop - CLIENTS)
        result = in_turns(arena, lambda n: (volley(ours, n * CLIENTS), volley(theirs, n * CLIENTS)), fewest=2)
    return Result(result.ours, result.plain, f"{result.queries} of {CLIENTS}", result.agree)


def lateral(arena: Arena, ours: str, theirs: str) -> Result:
    """One statement for all the queries. The time is for each query."""
    table = arena.table
    asked = len(table.asked_vectors)
    fewer = min(max(1_000_000 // table.rows, FEWEST), asked)
    columns = table.asked_columns | {"clinical": ("jsonb", [table.clinical(n) for n in range(asked)])}
    with connect(arena.url) as connection, connection.transaction(force_rollback=True):
        cases.create(connection, "queries", table.vectors.shape[1], columns)
        cases.copy(connection, "queries", table.asked_vectors, columns, range(asked))
        connection.execute("analyze queries")
        warm_up(arena, connection, (ours, theirs), {})

        def joined(statement: str, count: int) -> Timed:
            each = plain.reading(statement.replace("%(clinical)s", "q.clinical"), "q.{}")
            join = f"select (q.id, key)::text, value from queries q, lateral ({each}) as answer(key, value)"
            elapsed, answer = timed(connection, f"{join} where q.id < {count} order by q.id, value desc", {})
            return elapsed / count, answer

        (our_time, our_answer), (their_time, their_answer) = joined(ours, asked), joined(theirs, fewer)
    queries = f"{asked:,}" + (f"; plain {fewer}" if fewer < asked else "")
    return Result(our_time, their_time, queries, agree(our_answer[: 10 * fewer], their_answer))
