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

MILLION = 1_000_000
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def folder_options(function: Callable[..., None]) -> Callable[..., None]:
    data = click.option("--data", type=_FOLDER, default="../shared/data", help="The real data sets.")
    work = click.option("--work", type=_FOLDER, default=cache() / "benchmarks", help="For embeddings and the server.")
    return data(work(function))


@contextmanager
def own_server(work: Path) -> Iterator[EmbeddedServer]:
    """With the embedded server's own settings."""
    server = EmbeddedServer(work)
    server.start()
    try:
        yield server
    finally:
        server.stop()


def opened(server: EmbeddedServer, name: str, keep: bool = False) -> str:
    """The URL of a database that has today's code."""
    with psycopg.connect(server.url, autocommit=True) as admin:
        if not keep:
            admin.execute(f"drop database if exists {name} with (force)")
        if not admin.execute("select from pg_database where datname = %s", [name]).rowcount:
            admin.execute(f"create database {name}")
        version = admin.info.parameter_status("server_version")
    print(f"\n{platform.machine()}, {os.cpu_count()} cores, PostgreSQL {version}")
    url = make_conninfo(server.url, dbname=name)
    schema.upgrade(url)
    return url


@contextmanager
def database(work: Path) -> Iterator[tuple[psycopg.Connection[Any], str]]:
    """A fresh one."""
    with own_server(work) as server, psycopg.connect(url := opened(server, "scratch"), autocommit=True) as connection:
        yield connection, url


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
