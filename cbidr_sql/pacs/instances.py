"""Getting an instance's file, over WADO-RS or Orthanc's REST API, and telling whether it is gone."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from email.message import Message
from itertools import islice
from urllib.parse import quote

import httpx

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.limits import MAX_BYTES
from cbidr_sql.pacs import lists, requests
from cbidr_sql.pacs.archive import Archive, PacsUnavailable, Refused
from cbidr_sql.pacs.references import is_identifier

WITHHELD = "the PACS does not hand out this instance"
_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'


class InstanceTooLarge(ImageError):
    """It exceeds the caller's limit."""


def fetch(archive: Archive, identifiers: tuple[str, ...], limit: int = MAX_BYTES) -> bytes:
    """Raises ImageError for the reference's own faults, and PacsUnavailable for the server's.

    An instance is blamed only if it is withheld twice, while others are handed out.
    """
    for _ in range(2):
        with suppress(Refused), _retrieve(archive, identifiers) as response:
            if not response.is_client_error:
                try:
                    body = requests.read(archive, response, limit)
                except requests.TooLarge:
                    message = f"the instance is too large: it holds over the limit of {limit:,} bytes"
                    raise InstanceTooLarge(message) from None
                return _file_in(archive, response.headers.get("content-type", ""), body)
        require_serving(archive)
    raise ImageError(WITHHELD)


def has(archive: Archive, identifiers: tuple[str, ...]) -> bool:
    """Believe a no only with `require_serving`."""
    with _retrieve(archive, identifiers) as response:
        return not response.is_client_error


def require_serving(archive: Archive) -> None:
    """A server that is empty or broken denies having anything, so a denial counts only while it hands out others."""
    error = archive.unavailable("hands out no instance at all, so none is taken for deleted")
    for identifiers in _some_instances(archive):
        try:
            if has(archive, identifiers):
                return
        except PacsUnavailable as refusal:
            error = refusal
    raise error


def _some_instances(archive: Archive) -> Iterator[tuple[str, ...]]:
    """Over DICOMweb from several studies, since a study's files tend to be lost together."""

    def few(path: str, key: str, count: int) -> Iterator[str]:
        return islice(lists.page(archive, path, key, {"limit": count}), count)

    if archive.api == "orthanc":
        listed = lists.ask_list(archive, "/instances", {"limit": 10, "since": 0})
        yield from ((id,) for id in listed[:10] if is_identifier(id))
        return
    for study in few("/studies", lists.STUDY_UID, 5):
        for series in few(f"/studies/{study}/series", lists.SERIES_UID, 1):
            for instance in few(f"/studies/{study}/series/{series}/instances", lists.INSTANCE_UID, 2):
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
