"""One turn at a link: take what is new and, during a round, compare one page.

A turn never postpones its job. What goes wrong is recorded with the link, whose next turn is then a little later.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import psycopg
from psycopg.types.json import Jsonb

from cbidr_sql.causes import impersonal
from cbidr_sql.errors import Unavailable, one_line
from cbidr_sql.images.errors import ImageError
from cbidr_sql.pacs import instances, references
from cbidr_sql.pacs.archive import Archive, PacsUnavailable, Refused
from cbidr_sql.sources.pacs import not_allowed
from cbidr_sql.sources.rows import archive_for
from extractor_worker.engine import Engine
from extractor_worker.pacs import listing

CHECK_TIMEOUT, STEP_TIMEOUT = "5s", "60s"
MAX_STILL_THERE = 20  # of a page's unlisted instances, before the list is taken for cut

log = logging.getLogger(__name__)


class Turn(NamedTuple):
    behind: bool = False  # more is new than one turn takes
    compared: bool = False  # it ended a round
    problem: str | None = None
    doubt: str | None = None


def take_turn(engine: Engine, collection: int) -> None:
    with _alone_at_the_pacs(engine, collection) as alone:
        for link in engine.rows("begin_sync", collection) if alone else []:
            started = time.monotonic()
            try:
                turn = _work(engine, collection, link)
            except Exception as error:
                if engine.connection.broken:
                    raise
                turn, unexpected = Turn(problem=one_line(error)), not isinstance(error, Unavailable | psycopg.Error)
                log.warning("the link of collection %s waits: %s", collection, impersonal(error), exc_info=unexpected)
            engine.call("end_sync", collection, link.asked, timedelta(seconds=time.monotonic() - started), *turn)


@contextmanager
def _alone_at_the_pacs(engine: Engine, collection: int) -> Iterator[bool]:
    """False if another turn keeps the PACS beyond the lane's lock timeout. This link then stays due."""
    lock = "select archive, pg_advisory_lock(hashtext('cbidr pacs'), archive) from links where collection = %s"
    try:
        held = engine.connection.execute(lock, [collection]).fetchone()
    except psycopg.errors.LockNotAvailable:
        held = None
    try:
        yield held is not None
    finally:
        if held:
            engine.connection.execute("select pg_advisory_unlock(hashtext('cbidr pacs'), %s)", [held.archive])


def _work(engine: Engine, collection: int, link: Any) -> Turn:
    archive = archive_for(engine.connection, link.source, link.pacs)
    if archive is None:
        raise Unavailable(f"the table's owner lacks SELECT on cbidr_pacs.{link.pacs}")
    listed = listing.Listed(behind=False, finished=True, doubt=None)
    if link.listing == "dicomweb":
        if link.asked is None:
            listing.sweep(engine, link.archive, archive)
        listed = listing.refresh(engine, link.archive, archive)
    elif link.listing == "index":
        _call_within(engine, CHECK_TIMEOUT, archive, "check_orthanc_schema", link.archive)

    def step(task: str, **details: Any) -> Any:
        return _call_within(engine, STEP_TIMEOUT, archive, "run_link_step", collection, Jsonb({"do": task, **details}))

    behind = step("take").more or listed.behind
    # After what is new was taken, since a large PACS may never get through the list of all its studies.
    if link.listing == "dicomweb" and link.round and listing.start_round(engine, link.archive, archive, link.round):
        behind = True
    if behind or not (link.round and listed.finished):
        return Turn(behind, doubt=listed.doubt)
    page = step("compare")
    gone, doubt = _confirm_gone(archive, page.unlisted)
    if gone:
        step("delete", references=gone)
    if page.compared is None:
        engine.call("retry_causes", collection, [instances.WITHHELD, not_allowed(link.pacs)])
    return Turn(compared=page.compared is None, doubt=doubt or listed.doubt)


def _call_within(engine: Engine, timeout: str, archive: Archive, function: str, *arguments: Any) -> Any:
    try:
        with engine.connection.transaction():
            engine.connection.execute("select set_config('statement_timeout', %s, true)", [timeout])
            return engine.call(function, *arguments)
    except psycopg.errors.QueryCanceled:
        raise archive.unavailable(f"was not listed within {timeout}") from None


def _confirm_gone(archive: Archive, unlisted: list[str]) -> tuple[list[str], str | None]:
    """Those that the PACS itself denies having, and why any other stays. A list alone deletes nothing."""
    if not unlisted:
        return [], None
    gone, kept = [], 0
    try:
        instances.require_serving(archive)
        for text in unlisted:
            if _is_denied(archive, text):
                gone.append(text)
            elif (kept := kept + 1) == MAX_STILL_THERE:
                break
        instances.require_serving(archive)
    except PacsUnavailable as error:
        return [], str(error)
    return gone, f'the list of PACS "{archive.name}" lacks instances that it does not deny having' if kept else None


def _is_denied(archive: Archive, text: str) -> bool:
    try:
        reference = references.parse(text)
        return reference.pacs == archive.name and not instances.has(archive, reference.identifiers)
    except (ImageError, Refused):
        return False  # it cannot be asked for, or the answer is neither yes nor no
