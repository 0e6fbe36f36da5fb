"""The one place that sends a request to a PACS: to its registered address, through no proxy, following no redirect."""

import netrc
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache

import httpx

from cbidr_sql.pacs.archive import Archive, Refused

TIMEOUT = httpx.Timeout(20, connect=5)
DEADLINE_SECONDS = 70  # for a whole answer; with one more timeout it stays below the decoder's limit

ABOUT_THE_SERVER = (401, 407, 408, 429, 502, 503, 504)

Query = Mapping[str, str | int | list[str]]

_silent: set[Archive] = set()


class TooLarge(Exception):
    """The answer exceeds the caller's limit."""


@lru_cache(maxsize=32)
def _client(archive: Archive) -> httpx.Client:
    headers = {"accept-encoding": "identity"}  # a limit on compressed bytes would limit nothing
    auth: httpx.Auth | None = None
    if archive.token:
        headers["authorization"] = f"Bearer {archive.token}"
    elif archive.username is not None:
        auth = httpx.BasicAuth(archive.username, archive.password or "")
    else:  # whoever may not read the registered credentials has an account of their own
        with suppress(OSError, netrc.NetrcParseError):
            auth = httpx.NetRCAuth()
    return httpx.Client(
        headers=headers,
        auth=auth,
        verify=ssl.create_default_context(),  # the system's authorities, which a hospital adds its own to
        trust_env=False,
        follow_redirects=False,
        limits=httpx.Limits(keepalive_expiry=0.5),  # Orthanc closes a connection after an idle second
    )


@contextmanager
def get(archive: Archive, path: str, accept: str, query: Query | None = None) -> Iterator[httpx.Response]:
    """A response of status 200, 204, 206, 404 or 410, with its body unread. `path` holds checked identifiers only."""
    if archive in _silent:
        raise archive.unavailable("does not answer in time")
    try:
        with _client(archive).stream(
            "GET", archive.url + path, params=query, headers={"accept": accept}, timeout=TIMEOUT
        ) as response:
            if response.is_redirect:
                raise archive.unavailable("redirects elsewhere; register the address that answers")
            if (status := response.status_code) not in (200, 204, 206, 404, 410):
                what = "refused the credentials with" if status in (401, 403) else "answered with"
                hint = "; is its address the root for the registered api?" if status == 400 else ""
                error = archive.unavailable(f"{what} HTTP {status}{hint}")
                raise error if status in ABOUT_THE_SERVER else Refused(*error.args)
            yield response
    except httpx.TimeoutException:
        _await_answer(archive)
        raise archive.unavailable("does not answer in time") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # Other errors quote headers.
        cause = error if isinstance(error, httpx.ConnectError) else type(error).__name__
        raise archive.unavailable(f"cannot be reached, or broke off ({cause})") from None


def read(archive: Archive, response: httpx.Response, limit: int) -> bytearray:
    if response.headers.get("content-encoding", "identity") != "identity":
        raise archive.unavailable("compressed its answer unasked")
    if int(response.headers.get("content-length", "0").partition(",")[0]) > limit:
        raise TooLarge
    body, deadline = bytearray(), time.monotonic() + DEADLINE_SECONDS
    for chunk in response.iter_raw():
        body += chunk
        if len(body) > limit:
            raise TooLarge
        if time.monotonic() > deadline:
            raise archive.unavailable(f"took over {DEADLINE_SECONDS} seconds to send one answer")
    return body


def _await_answer(archive: Archive) -> None:
    """Requests fail at once until the PACS answers one thread, so that nobody else sits through its timeouts."""

    def knock() -> None:
        try:
            while True:
                with (
                    suppress(httpx.TimeoutException),
                    _client(archive).stream("GET", archive.url + "/", timeout=TIMEOUT),
                ):
                    return
        except httpx.HTTPError:
            return  # a quick refusal holds up nobody
        finally:
            _silent.discard(archive)

    if archive not in _silent:
        _silent.add(archive)
        threading.Thread(target=knock, daemon=True).start()
