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


class Listed(NamedTuple):
    behind: bool  # new studies are left to list
    finished: bool  # no study at all is
    doubt: str | None


def refresh(engine: Engine, id: int, archive: Archive, round: datetime | None) -> Listed:
    """List the recent studies whose counts have changed, and all studies once for a round that began at `round`."""
    doubt = None
    query = (
        "select studies_listed < %s, exists (select from listed_studies where archive = id) from archives where id = %s"
    )
    every_study, has_studies = engine.connection.execute(query, [round, id]).fetchall()[0]
    counts = lists.studies(archive, None if every_study else date.today() - RECENT)
    if every_study and has_studies and not counts:
        raise archive.unavailable("lists no study at all, so none is taken for deleted")
    engine.call("note_studies", id, Jsonb(counts))
    if every_study:
        engine.call("relist_studies", id, round)

    deadline = time.monotonic() + SLICE_SECONDS
    while time.monotonic() < deadline and (uid := engine.call("next_study", id)):
        try:
            instances, complete = lists.study(archive, uid)
            if not complete:
                doubt = f'PACS "{archive.name}" lists fewer instances of a study than it has'
        except PacsUnavailable as error:
            lists.ask_list(archive, "/studies", {"limit": 1})  # raises again, unless the fault is this study's alone
            instances, complete, doubt = [], False, f"{error}, for one study"
        engine.call("store_study", id, uid, Jsonb(instances), complete)
    query = "select min(urgency) from listed_studies where archive = %s and urgency is not null"
    urgency = engine.connection.execute(query, [id]).fetchall()[0][0]
    return Listed(urgency == 1, urgency is None, doubt)
