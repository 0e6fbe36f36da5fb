"""The one decoding path, for extraction, thumbnails and the viewer."""

from dataclasses import replace
from io import BytesIO

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.formats.opening import open_image
from cbidr_sql.images.picture import Picture


def decode(data: bytes, frame: int | None = None) -> Picture:
    """Decode one frame, counted from 1.

    No frame means the middle one, (frames + 1) // 2, since the ends of a volume are mostly empty.
    The picture's `frame` and `frames` say which was taken.
    """
    with open_image(BytesIO(data)) as reader:
        frames = reader.frames
        if frame is None:
            frame = (frames + 1) // 2
        if not 1 <= frame <= frames:
            raise ImageError(f"there is no frame {frame}: the file has {frames}, counted from 1")
        picture = reader.picture(frame - 1)
    return picture if frames == 1 else replace(picture, frame=frame, frames=frames)
