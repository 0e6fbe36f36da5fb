"""Find the past cases most like a new one, by image and by clinical data, inside PostgreSQL."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psycopg

    from cbidr_sql.client import Client


def connect(url: "str | psycopg.Connection[Any] | None" = None) -> "Client":
    """A client for the server at `url`, else that in CBIDR_DATABASE_URL, else the embedded one.

    Given a psycopg connection, the client uses it as it is, and never commits or closes it.
    """
    from cbidr_sql.client import Client  # psycopg is slow to load, and `cbidr --help` needs none of it

    return Client.open(url) if url is None or isinstance(url, str) else Client(url)
