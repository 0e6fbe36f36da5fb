"""`cbidr psql`."""

import os
import shutil
from contextlib import suppress

import click
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from cbidr_sql.cli.common import database_option
from cbidr_sql.client import Client
from cbidr_sql.database import binaries, named_url, server_url
from cbidr_sql.database.embedded import EmbeddedServer
from cbidr_sql.errors import CbidrError
from cbidr_sql.home import home


@click.command("psql", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@database_option
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(database: str | None, arguments: tuple[str, ...]) -> None:
    """Run psql on the database, with a worker at hand. ARGUMENTS go to psql."""
    named = named_url(database)
    # A named server is worth opening without cbidr in it, or without the right to start a worker.
    with suppress(*(CbidrError, psycopg.Error) if named else ()), Client.open(database) as client:
        client.ensure_worker()

    server = EmbeddedServer(home())
    program = shutil.which("psql", path=server.programs) or shutil.which("psql")
    if program is None:
        with server.lock():
            binaries.install(server.programs.parent, server.major)
        program = str(server.programs / "psql")
    settings = {key: str(value) for key, value in conninfo_to_dict(server_url(database)).items()}
    if "password" in settings:  # a command line is there for all to see
        os.environ["PGPASSWORD"] = settings.pop("password")
    os.execv(program, [program, "--dbname", make_conninfo(**settings), *arguments])
