"""The text by which a row refers to an instance: pacs://NAME/STUDY/SERIES/INSTANCE, or pacs://NAME/ORTHANC-ID."""

import re
from typing import NamedTuple

from cbidr_sql.images.errors import ImageError

SCHEME = "pacs://"
# Wider than DICOM's digits and dots, as archives are, but with nothing that means something in a URL.
_IDENTIFIER = r"[0-9A-Za-z][0-9A-Za-z._-]{0,127}"
_REFERENCE = re.compile(rf"{SCHEME}([a-z][a-z0-9_]*)/({_IDENTIFIER}|{_IDENTIFIER}/{_IDENTIFIER}/{_IDENTIFIER})(?:#.*)?")


class Reference(NamedTuple):
    pacs: str
    identifiers: tuple[str, ...]


def is_identifier(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(_IDENTIFIER, value) is not None


def match(text: object) -> Reference | None:
    """What follows a # only tells versions apart."""
    found = _REFERENCE.fullmatch(text) if isinstance(text, str) else None
    return found and Reference(found[1], tuple(found[2].split("/")))


def parse(text: str) -> Reference:
    if reference := match(text):
        return reference
    raise ImageError("the reference is not of the form pacs://NAME/STUDY-UID/SERIES-UID/INSTANCE-UID")
