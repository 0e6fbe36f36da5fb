"""The embedded server, and installing or upgrading cbidr in any database."""

import os

from cbidr_sql.home import home

URL_VARIABLE = "CBIDR_DATABASE_URL"


def named_url(url: str | None = None) -> str | None:
    return url or os.environ.get(URL_VARIABLE) or None


def server_url(url: str | None = None) -> str:
    """The named server's URL, or else that of the embedded one, which is started."""
    if named := named_url(url):
        return named
    from cbidr_sql.database.embedded import EmbeddedServer

    server = EmbeddedServer(home())
    server.start()
    return server.url
