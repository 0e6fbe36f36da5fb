"""Getting a database ready for a command: the server, the schema and a worker."""

import os
import subprocess
import sys
import time
from typing import Any

import psycopg

from cbidr_sql.database import URL_VARIABLE, named_url, schema, server_url
from cbidr_sql.database.embedded import EmbeddedServer
from cbidr_sql.errors import CbidrError
from cbidr_sql.home import home

WORKER_COMMAND = (sys.executable, "-P", "-m", "extractor_worker")
IDLE_SECONDS = 600
START_SECONDS = 60


def open_database(url: str | None, *, install: bool = False) -> tuple[psycopg.Connection[Any], str]:
    """An autocommit connection, and its URL.

    The embedded server is kept up to date. A named one gets cbidr only if `install`, and no upgrade unasked.
    """
    address = server_url(url)
    # A transaction pooler would hand a prepared statement to the wrong session.
    connection = psycopg.connect(address, autocommit=True, prepare_threshold=None, fallback_application_name="cbidr")
    try:
        stamp = schema.installed_stamp(connection)
        if (stamp is None and install) or (stamp != schema.code_stamp() and not named_url(url)):
            schema.upgrade(address)
        schema.require_installed(connection)
    except BaseException:
        connection.close()
        raise
    return connection, address


def refuse_pooler(connection: psycopg.Connection[Any], url: str) -> None:
    """Behind a transaction pooler, a worker would leave its settings and locks in other people's sessions."""
    with psycopg.connect(url, autocommit=True) as other:
        first, second, again = (
            c.execute("select pg_backend_pid()").fetchall() for c in (connection, other, connection)
        )
    if first == second or first != again:
        raise CbidrError("a worker cannot run through a transaction pooler; run `cbidr worker` on a direct connection")


def _has_worker(connection: psycopg.Connection[Any]) -> bool:
    return bool(connection.execute("select cbidr_engine.live_workers()").fetchall()[0][0])


def ensure_worker(connection: psycopg.Connection[Any], url: str) -> None:
    """Start a worker unless one is alive. It lasts as long as the embedded server, or else until idle."""
    if _has_worker(connection):
        return
    if not connection.execute("select has_function_privilege('cbidr_engine.sweep()', 'execute')").fetchall()[0][0]:
        raise CbidrError(
            f"no cbidr worker is running, and role {connection.info.user} cannot start one: "
            "it is not in cbidr_worker. Have `cbidr worker` run under a role that is."
        )
    refuse_pooler(connection, url)
    with connection.transaction():
        connection.execute("select pg_advisory_xact_lock(hashtext('cbidr worker start'))")
        if not _has_worker(connection):
            _start_worker(connection, url)


def _start_worker(connection: psycopg.Connection[Any], url: str) -> None:
    server = EmbeddedServer(home())
    lifetime = f"--while-pid={server.pid()}" if url == server.url else f"--idle-exit={IDLE_SECONDS}"
    home().mkdir(parents=True, exist_ok=True)
    log = home() / "worker.log"
    with os.fdopen(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as output:
        worker = subprocess.Popen(
            [*WORKER_COMMAND, lifetime],
            env={**os.environ, URL_VARIABLE: url},  # a command line would show the password
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_SECONDS
    while not _has_worker(connection):
        if worker.poll() is not None or time.monotonic() > deadline:
            raise CbidrError(f"the worker did not start; its log is {log}")
        time.sleep(0.03)
