"""What the benchmarks share: a server of their own, and their options."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import psycopg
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
