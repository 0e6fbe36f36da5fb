"""What the triggers cost a writer: bulk writes to an attached table and to a bare one, with no worker running."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from cbidr_sql.client import Client

FEWEST_ROUNDS, LEAST_SECONDS = 5, 3
TABLES = ("unwatched", "watched")
Connection = psycopg.Connection[Any]
Write = Callable[[str], object]


def _least_seconds(connection: Connection, kind: str, writes: dict[str, Write]) -> dict[str, list[float]]:
    """For each write, on the bare table and on the attached one. They take turns, and start each round empty."""
    for table in TABLES:
        connection.execute(f"create table {table} (id int8 primary key, image {kind}, age int)")
    Client(connection).attach("watched", clinical=["age"])
    least = {name: [float("inf")] * len(TABLES) for name in writes}
    rounds, end = 0, time.monotonic() + LEAST_SECONDS
    while (rounds := rounds + 1) <= FEWEST_ROUNDS or time.monotonic() < end:
        for side, table in enumerate(TABLES):
            connection.execute(f"truncate {table}")
            for name, write in writes.items():
                started = time.perf_counter()
                write(table)
                least[name][side] = min(least[name][side], time.perf_counter() - started)
    Client(connection).detach("watched")
    connection.execute(f"drop table {', '.join(TABLES)}")
    return least


def copy_images(connection: Connection, images: list[bytes], table: str) -> None:
    with connection.cursor().copy(f"copy {table} (id, image) from stdin (format binary)") as copy:
        copy.set_types(["int8", "bytea"])
        for row in enumerate(images):
            copy.write_row(row)


def table_of_writes(connection: Connection, data: Path, rows: int) -> Iterator[list[str]]:
    references = "".join(f"{id}\t/archive/scans/{id}.dcm\t{id % 90}\n" for id in range(rows)).encode()

    def copy_references(table: str) -> None:
        with connection.cursor().copy(f"copy {table} from stdin") as copy:
            copy.write(references)

    def lines(count: int, kind: str, writes: dict[str, Write]) -> Iterator[list[str]]:
        for name, (bare, attached) in _least_seconds(connection, kind, writes).items():
            figures = f"{bare / count * 1e6:,.1f}", f"{attached / count * 1e6:,.1f}", f"{attached / bare:.2f}"
            yield [name, f"{count:,}", *figures, f"{(attached - bare) / count * 1e6:+.1f}"]

    yield ["Write", "Rows", "Bare, µs a row", "Attached", "Ratio", "Difference"]
    for name, folder in ("ultrasound images", "breast-ultrasound"), ("X-rays of 64 px", "chest-xray"):
        images = [file.read_bytes() for file in sorted((data / folder / "images").iterdir())]
        yield from lines(len(images), "bytea", {f"COPY of {name}": partial(copy_images, connection, images)})
    writes: dict[str, Write] = {
        "COPY of references": copy_references,
        "UPDATE of a clinical value": lambda table: connection.execute(f"update {table} set age = age + 1"),
        "DELETE": lambda table: connection.execute(f"delete from {table}"),
    }
    yield from lines(rows, "text", writes)
