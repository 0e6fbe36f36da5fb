"""From a decoded picture to what the page draws. This runs in the decoding processes."""

import base64
import math
from dataclasses import dataclass, field
from io import BytesIO
from typing import Literal

import numpy as np
from PIL import Image

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.picture import Picture
from cbidr_sql.images.regions import crop, parse_shape
from cbidr_sql.images.sheets import thumbnail

THUMBNAIL_SIDE = 480
MAX_PIXELS, MAX_SIDE = 32_000_000, 16_384  # of a browser's canvas; beyond them, every n-th pixel is sent
MAX_OUTLINES = 50


@dataclass
class Values:
    """A grey image's physical values, row by row, little-endian, in base64.

    `black` and `white` are the values that `image` shows so; in an inverted image, black is the greater.
    """

    type: Literal["int16", "uint16", "float32"]
    data: str
    black: float
    white: float


@dataclass
class Rendering:
    """`image` is a data URL. `width`, `height` and the shapes are in pixels of the original, whatever its size."""

    image: str
    width: int
    height: int
    frame: int
    frames: int
    units: str | None
    spacing: tuple[float, float] | None
    regions: list[str] = field(default_factory=list)
    lesion: str | None = None
    values: Values | None = None


def render(picture: Picture, *, region: str | None, full: bool) -> Rendering:
    """`picture` is the whole image, on which `region` is to be outlined."""
    step = math.ceil(
        max(math.sqrt(picture.width * picture.height / MAX_PIXELS), max(picture.width, picture.height) / MAX_SIDE)
    )
    if full:
        image = _data_url(Image.fromarray(picture.display[::step, ::step]), "png", compress_level=1)
    else:
        image = _data_url(Image.fromarray(thumbnail(picture, THUMBNAIL_SIDE).display), "jpeg", quality=88)
    return Rendering(
        image, picture.width, picture.height, picture.frame, picture.frames, picture.units, picture.spacing,
        regions=_outlines(picture, region) if region else [], values=_values(picture, step) if full else None,
    )  # fmt: skip


def _data_url(image: Image.Image, format: str, **options: int) -> str:
    file = BytesIO()
    image.save(file, format, **options)
    return f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"


def _values(picture: Picture, step: int) -> Values | None:
    """None where the tones are all there is to window."""
    if picture.display.ndim == 3 or np.array_equal(picture.values, picture.display):
        return None
    real = picture.values[::step, ::step]
    kind: Literal["int16", "uint16", "float32"] = "int16" if real.min() < 0 else "uint16"
    with np.errstate(invalid="ignore"):
        if not np.array_equal(real.astype(kind), real):
            kind = "float32"
    data = base64.b64encode(real.astype(np.dtype(kind).newbyteorder("<")).tobytes()).decode()
    return Values(kind, data, *_window(picture))


def _window(picture: Picture) -> tuple[float, float]:
    """The straight line nearest to the file's own window or look-up table."""
    step = picture.display.size // 100_000 | 1
    values, tones = picture.values.ravel()[::step].astype(np.float64), picture.display.ravel()[::step]
    values, tones = values[np.isfinite(values)], tones[np.isfinite(values)]
    unclipped = (tones > 0) & (tones < 255)
    if len(np.unique(tones[unclipped])) < 2:
        return (float(values.min()), float(values.max())) if values.size else (0, 1)
    slope, black = np.polyfit(tones[unclipped], values[unclipped], 1)
    return float(black), float(black + 255 * slope)


def _outlines(picture: Picture, region: str) -> list[str]:
    """A shape is its own outline; a mask has a polygon for each part. A faulty region must not hide the image."""
    try:
        if not region.startswith("\\x"):
            return [parse_shape(region)[1]]
        cut = crop(picture, region)
    except ImageError:
        return []
    import cv2  # slow to load, and needed for masks alone

    assert cut.origin is not None
    mask = np.ones((cut.height, cut.width), bool) if cut.mask is None else cut.mask
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    corner = np.array([cut.origin.left, cut.origin.top]) + 0.5  # contours run through the pixels' centres
    largest = sorted((contour for contour in contours if len(contour) > 2), key=cv2.contourArea)[-MAX_OUTLINES:]
    return [",".join(f"{number:g}" for number in (contour + corner).ravel()) for contour in largest]
