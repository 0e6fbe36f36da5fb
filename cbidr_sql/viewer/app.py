"""The web application: the page's files, the API, and errors as JSON."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import psycopg
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from cbidr_sql.errors import CbidrError, Unavailable, one_line
from cbidr_sql.viewer.api import cases, collections, notes, pictures, searching, session
from cbidr_sql.viewer.decoders import Decoders
from cbidr_sql.viewer.guard import Guard
from cbidr_sql.viewer.sessions import LoginSessions, NotSignedIn, TokenSessions, TooManyAttempts
from cbidr_sql.viewer.site import Site
from cbidr_sql.viewer.table import NotFound

STATUS_OF_ERROR: dict[type[Exception], int] = {
    NotSignedIn: 401,
    psycopg.errors.InsufficientPrivilege: 403,
    NotFound: 404,
    psycopg.errors.NoDataFound: 404,
    psycopg.errors.UndefinedTable: 404,
    psycopg.errors.ObjectNotInPrerequisiteState: 409,
    TooManyAttempts: 429,
    Unavailable: 503,
    OSError: 503,
    psycopg.OperationalError: 503,
    UnicodeError: 400,
    CbidrError: 400,
    psycopg.Error: 400,
}


class Problem(BaseModel):
    message: str
    hint: str | None = None


def create_app(site: Site, sessions: TokenSessions | LoginSessions, max_upload: int) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.sessions, app.state.decoders, app.state.max_upload = sessions, Decoders(), max_upload
        yield
        app.state.decoders.close()
        sessions.close()

    app = FastAPI(
        title="cbidr viewer", version=version("cbidr"), lifespan=lifespan,
        openapi_url="/api/openapi.json", docs_url=None, redoc_url=None,  # those pages load from another host
        responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
    )  # fmt: skip
    for topic in (session, collections, cases, pictures, searching, notes):
        app.include_router(topic.router, prefix="/api", tags=[topic.__name__.rpartition(".")[2]])
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    for kind in STATUS_OF_ERROR:
        app.add_exception_handler(kind, _explain)
    app.add_exception_handler(RequestValidationError, _explain_invalid)
    app.add_middleware(Guard, site=site, max_upload=max_upload)
    return app


async def _explain(_request: Request, error: Exception) -> JSONResponse:
    problem = Problem(message=one_line(error))
    if isinstance(error, psycopg.Error) and error.diag.message_primary:
        problem = Problem(message=error.diag.message_primary, hint=error.diag.message_hint)
    status = next(status for kind, status in STATUS_OF_ERROR.items() if isinstance(error, kind))
    return JSONResponse(problem.model_dump(), status)


async def _explain_invalid(_request: Request, error: Exception) -> JSONResponse:
    """Without the input, which FastAPI would repeat, and which may be a password."""
    assert isinstance(error, RequestValidationError)
    faults = (f"{'.'.join(map(str, fault['loc'][1:])) or 'the request'}: {fault['msg']}" for fault in error.errors())
    return JSONResponse(Problem(message="; ".join(faults)).model_dump(), 422)
