"""Listing over QIDO-RS, from servers that may cap their pages, ignore `offset` or repeat rows."""

import json
from datetime import date, timedelta
from typing import Any, NamedTuple

from cbidr_sql.pacs import requests
from cbidr_sql.pacs.archive import Archive
from cbidr_sql.pacs.references import is_identifier
from cbidr_sql.pacs.requests import Query

PAGE_ROWS = 500
SWEEP_ROWS = 100
MAX_ANSWER_BYTES = 100_000_000
MAX_ROWS = 5_000_000
EARLIEST, LATEST = date(1900, 1, 1), date(2200, 1, 1)

STUDY_UID, SERIES_UID, INSTANCE_UID = "0020000D", "0020000E", "00080018"
IN_STUDY, IN_SERIES = "00201208", "00201209"  # the stated numbers of instances
STUDY_TAGS = {
    "00080020": "StudyDate",
    "00080050": "AccessionNumber",
    "00100020": "PatientID",
    "00100030": "PatientBirthDate",
    "00100040": "PatientSex",
    "00101010": "PatientAge",
}
SERIES_TAGS = {"00080060": "Modality", "00180015": "BodyPartExamined"}
_KEPT = (STUDY_UID, SERIES_UID, INSTANCE_UID, IN_STUDY, IN_SERIES, *STUDY_TAGS, *SERIES_TAGS)

Row = dict[str, str]  # a tag's first value


class Listing(NamedTuple):
    rows: dict[str, Row]  # by UID
    paged: bool  # false if the server ignored the offset, and so may have kept rows back


class Study(NamedTuple):
    instances: list[dict[str, Any]]
    complete: bool


def ask_list(archive: Archive, path: str, query: Query) -> list[Any]:
    with requests.get(archive, path, "application/dicom+json, application/json", query) as response:
        if response.status_code == 204:
            return []
        if response.is_client_error:
            raise archive.unavailable("has no lists at its address; is that its root for the registered api?")
        try:
            answer = json.loads(requests.read(archive, response, MAX_ANSWER_BYTES))
        except requests.TooLarge:
            raise archive.unavailable(f"sent a list of over {MAX_ANSWER_BYTES:,} bytes") from None
        except (ValueError, RecursionError):
            answer = None
    if not isinstance(answer, list):
        raise archive.unavailable("sent a list that is cut short, or is no JSON array")
    return answer


def page(archive: Archive, path: str, key: str, query: Query) -> dict[str, Row]:
    """One answer's rows by their UID. A row without a usable one could not be retrieved, and is left out."""
    rows = (
        {tag: value for tag in _KEPT if (value := _first_value(row, tag))} for row in ask_list(archive, path, query)
    )
    return {row[key]: row for row in rows if is_identifier(row.get(key))}


def _first_value(row: Any, tag: str) -> str | None:
    try:
        value = row[tag]["Value"][0]
    except (LookupError, TypeError):
        return None
    # PostgreSQL stores neither NUL nor half a surrogate pair.
    return None if value is None else str(value)[:256].replace("\0", "").encode(errors="replace").decode()


def _count(row: Row, tag: str) -> int | None:
    stated = row.get(tag, "").strip()
    return int(stated) if stated.isascii() and stated.isdigit() and len(stated) < 10 else None


def _pages(archive: Archive, path: str, key: str, query: Query, expected: int | None = None) -> Listing:
    """A short page may be a capped one, so only an empty page, or the expected number, ends the list.

    The offset counts distinct rows: repeated ones then make pages overlap, and never skip.
    """
    rows: dict[str, Row] = {}
    while found := page(archive, path, key, {**query, "limit": PAGE_ROWS, "offset": len(rows)}):
        if found.keys() <= rows.keys():
            return Listing(rows | page(archive, path, key, query), paged=False)
        rows |= found
        if len(rows) > MAX_ROWS:
            raise archive.unavailable(f"lists over {MAX_ROWS:,} rows for one query")
        if len(rows) == expected:
            break
    return Listing(rows, paged=True)


def studies(archive: Archive, since: date | None = None) -> dict[str, int | None]:
    """Each study's stated number of instances."""

    def dated(first: date, last: date) -> Query:
        return {"StudyDate": f"{first:%Y%m%d}-{last:%Y%m%d}"}

    rows, paged = _pages(archive, "/studies", STUDY_UID, dated(since, LATEST) if since else {})
    # Without offsets, the way past a cap is to halve the dates until every answer is shorter than the first.
    cap, spans = len(rows), [] if paged else [(since or EARLIEST, LATEST)]
    while spans:
        first, last = spans.pop()
        found = page(archive, "/studies", STUDY_UID, dated(first, last))
        rows |= found
        days = {row.get("00080020", "") for row in found.values()}
        heeded = all(f"{first:%Y%m%d}" <= day <= f"{last:%Y%m%d}" for day in days if day)
        if len(found) >= cap and first < last and heeded and any(days):
            middle = first + (last - first) // 2
            spans += [(first, middle), (middle + timedelta(days=1), last)]
    return _counts(rows)


def some_studies(archive: Archive, offset: int) -> dict[str, int | None]:
    """The same for one page of them."""
    return _counts(page(archive, "/studies", STUDY_UID, {"limit": SWEEP_ROWS, "offset": offset}))


def _counts(rows: dict[str, Row]) -> dict[str, int | None]:
    return {uid: _count(row, IN_STUDY) for uid, row in rows.items()}


def study(archive: Archive, uid: str) -> Study:
    """Level by level, which is the one kind of search that every server must offer."""
    # Repeated, since Orthanc does not read an escaped comma.
    query: Query = {"StudyInstanceUID": uid, "includefield": [*STUDY_TAGS, IN_STUDY]}
    head = page(archive, "/studies", STUDY_UID, query).get(uid)
    if head is None:
        return Study([], complete=True)
    instances: dict[str, dict[str, Any]] = {}
    query = {"includefield": [*SERIES_TAGS, IN_SERIES]}
    all_series, paged = _pages(archive, f"/studies/{uid}/series", SERIES_UID, query)
    for series_uid, series in all_series.items():
        tags = {name: head.get(tag) for tag, name in STUDY_TAGS.items()}
        tags |= {name: series.get(tag) for tag, name in SERIES_TAGS.items()}
        path = f"/studies/{uid}/series/{series_uid}/instances"
        listing = _pages(archive, path, INSTANCE_UID, {}, _count(series, IN_SERIES))
        paged &= listing.paged
        instances |= {one: {"sop_instance_uid": one, "series_uid": series_uid, "tags": tags} for one in listing.rows}
    stated = _count(head, IN_STUDY)
    return Study(list(instances.values()), paged if stated is None else len(instances) >= stated)
