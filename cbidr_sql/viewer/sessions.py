"""Who is at the page. Each session has connections of its own, so PostgreSQL decides all that it sees."""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import ConnectionPool

from cbidr_sql.client import Client
from cbidr_sql.database import schema
from cbidr_sql.errors import CbidrError

CONNECTIONS, RANKING_CONNECTIONS, MAX_WAITING = 4, 2, 8
IDLE_SECONDS = 3600
LIFE_SECONDS = 12 * 3600
MAX_SESSIONS_A_ROLE = 10
MAX_FAILURES, FAILURE_SECONDS = 10, 300
# Under trust, peer, ident, certificates or Kerberos, PostgreSQL would admit anybody on the viewer's word.
PASSWORD_METHODS = "scram-sha-256,md5,password"
_REFUSAL = (  # one for all causes, so that it confirms no superuser's password
    "PostgreSQL did not accept this role and password, admits the role without one, or is out of reach; "
    "nor may a superuser sign in"
)


class NotSignedIn(CbidrError):
    pass


class TooManyAttempts(CbidrError):
    pass


@dataclass(frozen=True)
class Operator:
    """What the person who started the viewer lends to those who sign in.

    `url` serves to look up PACS credentials. `file_roles` are allowed the linked files.
    """

    url: str | None
    file_roles: list[str]


class Session:
    """Ranking has connections of its own, which stay warm and never wait for a scan or a picture."""

    def __init__(self, url: str, role: str, operator: Operator | None = None) -> None:
        self.role = role
        self.operator = operator
        self.began = self.used = time.monotonic()
        self._worker_url = None if operator else url
        self.ranking_pool = _pool(url, RANKING_CONNECTIONS)
        self.pool = _pool(url, CONNECTIONS, _keep_to_one_core)

    @contextmanager
    def client(self, *, ranking: bool = False) -> Iterator[Client]:
        with (self.ranking_pool if ranking else self.pool).connection() as connection:
            yield Client(connection, self._worker_url)

    def close(self) -> None:
        self.ranking_pool.close()
        self.pool.close()


def _pool(url: str, size: int, configure: Callable[[psycopg.Connection[Any]], None] | None = None) -> ConnectionPool:
    return ConnectionPool(
        url, kwargs={"autocommit": True, "fallback_application_name": "cbidr viewer"}, open=True,
        min_size=0, max_size=size, num_workers=1, configure=configure, check=ConnectionPool.check_connection,
        max_waiting=MAX_WAITING,  # each holds one of the threads that all sessions share
        max_lifetime=900,  # so that a changed password or a dropped role ends the session's access
    )  # fmt: skip


def _keep_to_one_core(connection: psycopg.Connection[Any]) -> None:
    """A parallel scan would take every core from the slider."""
    connection.execute("set max_parallel_workers_per_gather = 0")


class TokenSessions:
    """One session, as the role that started the viewer, for whoever has the printed token."""

    def __init__(self, url: str, role: str) -> None:
        self.token = secrets.token_urlsafe(32)
        self._session = Session(url, role)

    def find(self, token: str) -> Session:
        if not secrets.compare_digest(token.encode(), self.token.encode()):
            raise NotSignedIn("open the link that `cbidr serve` printed")
        return self._session

    def close(self) -> None:
        self._session.close()


class LoginSessions:
    """A session for each sign-in. Its password stays in this process's memory, to open further connections."""

    def __init__(self, url: str, file_roles: Sequence[str] = ()) -> None:
        self._url = url
        self._operator = Operator(url if conninfo_to_dict(url).get("user") else None, list(file_roles))
        self._sessions: dict[bytes, Session] = {}
        self._failures: list[tuple[float, str]] = []
        self._lock = threading.Lock()

    def sign_in(self, role: str, password: str, address: str) -> str:
        """Returns the session's token. An attempt counts as a failure until it has succeeded."""
        attempt = self._count_attempt(address)
        url = self._checked_url(role, password)
        token = secrets.token_urlsafe(32)
        with self._lock:
            self._failures = [failure for failure in self._failures if failure != attempt]
            self._sessions[_key(token)] = Session(url, role, self._operator)
            surplus = [key for key, session in self._sessions.items() if session.role == role][:-MAX_SESSIONS_A_ROLE]
        self._end(surplus)
        return token

    def sign_out(self, token: str) -> None:
        self._end([_key(token)])

    def find(self, token: str) -> Session:
        now = time.monotonic()
        with self._lock:
            over = [k for k, s in self._sessions.items() if now > min(s.used + IDLE_SECONDS, s.began + LIFE_SECONDS)]
        self._end(over)
        session = self._sessions.get(_key(token))
        if session is None:
            raise NotSignedIn("sign in with your database role")
        session.used = now
        return session

    def close(self) -> None:
        self._end(list(self._sessions))

    def _end(self, keys: list[bytes]) -> None:
        with self._lock:
            ended = [self._sessions.pop(key) for key in keys if key in self._sessions]
        for session in ended:
            session.close()

    def _count_attempt(self, address: str) -> tuple[float, str]:
        now = time.monotonic()
        with self._lock:
            self._failures = [failure for failure in self._failures if failure[0] > now - FAILURE_SECONDS]
            if sum(source == address for _, source in self._failures) >= MAX_FAILURES:
                raise TooManyAttempts(f"too many failed attempts; try again in {FAILURE_SECONDS // 60} minutes")
            self._failures.append((now, address))
        return now, address

    def _checked_url(self, role: str, password: str) -> str:
        # In place of an empty value libpq would take the operator's own, and it ends a value at a NUL.
        if not role or not password or "\0" in role + password:
            raise NotSignedIn("give a role and its password")
        settings: dict[str, Any] = {"connect_timeout": 10, **conninfo_to_dict(self._url)}
        url = make_conninfo(**settings | {"user": role, "password": password, "require_auth": PASSWORD_METHODS})
        try:
            connection = psycopg.connect(url, autocommit=True)
        except psycopg.OperationalError:
            raise NotSignedIn(_REFUSAL) from None
        with connection:
            if connection.info.parameter_status("is_superuser") == "on":
                raise NotSignedIn(_REFUSAL)
            schema.require_installed(connection)
        return url


def _key(token: str) -> bytes:
    """A look-up by hash takes no time that depends on the secret."""
    return hashlib.sha256(token.encode()).digest()
