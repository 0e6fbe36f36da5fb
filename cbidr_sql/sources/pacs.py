"""Reading an instance that a row refers to."""

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.limits import MAX_BYTES
from cbidr_sql.pacs import instances, references
from cbidr_sql.pacs.archive import Archive


def fetch_instance(text: str, archive: Archive | None, limit: int = MAX_BYTES) -> bytes:
    reference = references.parse(text)
    if archive is None:
        name = reference.pacs
        raise ImageError(f'no PACS "{name}" is registered, or the table\'s owner lacks SELECT on cbidr_pacs.{name}')
    return instances.fetch(archive, reference.identifiers, limit)
