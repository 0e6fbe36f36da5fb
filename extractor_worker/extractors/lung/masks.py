"""The lungs of an axial CT slice, from its Hounsfield units: threshold, fill, close."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.picture import Picture

Image = NDArray[Any]

AIR, TISSUE = -1000, -400  # Hounsfield units; lung lies between them
GAS = -950  # a quarter of a piece below this: gut or airway, unless the piece is large
PADDING = -1500  # less than this lies outside the field of view
RIM = 0.97  # of a round field's radius: makers differ by a pixel or two on where it ends
LEAST_AXIAL = 0.8  # the cosine between a slice's normal and the body's axis; a gantry tilts by up to 30 degrees
USUAL_FIELD = 360  # millimetres across, for a file that gives no likely spacing

# The mask is worked out on pixels of 1 mm, so lengths are millimetres and areas square millimetres.
SPECK, LEAST_LUNG, LARGEST_AIRWAY, LARGEST_NODULE, SURELY_LUNG = 100, 300, 600, 700, 2500
MIDLINE, FRONT = 20, 50  # from the body's centre: sideways, and forwards
TABLE_SHELL = BLURRED_RIM = np.ones((5, 5), np.uint8)
FIBRES = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))


@dataclass(frozen=True)
class Lungs:
    """`values` are the slice's, turned supine. `mask` has a pixel for each square millimetre of them.

    `centre` is the body's in the mask, as x and y.
    """

    values: Image
    mask: NDArray[np.bool_]
    centre: tuple[float, float]


def find_lungs(picture: Picture) -> Lungs | None:
    """None for a slice with no lung. Raises ImageError for a picture that is no axial CT slice."""
    picture = _supine(picture)
    slice = hounsfield(picture)
    values = cv2.blur(cv2.resize(_padded(slice), _field(picture), interpolation=cv2.INTER_AREA), (3, 3))
    tissue = cv2.morphologyEx((values > TISSUE).astype(np.uint8), cv2.MORPH_OPEN, TABLE_SHELL)
    count, parts, statistics, centres = cv2.connectedComponentsWithStats(tissue)
    if count == 1:
        return None
    largest = 1 + int(statistics[1:, cv2.CC_STAT_AREA].argmax())
    body, centre = parts == largest, (float(centres[largest, 0]), float(centres[largest, 1]))

    air = _lung_pieces(values, body, centre) & (values <= TISSUE)
    if air.sum() < LEAST_LUNG:
        return None
    closed = cv2.morphologyEx(air.astype(np.uint8), cv2.MORPH_CLOSE, FIBRES)
    _, holes, statistics, _ = cv2.connectedComponentsWithStats(1 - closed, connectivity=4)
    nodules = np.flatnonzero(statistics[:, cv2.CC_STAT_AREA] <= LARGEST_NODULE)
    return Lungs(slice, (closed > 0) | np.isin(holes, nodules), centre)


def hounsfield(picture: Picture) -> Image:
    """NIfTI and TIFF name no units, so there the air around the patient must vouch for them."""
    values, header = picture.values, picture.header
    if header and header.modality not in ("CT", "OT", None):  # converters write OT, for "other"
        raise ImageError(f"it is not a CT slice: its modality is {header.modality:.16}")
    if header and "LOCALIZER" in header.tags.get("ImageType", ()):
        raise ImageError("it is not a CT slice but a localizer")
    if values.ndim != 2 or not (picture.units == "HU" or (values < TISSUE).any()):
        raise ImageError("it is not a CT slice in Hounsfield units; use the DICOM or NIfTI file, not an export of it")
    return np.nan_to_num(values, nan=AIR, posinf=0, neginf=AIR)


def _supine(picture: Picture) -> Picture:
    """With the front at the top and the patient's left on the right. DICOM shows patients as they lay."""
    cosines = picture.header.tags.get("ImageOrientationPatient", ()) if picture.header else ()
    if np.shape(cosines) != (6,) or not np.any(cosines):
        return picture
    across, down = np.reshape(cosines, (2, 3))
    if abs(np.cross(across, down)[2]) < LEAST_AXIAL:
        raise ImageError("it is not an axial slice")
    display, values, spacing = picture.display, picture.values, picture.spacing
    if abs(across[1]) > abs(across[0]):
        across, down, spacing = down, across, spacing and spacing[::-1]
        display, values = display.swapaxes(0, 1), values.swapaxes(0, 1)
    steps = np.s_[:: -1 if down[1] < 0 else 1, :: -1 if across[0] < 0 else 1]
    return replace(
        picture, display=display[steps], measure=lambda: np.ascontiguousarray(values[steps]), spacing=spacing
    )


def _padded(values: Image) -> Image:
    """Any one value all around a round field is padding. As air, it would open a lung that the field cuts."""
    radii = _radii(*values.shape)
    filler = values[0, 0]
    if filler < PADDING or (values[radii > 1 / RIM] != filler).any():
        return values
    return np.where((radii > RIM) & (values == filler), np.float32(2 * PADDING), values)


@lru_cache(1)
def _radii(height: int, width: int) -> Image:
    """Each pixel's distance from the middle, which is 1 on the largest ellipse that fits."""
    return np.hypot(*np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in (width, height))))


def _field(picture: Picture) -> tuple[int, int]:
    """The picture's width and height in millimetres."""
    size = np.array([picture.width, picture.height])
    field = size * (picture.spacing or (0, 0))[::-1]
    if not (field.min() >= 20 and field.max() <= 1000):
        field = size * USUAL_FIELD / size.max()
    return max(round(field[0]), 1), max(round(field[1]), 1)


def _lung_pieces(values: Image, body: Image, centre: tuple[float, float]) -> Image:
    """The body's cavities, less the windpipe and gas in the gut.

    A cavity lies within the body's convex hull. Unlike a fill from the border, that keeps a lung which the field cuts.
    Where the field is round, such a lung bulges out of the hull, and its density tells it from the air outside.
    """
    hull = np.zeros(body.shape, np.uint8)
    outlines, _ = cv2.findContours(body.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.fillConvexPoly(hull, cv2.convexHull(np.vstack(outlines)), 1)
    hollow = cv2.erode((values > PADDING).astype(np.uint8), BLURRED_RIM) & ~body
    count, pieces, statistics, centres = cv2.connectedComponentsWithStats(hollow, connectivity=4)
    areas = statistics[:, cv2.CC_STAT_AREA]
    inside, gas = (np.bincount(pieces[where], minlength=count) for where in (hull > 0, values < GAS))
    sideways, backwards = (centres - centre).T

    large = areas >= SURELY_LUNG
    airway = (areas <= LARGEST_AIRWAY) & (np.abs(sideways) <= MIDLINE)
    dense = gas < areas / 4
    enclosed = inside >= np.where(large & dense, 0.3, 0.95) * areas
    kept = (areas >= SPECK) & enclosed & ~airway & (large | dense)
    kept[0] = False
    # The lungs' tips and their last recesses do not lie in front, and the stomach's bubble does.
    kept &= (kept & (large | (backwards > -FRONT))).any()
    return np.asarray(kept[pieces])
