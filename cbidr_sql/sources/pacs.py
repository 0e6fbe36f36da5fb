"""Reading an instance that a row refers to."""

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.limits import MAX_BYTES
from cbidr_sql.pacs import instances, references
from cbidr_sql.pacs.archive import Archive


def fetch_instance(text: str, archive: Archive | None, limit: int = MAX_BYTES) -> bytes:
    reference = references.parse(text)
    if archive is None:
        raise ImageError(not_allowed(reference.pacs))
    return instances.fetch(archive, reference.identifiers, limit)


def not_allowed(pacs: str) -> str:
    return f'no PACS "{pacs}" is registered, or the table\'s owner lacks SELECT on cbidr_pacs.{pacs}'
