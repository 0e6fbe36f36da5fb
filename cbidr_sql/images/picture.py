"""One decoded frame."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from cbidr_sql.images.formats.reader import Header

Pixels: TypeAlias = NDArray[Any]
Display: TypeAlias = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Picture:
    """An upright frame. Its arrays may be read-only, and shared with other pictures.

    display: what a clinician would see; H x W if grey, else H x W x 3.
    measure: computes `values`; without it they are the display's.
    units: of `values`, such as "HU", where the file says.
    spacing: millimetres between rows and between columns, where the file says.
    mask: after a crop to anything but a box, the pixels that belong to the region.
    frame, frames: which frame this is, from 1, and how many its file has.
    header: what the file says of itself, if it is DICOM.
    origin: after a crop, the picture that it was cut from.
    """

    display: Display
    measure: Callable[[], Pixels] | None = field(default=None, repr=False)
    units: str | None = None
    spacing: tuple[float, float] | None = None
    mask: NDArray[np.bool_] | None = None
    frame: int = 1
    frames: int = 1
    header: "Header | None" = field(default=None, repr=False)
    origin: "Origin | None" = field(default=None, repr=False)

    @cached_property
    def values(self) -> NDArray[np.float32]:
        """Physical values, before any window or inversion, in the shape of `display`."""
        return np.asarray(self.measure() if self.measure else self.display, dtype=np.float32)

    @property
    def width(self) -> int:
        return int(self.display.shape[1])

    @property
    def height(self) -> int:
        return int(self.display.shape[0])


class Origin(NamedTuple):
    """A whole picture, and where a crop's first pixel lies in it."""

    picture: Picture
    top: int
    left: int
