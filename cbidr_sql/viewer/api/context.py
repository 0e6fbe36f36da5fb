"""What routes ask for: the caller's session, a connection under its role, a collection's table, a decoder."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from cbidr_sql.client import Client
from cbidr_sql.sources.decoder import Decoder
from cbidr_sql.viewer.sessions import Session
from cbidr_sql.viewer.table import Table

# No cookie: a browser would send it to every port of this host, and on other sites' behalf.
_bearer = HTTPBearer(auto_error=False, description="The token of the printed link, or that of POST /api/session.")


async def _token(credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> str:
    return credentials.credentials if credentials else ""


Token = Annotated[str, Depends(_token)]


def _session(request: Request, token: Token) -> Session:
    session: Session = request.app.state.sessions.find(token)
    return session


Caller = Annotated[Session, Depends(_session)]


def _client(session: Caller) -> Iterator[Client]:
    with session.client() as client:
        yield client


Database = Annotated[Client, Depends(_client, scope="function")]


def _ranking_client(session: Caller) -> Iterator[Client]:
    with session.client(ranking=True) as client:
        yield client


RankingDatabase = Annotated[Client, Depends(_ranking_client, scope="function")]


def _table(client: Database, collection: str) -> Table:
    return Table(client, collection)


Collection = Annotated[Table, Depends(_table, scope="function")]


async def _decoder(request: Request, _signed_in: Caller) -> AsyncIterator[Decoder]:
    async with request.app.state.decoders.lend() as decoder:
        yield decoder


LentDecoder = Annotated[Decoder, Depends(_decoder, scope="function")]
