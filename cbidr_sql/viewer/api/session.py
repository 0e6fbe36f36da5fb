"""Signing in and out."""

from contextlib import suppress

from fastapi import APIRouter, Request
from pydantic import BaseModel, SecretStr

from cbidr_sql.errors import CbidrError
from cbidr_sql.viewer.api.context import Token
from cbidr_sql.viewer.sessions import LoginSessions, NotSignedIn

router = APIRouter()


class Standing(BaseModel):
    login: bool
    role: str | None
    max_upload: int


class Credentials(BaseModel):
    role: str
    password: SecretStr


@router.get("/session")
def standing(request: Request, token: Token) -> Standing:
    """Whether people sign in here, and the token's role if it has one."""
    sessions, role = request.app.state.sessions, None
    with suppress(NotSignedIn):
        role = sessions.find(token).role
    return Standing(login=isinstance(sessions, LoginSessions), role=role, max_upload=request.app.state.max_upload)


@router.post("/session")
def sign_in(request: Request, credentials: Credentials) -> str:
    """Has PostgreSQL check the password, and gives a token."""
    address = request.client.host if request.client else ""
    return _logins(request).sign_in(credentials.role, credentials.password.get_secret_value(), address)


@router.delete("/session")
def sign_out(request: Request, token: Token) -> None:
    _logins(request).sign_out(token)


def _logins(request: Request) -> LoginSessions:
    sessions = request.app.state.sessions
    if not isinstance(sessions, LoginSessions):
        raise CbidrError("nobody signs in to this viewer; open the link that `cbidr serve` printed")
    return sessions
