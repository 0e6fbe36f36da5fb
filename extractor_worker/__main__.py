"""`cbidr worker`."""

import logging
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import click
import psycopg

from cbidr_sql import logs
from cbidr_sql.causes import impersonal
from cbidr_sql.cli import run
from cbidr_sql.cli.common import database_option
from cbidr_sql.client.startup import open_database, refuse_pooler
from cbidr_sql.sources.roots import ROOTS_VARIABLE
from extractor_worker.engine import cores
from extractor_worker.extractors.weights import FOLDER_VARIABLE
from extractor_worker.loop import Lifetime, Worker

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@database_option
@click.option("--drain", is_flag=True, help="Return when no job is due or running.")
@click.option("--threads", type=click.IntRange(1), default=cores, help="Images described at once.")
@click.option("--root", "roots", type=_FOLDER, multiple=True, help="Let references to files under here be read.")
@click.option("--weights", type=_FOLDER, help="A folder of NAME.safetensors files, instead of downloads.")
@click.option("--idle-exit", type=float, metavar="SECONDS", help="Return after this long without work.")
@click.option("--while-pid", type=int, hidden=True)
def command(
    database: str | None,
    drain: bool,
    threads: int,
    roots: tuple[Path, ...],
    weights: Path | None,
    idle_exit: float | None,
    while_pid: int | None,
) -> None:
    """Describe images and keep the indexes current. Any number of workers can share a database."""
    logs.configure()
    logging.getLogger("extractor_worker").setLevel(logging.INFO)
    os.environ[ROOTS_VARIABLE] = os.pathsep.join([os.environ.get(ROOTS_VARIABLE, ""), *map(str, roots)])
    if weights:
        os.environ[FOLDER_VARIABLE] = str(weights)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    connection, url = _connect(database, patiently=not drain and idle_exit is None and while_pid is None)
    with connection:
        worker = Worker(url, threads, Lifetime(0 if drain else idle_exit, while_pid))
        if drain and sys.stderr.isatty():
            from cbidr_sql.cli.progress import watching_backlog
            from cbidr_sql.client import Client

            with watching_backlog(Client(connection)):
                worker.run()
        else:
            connection.close()
            worker.run()


def _connect(database: str | None, *, patiently: bool) -> tuple[psycopg.Connection[Any], str]:
    """A worker that is to run for good waits for a server that is down."""
    while True:
        try:
            connection, url = open_database(database)
            refuse_pooler(connection, url)
            return connection, url
        except psycopg.OperationalError as error:
            if not patiently:
                raise
            logging.getLogger("extractor_worker").warning("waiting for the database: %s", impersonal(error))
            time.sleep(1)


if __name__ == "__main__":
    status = run(command, "cbidr worker")
    sys.stderr.flush()
    os._exit(status)  # a thread may be inside a network; its job is claimed again at once
