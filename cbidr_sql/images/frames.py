"""A file for each frame, so that a row holds only its own."""

from collections.abc import Iterator
from typing import BinaryIO

from cbidr_sql.images.formats.opening import open_image


def split_frames(file: BinaryIO) -> Iterator[bytes]:
    """Each frame of a seekable file, in order, as a lossless file that decodes as that frame does.

    A file of one frame comes back as it is. The same input gives the same bytes. One frame is in memory at
    a time, so a damaged file may raise ImageError after some frames have been given.
    """
    with open_image(file) as reader:
        if reader.frames == 1:
            file.seek(0)
            yield file.read()
        else:
            yield from reader.pieces()
