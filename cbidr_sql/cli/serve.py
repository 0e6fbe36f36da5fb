"""`cbidr serve`."""

import socket
from pathlib import Path

import click
import uvicorn
from psycopg.conninfo import conninfo_to_dict

from cbidr_sql import logs
from cbidr_sql.cli.common import database_option
from cbidr_sql.cli.query import note
from cbidr_sql.client import Client
from cbidr_sql.database import named_url
from cbidr_sql.database.embedded import EmbeddedServer
from cbidr_sql.errors import CbidrError
from cbidr_sql.home import home
from cbidr_sql.images.limits import MAX_BYTES
from cbidr_sql.viewer.app import create_app
from cbidr_sql.viewer.sessions import LoginSessions, TokenSessions
from cbidr_sql.viewer.site import is_loopback, site_for

MEGABYTE = 1_000_000
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("serve", context_settings={"show_default": True})
@click.option("--port", type=click.IntRange(0, 65535), default=8750, help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", help="On any but a loopback address, people sign in as database roles.")
@click.option("--url", help="The address that people open, such as a proxy's. They then sign in.")
@click.option("--certificate", type=_FILE, help="A PEM file, to serve HTTPS.")
@click.option("--key", type=_FILE, help="The certificate's private key, unless that file holds it.")
@click.option("--max-upload", type=click.IntRange(1, MAX_BYTES // MEGABYTE), default=200, help="In megabytes.")
@click.option("--files-for", metavar="ROLE", multiple=True, help="With sign-in: allow this role the linked files.")
@database_option
def command(
    port: int, host: str, url: str | None, certificate: Path | None, key: Path | None, max_upload: int,
    files_for: tuple[str, ...], database: str | None,
) -> None:  # fmt: skip
    """Serve the viewer, a page for searching, comparing and recording readings."""
    if key and not certificate:
        raise click.UsageError("--key needs --certificate")
    tls = certificate is not None
    login = site_for(host, port, url, tls=tls).login  # an unsafe set-up is refused before anything listens
    sessions = _logins(database, files_for) if login else _one_token(database)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        sessions.close()
        raise CbidrError(f"cannot listen on port {port}: {error.strerror}; --port picks another") from error
    # Without this, a response's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    site = site_for(host, listener.getsockname()[1], url, tls=tls)
    logs.configure()
    config = uvicorn.Config(
        create_app(site, sessions, max_upload * MEGABYTE), ssl_certfile=certificate, ssl_keyfile=key,
        log_config=None, access_log=False, server_header=False, ws="none", timeout_graceful_shutdown=5,
    )  # fmt: skip
    config.load()
    if not tls and not is_loopback(host):
        note(f"port {port} is not encrypted; let only the HTTPS proxy reach it.")
    fragment = f"#token={sessions.token}" if isinstance(sessions, TokenSessions) else ""
    click.echo(f"The viewer is at {site.origin}/{fragment}\nCtrl-C stops it.")
    uvicorn.Server(config).run([listener])


def _one_token(database: str | None) -> TokenSessions:
    with Client.open(database) as client:
        assert client.url is not None
        return TokenSessions(client.url, client.connection.info.user)


def _logins(database: str | None, file_roles: tuple[str, ...]) -> LoginSessions:
    url = named_url(database)
    if url is None or url == EmbeddedServer(home()).url:
        raise CbidrError(
            "cbidr's own server asks for no password, so nobody can sign in to it; "
            "name a server with --database, or reach the viewer on loopback through an SSH tunnel"
        )
    if not conninfo_to_dict(url).get("dbname"):  # libpq would take each role's name for it
        raise CbidrError("people sign in here, so the database's URL must name the database")
    return LoginSessions(url, file_roles)
