"""The one decoding path, for extraction, thumbnails and the viewer."""

from dataclasses import replace
from io import BytesIO
from typing import BinaryIO

from cbidr_sql.images.formats.opening import open_image
from cbidr_sql.images.frames import choose_frame
from cbidr_sql.images.picture import Picture


def decode(data: bytes | BinaryIO, frame: int | None = None) -> Picture:
    """Decode the frame that `choose_frame` picks. The picture's `frame` and `frames` say which that was.

    A seekable file is read only as far as the frame needs, and may be closed afterwards.
    """
    with open_image(BytesIO(data) if isinstance(data, bytes) else data) as reader:
        frames = reader.frames
        frame = choose_frame(frame, frames)
        picture = reader.picture(frame - 1)
    return picture if frames == 1 else replace(picture, frame=frame, frames=frames)
