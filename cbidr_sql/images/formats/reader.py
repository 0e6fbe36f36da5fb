"""What every format offers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from cbidr_sql.images.picture import Picture


@dataclass(frozen=True)
class Header:
    """What a file says of itself. The size is that of its first frame, upright. Unknown is None.

    slice_position: millimetres along the slice's normal; None for a file of several frames.
    age: years at the time of the study.
    sex: "F", "M" or "O".
    tags: DICOM's technical attributes by keyword, fit for jsonb.
    laterality: "L" or "R", or DICOM's "B" (both) or "U" (unpaired).
    view: DICOM's view position, such as "CC" or "MLO".
    """

    format: str
    frames: int
    width: int
    height: int
    patient: str | None = None
    study: str | None = None
    series: str | None = None
    slice_position: float | None = None
    modality: str | None = None
    age: float | None = None
    sex: str | None = None
    tags: dict[str, Any] = field(default_factory=dict)
    laterality: str | None = None
    view: str | None = None


class Reader(Protocol):
    """An open file. Making one checks the limits on pixels and frames, and decodes nothing."""

    frames: int

    def header(self) -> Header: ...

    def picture(self, index: int) -> Picture:
        """The frame at `index`, counted from 0."""

    def pieces(self) -> Iterator[bytes]:
        """Each frame as a file of its own."""
