"""How large an image may be. Everything here is known from a file's header."""

from cbidr_sql.images.errors import ImageError

MAX_BYTES = 1_000_000_000  # a file of one frame, which must fit a bytea
MAX_VOLUME_BYTES = 16_000_000_000  # a file of several frames, which is stored a frame at a time
MAX_PIXELS = 120_000_000  # in one frame
MAX_SIDE = 65_535
MAX_VOLUME_PIXELS = 8_000_000_000  # in all frames together
MAX_FRAMES = 50_000


def check_bytes(size: int, frames: int = 1) -> None:
    limit = MAX_BYTES if frames == 1 else MAX_VOLUME_BYTES
    if size > limit:
        raise ImageError(f"the file is too large: it holds over the limit of {limit:,} bytes")


def check_frames(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise ImageError(f"the file has too many frames: the limit is {MAX_FRAMES:,}")


def check_pixels(width: int, height: int, frames: int = 1) -> None:
    if min(width, height, frames) < 1:
        raise ImageError(f"the image has no pixels: {frames} frames of {width} x {height}")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise ImageError(
            f"the image is too large: {width:,} x {height:,} pixels, "
            f"and the limits are {MAX_PIXELS:,} in all and {MAX_SIDE:,} a side"
        )
    check_frames(frames)
    if width * height * frames > MAX_VOLUME_PIXELS:
        raise ImageError(
            f"the volume is too large: {frames:,} frames of {width:,} x {height:,} pixels, "
            f"and the limit is {MAX_VOLUME_PIXELS:,} in all"
        )
