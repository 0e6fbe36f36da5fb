import socket
import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.client.startup import WORKER_COMMAND
from tests.operations.furnishing import ROLES, furnish


@pytest.fixture(scope="session")
def pacs_url():
    """A port of this run's own, where nothing answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session")
def _furnished_template(server, pacs_url):
    with psycopg.connect(server.url, autocommit=True) as admin:
        for role, options in ROLES.items():
            admin.execute(f"create role {role} login {options}")
        admin.execute("create database furnished template installed")
    furnish(make_conninfo(server.url, dbname="furnished"), pacs_url)


@pytest.fixture
def furnished(_furnished_template, new_database):
    return new_database("furnished")


@pytest.fixture
def logging_worker(tmp_path):
    """Starts a real worker, and returns a function that reads its log."""
    started = []

    def start(url, *options):
        log = tmp_path / f"worker-{len(started)}.log"
        with log.open("wb") as output:
            command = [*WORKER_COMMAND, f"--database={url}", "--threads=1", *options]
            started.append(subprocess.Popen(command, stdout=output, stderr=output))
        return log.read_text

    yield start
    for worker in started:
        worker.kill()
        worker.wait()
