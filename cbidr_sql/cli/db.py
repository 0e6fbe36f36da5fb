"""`cbidr db`."""

from pathlib import Path

import click

from cbidr_sql.cli.common import database_option
from cbidr_sql.client import Client
from cbidr_sql.database import extension, named_url, schema, server_url
from cbidr_sql.database.embedded import EmbeddedServer
from cbidr_sql.errors import CbidrError
from cbidr_sql.home import home


@click.group("db")
def command() -> None:
    """Start, stop, install or upgrade the database."""


def _embedded(database: str | None) -> EmbeddedServer:
    if named_url(database):
        raise CbidrError("cbidr starts and stops only its own server; unset CBIDR_DATABASE_URL and --database")
    return EmbeddedServer(home())


@command.command()
@database_option
def start(database: str | None) -> None:
    """Start cbidr's own server and its worker, installing them the first time."""
    server = _embedded(database)
    Client.open().close()
    click.echo(f"PostgreSQL {server.major} is running in {server.data}")


@command.command()
@database_option
def stop(database: str | None) -> None:
    """Stop cbidr's own server and its worker. Unfinished work goes on at the next start."""
    _embedded(database).stop()


@command.command()
@database_option
def url(database: str | None) -> None:
    """Print the URL that other programs connect to, starting cbidr's own server if need be."""
    if not named_url(database):
        Client.open().close()
    click.echo(server_url(database))


@command.command()
@database_option
def upgrade(database: str | None) -> None:
    """Install cbidr in the database, or bring it up to date."""
    schema.upgrade(server_url(database))
    click.echo(f"cbidr is installed, at revision {schema.head_revision()}")


@command.command()
@click.option("--from", "revision", metavar="REVISION", help="The installed revision. By default, none.")
def script(revision: str | None) -> None:
    """Print what `upgrade` does, as SQL for psql."""
    click.echo(schema.script(revision))


@command.command("extension")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def write_extension(folder: Path) -> None:
    """Write the files for CREATE EXTENSION cbidr into FOLDER: the server's share/extension."""
    for file in extension.write(folder):
        click.echo(file)
