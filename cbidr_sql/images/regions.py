"""Regions of a picture: PostgreSQL's box, circle and polygon as text, or a mask image as bytea's hex.

Coordinates are pixels of the upright image from its top left corner. A pixel is in a shape if its centre is.
"""

import math
import re
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import EmptyRegion, ImageError
from cbidr_sql.images.headers import read_header
from cbidr_sql.images.picture import Origin, Picture, Pixels
from cbidr_sql.images.tones import flatten

Kind: TypeAlias = Literal["box", "circle", "polygon"]
Mask: TypeAlias = NDArray[np.bool_]
Window: TypeAlias = tuple[slice, slice]

_HEX = "\\x"
_FARTHEST = 1e9  # of a coordinate; keeps the arithmetic finite


def mask_text(data: bytes) -> str:
    """A mask file as a region."""
    return _HEX + data.hex()


def parse_shape(text: str) -> tuple[Kind, str]:
    """The kind of a shape and its literal as PostgreSQL prints it.

    Brackets are optional. Three numbers are a circle (x, y, r), four a box (two opposite corners), and three
    or more pairs a polygon.
    """
    kind, numbers = _read_shape(text)
    if kind == "box":
        xs, ys = numbers[::2], numbers[1::2]
        numbers = [max(xs), max(ys), min(xs), min(ys)]
    words = [repr(number).removesuffix(".0") for number in numbers]
    points = ",".join(f"({x},{y})" for x, y in zip(words[::2], words[1::2], strict=False))
    return kind, {"box": points, "circle": f"<{points},{words[-1]}>", "polygon": f"({points})"}[kind]


def crop(picture: Picture, region: str) -> Picture:
    """The smallest box around the region's pixels, black outside the region.

    `values` are cut to the same box and left whole; `mask` says which of them are in the region. A shape that
    crosses the picture's edge is cut there. Raises EmptyRegion if the region holds no pixel.
    """
    locate = _locate_mask if region.startswith(_HEX) else _locate_shape
    window, inside = locate(picture, region)
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    if not rows.size:
        raise EmptyRegion("the region holds no pixel")
    tight = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    inside = inside[tight].copy()
    display = picture.display[window][tight].copy()
    display[~inside] = 0
    # A colour mark outside the region must not decide whether the region is grey.
    display = np.ascontiguousarray(flatten(display))
    measure = partial(_cut_values, picture, window, tight, display.ndim)
    origin = Origin(picture, int(window[0].start + rows[0]), int(window[1].start + columns[0]))
    return replace(picture, display=display, measure=measure, mask=None if inside.all() else inside, origin=origin)


def _cut_values(picture: Picture, window: Window, tight: Window, dimensions: int) -> Pixels:
    values = picture.values[window][tight]
    return values.mean(axis=2) if values.ndim > dimensions else values.copy()


def _size(picture: Picture) -> str:
    return f"{picture.width} x {picture.height} pixels"


def _read_shape(text: str) -> tuple[Kind, list[float]]:
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,;()<>\[\]]+", text)]
    except ValueError:
        numbers = []
    if all(abs(number) <= _FARTHEST for number in numbers):
        if len(numbers) == 3 and numbers[2] >= 0:
            return "circle", numbers
        if len(numbers) >= 4 and len(numbers) % 2 == 0 and "<" not in text:
            return "box" if len(numbers) == 4 else "polygon", numbers
    raise ImageError(
        f"{text[:60]!r} is not a region: give a box x1,y1,x2,y2, a circle x,y,r or a polygon x1,y1,x2,y2,..."
    )


def _locate_shape(picture: Picture, text: str) -> tuple[Window, Mask]:
    kind, numbers = _read_shape(text)
    if kind == "circle":
        x, y, radius = numbers
        xs, ys = [x - radius, x + radius], [y - radius, y + radius]
    else:
        xs, ys = numbers[::2], numbers[1::2]
    if min(xs) == max(xs) or min(ys) == max(ys):
        raise EmptyRegion(f"the {kind} has no area")
    rows, columns = _span(ys, picture.height), _span(xs, picture.width)
    down, across = np.arange(rows.start, rows.stop) + 0.5, np.arange(columns.start, columns.stop) + 0.5
    if kind == "circle":
        inside = (across - x) ** 2 <= radius**2 - (down[:, None] - y) ** 2
    elif kind == "polygon":
        inside = _fill_polygon(xs, ys, across, down)
    else:
        inside = np.ones((down.size, across.size), bool)
    if not inside.any() and (min(xs + ys) < 0 or max(xs) > picture.width or max(ys) > picture.height):
        raise ImageError(f"the {kind} lies outside the image of {_size(picture)}")
    return (rows, columns), inside


def _span(coordinates: list[float], length: int) -> slice:
    """The pixels whose centres lie from the least coordinate up to the greatest."""
    return slice(max(math.ceil(min(coordinates) - 0.5), 0), min(math.ceil(max(coordinates) - 0.5), length))


def _fill_polygon(xs: list[float], ys: list[float], across: Pixels, down: Pixels) -> Mask:
    """The even-odd rule at pixel centres. Pillow's polygons take in their outline, a pixel too much."""
    flips = np.zeros((down.size, across.size + 1), bool)
    for x0, y0, x1, y1 in zip(xs, ys, xs[1:] + xs[:1], ys[1:] + ys[:1], strict=True):
        rows = np.flatnonzero((down >= y0) != (down >= y1))
        crossings = x0 + (down[rows] - y0) * (x1 - x0) / (y1 - y0)
        flips[rows, np.searchsorted(across, crossings)] ^= True
    return np.logical_xor.accumulate(flips, axis=1)[:, :-1]


def _locate_mask(picture: Picture, text: str) -> tuple[Window, Mask]:
    try:
        data = bytes.fromhex(text[len(_HEX) :])
        header = read_header(BytesIO(data))
        if header.frames not in (1, picture.frames):
            raise ImageError(f"it has {header.frames} frames and the image has {picture.frames}")
        mask = decode(data, picture.frame if header.frames > 1 else 1)
    except (ImageError, ValueError) as error:
        raise ImageError(f"the mask cannot be used: {error}") from None
    if (mask.width, mask.height) != (picture.width, picture.height):
        raise ImageError(f"the mask is {_size(mask)} and the image {_size(picture)}")
    level = np.abs(mask.values.max(axis=2) if mask.values.ndim == 3 else mask.values)
    if 0 < level.min() < level.max():
        raise ImageError("the mask has no black background: save it with 0 outside the region")
    # JPEG leaves faint ripples around every edge.
    return np.s_[0:, 0:], level > (level.max() / 2 if header.format == "JPEG" else 0)
