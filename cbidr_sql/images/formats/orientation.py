"""The orientation tag of EXIF and TIFF."""

from cbidr_sql.images.picture import Pixels

ORIENTATION_TAG = 0x0112
_SIDEWAYS = (5, 6, 7, 8)


def upright(samples: Pixels, orientation: object) -> Pixels:
    """Any value but 2 to 8 leaves the samples as they are."""
    if orientation in _SIDEWAYS:
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples


def upright_size(width: int, height: int, orientation: object) -> tuple[int, int]:
    return (height, width) if orientation in _SIDEWAYS else (width, height)
