"""Keeping the stored list of a PACS that is known over DICOMweb alone."""

import time
from datetime import date, datetime, timedelta
from typing import NamedTuple

from psycopg.types.json import Jsonb

from cbidr_sql.pacs import lists
from cbidr_sql.pacs.archive import Archive, PacsUnavailable
from extractor_worker.engine import Engine

RECENT = timedelta(days=1)  # DICOMweb tells of no changes, so the studies since yesterday stand in for them
SLICE_SECONDS = 1.0  # then other links get their turn, and what was listed is described
REST = 10  # what is asked on the off chance waits this many times as long as it took
CHANGED, FOR_A_ROUND = 1, 2  # of `listed_studies.urgency`


class Listed(NamedTuple):
    behind: bool  # new studies are left to list
    finished: bool  # nor are any for a round
    doubt: str | None


def refresh(engine: Engine, id: int, archive: Archive) -> Listed:
    """Note the recent studies, and list the most urgent for a slice of time."""
    engine.call("note_studies", id, Jsonb(lists.studies(archive, date.today() - RECENT)), True)
    doubt, deadline = None, time.monotonic() + SLICE_SECONDS
    following = engine.call("next_study", id)
    while following.uid:
        started, failed = time.monotonic(), False
        try:
            instances, complete = lists.study(archive, following.uid)
            if not complete:
                doubt = f'PACS "{archive.name}" lists fewer instances of a study than it has'
        except PacsUnavailable as error:  # the next turn's first request shows whether the fault is this study's alone
            instances, complete, failed, doubt = [], False, True, f"{error}, for one study"
        engine.call("store_study", id, following.uid, Jsonb(instances), complete, _rest_since(started))
        following = engine.call("next_study", id)
        if failed or time.monotonic() > deadline:
            break
    return Listed(following.urgency == CHANGED, following.urgency not in (CHANGED, FOR_A_ROUND), doubt)


def sweep(engine: Engine, id: int, archive: Archive) -> None:
    """Note the next page of all studies, if one is due: an old study may arrive or grow too."""
    query = "select swept from archives where id = %s and next_sweep <= now()"
    for (offset,) in engine.connection.execute(query, [id]).fetchall():
        started = time.monotonic()
        try:
            counts = lists.some_studies(archive, offset)
            if offset and not counts:
                offset, counts = 0, lists.some_studies(archive, 0)
        except PacsUnavailable:  # a round tells of it
            offset, counts = 0, {}
        engine.call("note_sweep", id, Jsonb(counts), offset + len(counts), _rest_since(started))


def start_round(engine: Engine, id: int, archive: Archive, round: datetime) -> bool:
    """Have every study listed again. False if that was done since the round began."""
    query = """
        select exists (select from listed_instances where archive = id)
        from archives where id = %s and studies_listed < %s
    """
    due = engine.connection.execute(query, [id, round]).fetchone()
    if due:
        counts = lists.studies(archive)
        if due.exists and not counts:
            raise archive.unavailable("lists no study at all, so none is taken for deleted")
        engine.call("relist_studies", id, Jsonb(counts), round)
    return due is not None


def _rest_since(started: float) -> timedelta:
    return timedelta(seconds=REST * (time.monotonic() - started))
