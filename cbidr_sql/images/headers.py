"""What can be known of a file without decoding its pixels."""

from typing import BinaryIO

from cbidr_sql.images.formats.opening import open_image
from cbidr_sql.images.formats.reader import Header
from cbidr_sql.images.formats.signatures import HEAD_BYTES, recognise

__all__ = ["HEAD_BYTES", "Header", "read_header", "recognise"]


def read_header(file: BinaryIO) -> Header:
    """Read a seekable file from its start, and leave it open at any position.

    Raises NotAnImage for other kinds of file, and ImageError for an empty or broken image or one past the
    limits. Damage within compressed pixels shows only when they are decoded.
    """
    with open_image(file) as reader:
        return reader.header()
