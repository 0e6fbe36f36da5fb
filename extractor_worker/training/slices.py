"""A collection's CT slices that show lung, each with its place in its series."""

import tempfile
import zlib
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from cbidr_sql.images.headers import read_header
from cbidr_sql.images.picture import Picture
from cbidr_sql.sources import Source
from cbidr_sql.sources.decoder import Decoder
from extractor_worker.decoders import Decoders
from extractor_worker.describing import Result, prepare_inputs, source_reader
from extractor_worker.extractors.lung.views import LungView, View
from extractor_worker.jobs import JobFailed
from extractor_worker.learning.cases import Ids
from extractor_worker.learning.wssln.labels import ADJACENT, DISTANT, Places
from extractor_worker.material import Material
from extractor_worker.reporting import Report

MAX_SLICES = 4_000  # beyond it, a sample of whole series is learned from
CHEST = 300.0  # millimetres that a volume is taken to span, where only its frames' order is known


class Whereabouts(NamedTuple):
    series: str | None
    position: float | None
    frame: int
    frames: int


@dataclass(frozen=True)
class Slices:
    """`views` lie in a nameless scratch file. `left_out` counts the other rows by their reason."""

    ids: Ids
    views: View
    places: Places
    left_out: dict[str, int]


def whereabouts(picture: Picture) -> Whereabouts:
    header = picture.header
    if header is None:
        return Whereabouts(None, None, picture.frame, picture.frames)
    # Each frame of an enhanced CT file has its own origin, and they may be stored in any order.
    origin = header.tags.get("ImagePositionPatient", ())
    position = origin[2] if picture.frames > 1 and np.shape(origin) == (3,) else header.slice_position
    return Whereabouts(header.series, position, picture.frame, picture.frames)


def read_slices(material: Material, side: int, seed: int, report: Report) -> Slices:
    """Raises JobFailed if no weak label can be made."""
    engine, source_of = material.engine, source_reader(material.engine, material.collection)
    rows = engine.rows("slices_of", material.collection, MAX_SLICES, seed)
    places: dict[int, tuple[int, float]] = {}
    numbers: dict[Hashable, int] = {}
    left_out: Counter[str] = Counter()

    def read(row: Any, decoder: Decoder) -> tuple[View, Hashable, float] | str:
        """The view, the series and the position; or why the row is left out."""
        source = source_of(row.id)
        view, where = prepare_inputs(row.id, {0: LungView(side), 1: whereabouts}, lambda _: source, decoder).values()
        if error := next((output for output in (view, where) if isinstance(output, Exception)), None):
            raise error
        if source is None or isinstance(view, Result):
            return "no_readable_ct" if view.cause else "no_lung"
        place = _place(row, source, where)
        return (view, *place) if place else "no_series_or_position"

    with Decoders() as decoders, tempfile.TemporaryFile() as file:
        for n, (row, found) in enumerate(zip(rows, decoders.map(read, rows), strict=True)):
            report(n / len(rows), "finding the lungs")
            if isinstance(found, str):
                left_out[found] += 1
            else:
                view, series, position = found
                places[row.id] = numbers.setdefault(series, len(numbers)), position
                file.write(view.tobytes())

        ordered = Places(*(np.array([place[part] for place in places.values()]) for part in (0, 1)))
        if not len(ordered.anchors):
            raise JobFailed(
                f"it takes a CT series with lung over {DISTANT:g} mm or more, in slices at most {ADJACENT:g} mm apart; "
                f"of {len(rows)} rows, {len(places)} show lung at a known position, in {len(numbers)} series"
            )
        file.flush()
        views = np.memmap(file, np.uint8, "r", shape=(len(places), 2, side, side))
    return Slices(np.array(list(places), np.int64), views, ordered, dict(left_out))


def _place(row: Any, source: Source, where: Whereabouts) -> tuple[Hashable, float] | None:
    """What tells the slice's series from others, and its position. The series column comes before the header."""
    series, position, image = (row.patient, row.series or where.series), where.position, source.image
    if where.frames > 1 and (position is None or series == (None, None)):
        volume = image if isinstance(image, str) else zlib.crc32(image)
        return (series, volume), where.frame * min(CHEST / where.frames, ADJACENT / 2)
    if position is None and isinstance(image, bytes):
        position = read_header(BytesIO(image)).slice_position  # a picture keeps only a DICOM header
    return None if position is None or series == (None, None) else (series, position)
