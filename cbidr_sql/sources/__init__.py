"""From a row's source (image, frame, region) to its picture, for the worker and for sheets alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cbidr_sql.images.limits import MAX_BYTES
from cbidr_sql.pacs import references
from cbidr_sql.pacs.archive import Archive

if TYPE_CHECKING:
    from cbidr_sql.images.picture import Picture


class Source(NamedTuple):
    """`image` is a file's bytes, the path of one, or a reference to an instance in `archive`."""

    image: bytes | str
    frame: int | None = None
    region: str | None = None
    archive: Archive | None = None  # from `read_row`, if the table's owner is allowed that PACS


def fetched(source: Source, limit: int = MAX_BYTES) -> Source:
    """With the instance's bytes in place of a reference to a PACS. Any other source stays as it is."""
    if not (isinstance(source.image, str) and source.image.startswith(references.SCHEME)):
        return source
    from cbidr_sql.sources.pacs import fetch_instance

    return Source(fetch_instance(source.image, source.archive, limit), source.frame, source.region)


def open_source(source: Source, roots: Sequence[Path]) -> "Picture":
    """Raises ImageError for the source's own faults, and Unavailable or OSError for the machine's or the PACS's."""
    from cbidr_sql.images.decoding import decode
    from cbidr_sql.images.regions import crop
    from cbidr_sql.sources.files import open_under

    source = fetched(source)
    if not isinstance(source.image, str):
        picture = decode(source.image, source.frame)
    else:
        with open_under(source.image, roots) as file:  # of a volume, only the frame is read
            picture = decode(file, source.frame)
    return picture if source.region is None else crop(picture, source.region)
