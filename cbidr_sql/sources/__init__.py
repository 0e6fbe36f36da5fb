"""From a row's source (image, frame, region) to its picture, for the worker and for sheets alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cbidr_sql.images.picture import Picture


class Source(NamedTuple):
    """`image` is a file's bytes, or the path of one."""

    image: bytes | str
    frame: int | None = None
    region: str | None = None


def open_source(source: Source, roots: Sequence[Path]) -> "Picture":
    """Raises ImageError for the source's own faults, and Unavailable or OSError for the machine's."""
    from cbidr_sql.images.decoding import decode
    from cbidr_sql.images.regions import crop
    from cbidr_sql.sources.files import open_under

    if isinstance(source.image, str):
        with open_under(source.image, roots) as file:  # of a volume, only the frame is read
            picture = decode(file, source.frame)
    else:
        picture = decode(source.image, source.frame)
    return picture if source.region is None else crop(picture, source.region)
