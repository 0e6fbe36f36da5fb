"""Getting an instance's file, over WADO-RS or Orthanc's REST API, and telling whether it is gone."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from email.message import Message
from itertools import islice
from urllib.parse import quote

import httpx

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.limits import MAX_BYTES
from cbidr_sql.pacs import lists, requests
from cbidr_sql.pacs.archive import Archive
from cbidr_sql.pacs.references import is_identifier

NOT_THERE = "the PACS does not have this instance"
_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'


def fetch(archive: Archive, identifiers: tuple[str, ...], limit: int = MAX_BYTES) -> bytes:
    """Raises ImageError for the reference's own faults, and PacsUnavailable for the server's."""
    with _retrieve(archive, identifiers) as response:
        if not response.is_client_error:
            try:
                return _file_in(
                    archive, response.headers.get("content-type", ""), requests.read(archive, response, limit)
                )
            except requests.TooLarge:
                raise ImageError(f"the instance is too large: it holds over the limit of {limit:,} bytes") from None
    require_serving(archive)
    raise ImageError(NOT_THERE)


def has(archive: Archive, identifiers: tuple[str, ...]) -> bool:
    """Believe a no only with `require_serving`."""
    with _retrieve(archive, identifiers) as response:
        return not response.is_client_error


def require_serving(archive: Archive) -> None:
    """A server that is empty or broken denies having anything, so a denial counts only while it hands out others."""
    if not any(has(archive, identifiers) for identifiers in islice(_some_instances(archive), 3)):
        raise archive.unavailable("hands out no instance at all, so none is taken for deleted")


def _some_instances(archive: Archive) -> Iterator[tuple[str, ...]]:
    few = {"limit": 3}
    if archive.api == "orthanc":
        yield from ((id,) for id in lists.ask_list(archive, "/instances", few | {"since": 0}) if is_identifier(id))
        return
    for study in lists.page(archive, "/studies", lists.STUDY_UID, few):
        for series in lists.page(archive, f"/studies/{study}/series", lists.SERIES_UID, few):
            for instance in lists.page(archive, f"/studies/{study}/series/{series}/instances", lists.INSTANCE_UID, few):
                yield study, series, instance


def _retrieve(archive: Archive, identifiers: tuple[str, ...]) -> AbstractContextManager[httpx.Response]:
    match archive.api, [quote(identifier, safe="") for identifier in identifiers]:
        case "dicomweb", [study, series, instance]:
            return requests.get(archive, f"/studies/{study}/series/{series}/instances/{instance}", _AS_STORED)
        case "orthanc", [id]:
            return requests.get(archive, f"/instances/{id}/file", "application/dicom")
    raise ImageError(f'the reference does not suit PACS "{archive.name}", whose api is {archive.api}')


def _file_in(archive: Archive, content_type: str, body: bytearray) -> bytes:
    header = Message()
    header["content-type"] = content_type
    start, end = 0, len(body)
    if boundary := header.get_boundary():
        # The email package would take the part's bytes for lines of text, and is many times slower.
        delimiter = b"--" + boundary.encode()
        start = body.find(b"\r\n\r\n", body.find(delimiter)) + 4
        end = body.find(b"\r\n" + delimiter, start) if start >= 4 else 0
    elif header.get_content_type() not in ("application/dicom", "application/octet-stream"):
        raise archive.unavailable("sent something else than a DICOM file")
    if end <= start:
        raise archive.unavailable("sent an answer that is empty or cut short")
    return bytes(memoryview(body)[start:end])
