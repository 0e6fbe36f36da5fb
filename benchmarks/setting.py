"""What the benchmarks share: a server of their own, processes beside it, and their options."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
import psycopg
from numpy.typing import NDArray
from pgvector.psycopg import register_vector
from psycopg.conninfo import make_conninfo

from cbidr_sql.database import schema
from cbidr_sql.database.embedded import EmbeddedServer
from cbidr_sql.home import cache

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def folder_options(function: Callable[..., None]) -> Callable[..., None]:
    data = click.option("--data", type=_FOLDER, default="../shared/data", help="The real data sets.")
    work = click.option("--work", type=_FOLDER, default=cache() / "benchmarks", help="For embeddings and the server.")
    return data(work(function))


@contextmanager
def database(work: Path) -> Iterator[tuple[psycopg.Connection[Any], str]]:
    """A fresh database, with the embedded server's own settings."""
    server = EmbeddedServer(work)
    server.start()
    try:
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute("drop database if exists benchmark with (force)")
            admin.execute("create database benchmark")
        url = make_conninfo(server.url, dbname="benchmark")
        schema.upgrade(url)
        with psycopg.connect(url, autocommit=True) as connection:
            version = connection.info.parameter_status("server_version")
            print(f"{platform.machine()}, {os.cpu_count()} cores, PostgreSQL {version}")
            yield connection, url
    finally:
        server.stop()


@contextmanager
def running(*command: str) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(url: str) -> Iterator[str]:
    """The link to a viewer of this database."""
    with running(sys.executable, "-m", "cbidr_sql", "serve", "--port=0", f"--database={url}") as viewer:
        assert viewer.stdout is not None
        yield viewer.stdout.readline().split()[-1]


def put_in_place(connection: psycopg.Connection[Any], table: str, vectors: NDArray[np.float32]) -> None:
    """Store vectors for a table that has just been attached, as if a worker had described rows 0, 1, and so on."""
    register_vector(connection)
    query = "select collection, id from cbidr_engine.descriptors where collection = (cbidr_engine.collection_of(%s)).id"
    ((collection, descriptor),) = connection.execute(query, [table])
    connection.execute(f"""
        select cbidr_engine.apply_changes({collection}, ids, changes)
        from cbidr_engine.take_changes({collection}, 1000);
        truncate cbidr_store.pending_{collection};
        delete from cbidr_engine.jobs where kind = 'describe';
        insert into cbidr_store.tail_{descriptor} select id from {table}""")
    with connection.cursor().copy(f"copy cbidr_store.vectors_{descriptor} (id, v) from stdin (format binary)") as copy:
        copy.set_types(["int8", "vector"])
        for row in enumerate(vectors):
            copy.write_row(row)
