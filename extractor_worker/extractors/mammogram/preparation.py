"""From a picture to a prepared mammogram: chest wall on the left, breast alone, denoised, equalised, muscle removed."""

import re
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from cbidr_sql.images.formats.reader import Header
from cbidr_sql.images.picture import Display, Picture, Pixels
from cbidr_sql.images.regions import Mask
from cbidr_sql.images.tones import ramp
from extractor_worker.extractors.classic.histograms import grey_of
from extractor_worker.extractors.mammogram import lesions, registration
from extractor_worker.extractors.mammogram.breast import find_breast, lean
from extractor_worker.extractors.mammogram.lesions import Circle
from extractor_worker.extractors.mammogram.pectoral import Line, find_pectoral

VERSION = 1  # part of each fingerprint: raise it whenever the same file would be prepared otherwise
SIDE = 1024  # every film is worked on at this long side, so that pixel sizes mean the same on all
COARSE = 4  # outlines, lines and masses are sought at this fraction of it
PLAIN_LEAN = 0.3  # from here on, the picture overrules the laterality: archives hold mirrored films
FROM_ABOVE = re.compile("CC|^FB$")  # views with no wedge of muscle; devices also write LCC, XCCL, CCID and the like


@dataclass(frozen=True, eq=False)
class Mammogram:
    """All but `size` is in working pixels, with the chest wall on the left.

    size: the original's width and height.
    notes: by step, what it went by or why it found nothing.
    breast: the whole film, if none was found. No lesion is sought then.
    tissue: the breast without the muscle.
    given: the user's region.
    """

    size: tuple[int, int]
    mirrored: bool
    notes: dict[str, str]
    film: Display
    breast: Mask
    contour: registration.Points
    denoised: Display
    enhanced: Display
    pectoral: Line | None
    tissue: Mask
    given: Circle | None
    _found: dict[str, Circle | None] = field(default_factory=dict)

    def lesion(self, finder: str) -> Circle | None:
        if self.given or self.breast.all():
            return self.given
        if finder not in self._found:
            self._found[finder] = self._find(finder)
        return self._found[finder]

    def grey(self, equalised: bool) -> Display:
        return self.enhanced if equalised else self.denoised

    def in_original(self, circle: Circle) -> Circle:
        height, width = self.film.shape
        return _carried(circle, (width, height), self.size, self.mirrored)

    def window(self) -> tuple[slice, slice]:
        """The box around the tissue."""
        x, y, width, height = cv2.boundingRect(self.tissue.astype(np.uint8))
        return np.s_[y : y + height, x : x + width]

    def _find(self, finder: str) -> Circle | None:
        if finder == "otsu":
            return lesions.by_otsu(self.enhanced, self.tissue)
        circle = lesions.by_convergence(
            _coarse(self.denoised), self.tissue[COARSE // 2 :: COARSE, COARSE // 2 :: COARSE]
        )
        return circle and circle.scaled(COARSE)


_prepared: WeakKeyDictionary[Picture, Mammogram] = WeakKeyDictionary()


def prepare(picture: Picture) -> Mammogram:
    """Done once for a picture, however many descriptors ask. A crop stands for its whole picture and a region."""
    if picture not in _prepared:
        _prepared[picture] = _prepare(picture)
    return _prepared[picture]


def equalise(grey: Display, inside: Mask) -> Display:
    """DSIHE: the levels up to the median and those above it are each equalised within their own range."""
    counts = np.bincount(grey[inside], minlength=256)
    median = int(np.searchsorted(np.cumsum(counts), counts.sum() / 2))
    table = np.zeros(256)
    for low, high in ((0, median), (median + 1, 255)):
        part = counts[low : high + 1]
        table[low : high + 1] = low + (high - low) * np.cumsum(part) / max(part.sum(), 1)
    return np.asarray(cv2.LUT(grey, np.rint(table).astype(np.uint8)) * inside)


def _prepare(picture: Picture) -> Mammogram:
    whole = picture.origin.picture if picture.origin else picture
    size, notes = (whole.width, whole.height), {}
    film = _attenuation(whole.values) if _is_raw(whole) else _working(grey_of(whole.display))
    mirrored, notes["side"] = _wall_is_right(_coarse(film), whole.header)
    film = np.ascontiguousarray(film[:, ::-1]) if mirrored else film
    denoised = np.asarray(cv2.medianBlur(film, 3), np.uint8)
    coarse = _coarse(denoised)

    outline, line = find_breast(coarse), None
    breast = tissue = np.ones(film.shape, bool)
    if outline is None:
        notes["breast"] = "no breast found: the whole picture is used"
    else:
        breast = tissue = cv2.resize(255 * outline.astype(np.uint8), film.shape[::-1]) > 127
        if whole.header and FROM_ABOVE.search(whole.header.view or ""):
            notes["muscle"] = f"none on view {whole.header.view}"
        elif line := find_pectoral(coarse, outline):
            line = Line(line.angle, COARSE * line.offset + (COARSE - 1) / 2 * (np.cos(line.angle) + np.sin(line.angle)))
            tissue = breast & ~line.muscle(film.shape)

    contour = COARSE * registration.contour(np.ones(coarse.shape, bool) if outline is None else outline)

    given = None
    if picture.origin:
        x, y, radius = Circle.like(np.ones(picture.display.shape[:2], bool) if picture.mask is None else picture.mask)
        given = Circle(x + picture.origin.left, y + picture.origin.top, radius)
        given = _carried(given, size, (film.shape[1], film.shape[0]), mirrored)
    enhanced = equalise(denoised, breast)
    return Mammogram(size, mirrored, notes, film, breast, contour, denoised, enhanced, line, tissue, given)


def _is_raw(picture: Picture) -> bool:
    """Whether its values count the X-rays that came through."""
    tags = picture.header.tags if picture.header else {}
    return (
        picture.display.ndim == 2
        and tags.get("PresentationIntentType") == "FOR PROCESSING"
        and tags.get("PixelIntensityRelationship") == "LIN"
        and tags.get("PixelIntensityRelationshipSign", 1) == 1
    )


def _attenuation(counts: Pixels) -> Display:
    """A breast lets only a few percent through, so on a linear scale all of it is one white."""
    levels = -np.log(np.fmax(_working(counts), 1))
    air, densest = np.percentile(levels, (0.5, 99.5))
    return ramp(levels, air, densest)


def _working(grey: Pixels) -> Pixels:
    scale = SIDE / max(grey.shape)
    height, width = (COARSE * max(round(length * scale / COARSE), 8) for length in grey.shape)
    return np.asarray(
        cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    )


def _coarse(grey: Display) -> Display:
    return np.asarray(cv2.resize(grey, None, fx=1 / COARSE, fy=1 / COARSE, interpolation=cv2.INTER_AREA))


def _wall_is_right(coarse: Display, header: Header | None) -> tuple[bool, str]:
    """And what tells so. A right breast is hung with its chest wall on the right."""
    breast = find_breast(coarse)
    seen = 0.0 if breast is None else lean(coarse, breast)
    stated = header and header.laterality
    if stated not in ("L", "R"):
        return seen > 0, "from the image" if seen else "not found"
    if abs(seen) >= PLAIN_LEAN and (seen > 0) != (stated == "R"):
        return seen > 0, f"from the image, against laterality {stated}"
    return stated == "R", f"from laterality {stated}"


def _carried(circle: Circle, source: tuple[int, int], target: tuple[int, int], mirrored: bool) -> Circle:
    """From a picture of one width and height to the same picture at another."""
    across, down = target[0] / source[0], target[1] / source[1]
    x = source[0] - circle.x if mirrored else circle.x
    return Circle(x * across, circle.y * down, circle.radius * (across * down) ** 0.5)
