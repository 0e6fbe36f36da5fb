"""The lungs of an axial CT slice, from its Hounsfield units: threshold, fill, close."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.picture import Picture

Image = NDArray[Any]

AIR, TISSUE = -1000, -400  # Hounsfield units; lung lies between them
GAS = -950  # a quarter of a piece below this: gut or airway, unless the piece is large
PADDING = -1500  # scanners write less than this outside their field of view
USUAL_FIELD = 360  # millimetres across, for a file that gives no likely spacing

# The mask is worked out on pixels of 1 mm, so lengths are millimetres and areas square millimetres.
SPECK, LEAST_LUNG, LARGEST_AIRWAY, LARGEST_NODULE, SURELY_LUNG = 100, 300, 600, 700, 2500
MIDLINE, FRONT = 20, 50  # from the body's centre: sideways, and forwards
TABLE_SHELL = np.ones((5, 5), np.uint8)
FIBRES = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))


@dataclass(frozen=True)
class Lungs:
    """`mask` has a pixel for each square millimetre of the slice. `centre` is the body's in it, as x and y."""

    mask: NDArray[np.bool_]
    centre: tuple[float, float]


def find_lungs(picture: Picture) -> Lungs | None:
    """None for a slice with no lung. Raises ImageError for a picture that is no CT."""
    values = cv2.blur(cv2.resize(hounsfield(picture), _field(picture), interpolation=cv2.INTER_AREA), (3, 3))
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
    return Lungs((closed > 0) | np.isin(holes, nodules), centre)


def hounsfield(picture: Picture) -> Image:
    """NIfTI and TIFF name no units, so there the air around the patient must vouch for them."""
    values = picture.values
    if values.ndim != 2 or not (picture.units == "HU" or (values < TISSUE).any()):
        raise ImageError("it is not a CT slice in Hounsfield units; use the DICOM or NIfTI file, not an export of it")
    return np.nan_to_num(values, nan=AIR, posinf=0, neginf=AIR)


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
    """
    hull = np.zeros(body.shape, np.uint8)
    outlines, _ = cv2.findContours(body.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.fillConvexPoly(hull, cv2.convexHull(np.vstack(outlines)), 1)
    hollow = (~body & (values > PADDING)).astype(np.uint8)
    count, pieces, statistics, centres = cv2.connectedComponentsWithStats(hollow, connectivity=4)
    areas = statistics[:, cv2.CC_STAT_AREA]
    inside, gas = (np.bincount(pieces[where], minlength=count) for where in (hull > 0, values < GAS))
    sideways, backwards = (centres - centre).T

    large = areas >= SURELY_LUNG
    airway = (areas <= LARGEST_AIRWAY) & (np.abs(sideways) <= MIDLINE)
    kept = (areas >= SPECK) & (inside >= 0.95 * areas) & ~airway & (large | (gas < areas / 4))
    kept[0] = False
    # The lungs' tips and their last recesses do not lie in front, and the stomach's bubble does.
    kept &= (kept & (large | (backwards > -FRONT))).any()
    return np.asarray(kept[pieces])
