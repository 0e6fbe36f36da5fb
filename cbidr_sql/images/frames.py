"""The frames of a file: which one is meant, and a file for each, so that a row holds only its own."""

from collections.abc import Iterator
from typing import BinaryIO

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.formats.opening import open_image


def choose_frame(frame: int | None, frames: int) -> int:
    """Counted from 1. No frame means the middle one, since the ends of a volume are mostly empty."""
    if frame is None:
        return (frames + 1) // 2
    if not 1 <= frame <= frames:
        raise ImageError(f"there is no frame {frame}: the file has {frames}, counted from 1")
    return frame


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
