"""The pectoral muscle's edge, as a Hough line. The chest wall is on the left, and the long side is 256."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage
from skimage.transform import hough_line, hough_line_peaks

from cbidr_sql.images.picture import Display, Pixels
from cbidr_sql.images.regions import Mask
from extractor_worker.extractors.mammogram.breast import depth

ANGLES = np.radians(np.arange(6, 56))  # of the edge, from the vertical
CANDIDATES = 25
LONGEST, LARGEST = 0.8, 0.4  # the muscle's share of the breast's height, and of its area
REACH = 3  # the grey levels are compared this far to either side of a line
LEAST_STEP = 0.02  # as a share of the muscle's grey
LEAST_SUPPORT = 0.55  # the share of a line along which the muscle's side is the brighter by that step


class Line(NamedTuple):
    """The points with x cos(angle) + y sin(angle) = offset. The muscle is where that sum is less."""

    angle: float
    offset: float

    def muscle(self, shape: tuple[int, ...]) -> Mask:
        down, across = np.ogrid[: shape[0], : shape[1]]
        return np.asarray(across * np.cos(self.angle) + down * np.sin(self.angle) < self.offset)


def find_pectoral(grey: Display, breast: Mask) -> Line | None:
    """Of the strongest lines that cut off the breast's upper corner, the one with the steadiest step in grey."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1.2)
    votes, angles, offsets = hough_line(_edges(smooth, breast), ANGLES)
    peaks = hough_line_peaks(votes, angles, offsets, 2, 2, threshold=10, num_peaks=CANDIDATES)
    lines = [Line(float(angle), float(offset)) for _, angle, offset in zip(*peaks, strict=True)]
    merit, line = max(((_merit(line, smooth, breast), line) for line in lines), default=(0, None))
    return line if merit > 0 else None


def _edges(smooth: Pixels, breast: Mask) -> Mask:
    """Canny's edges in the upper part, where they are brighter towards the corner."""
    across, down = (cv2.Sobel(smooth, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    thin = cv2.Canny((8 * across).astype(np.int16), (8 * down).astype(np.int16), 30, 60, L2gradient=True) > 0
    facing = np.arctan2(-down, -across)
    edges: Mask = thin & (facing > -0.15) & (facing < 1.15) & (depth(breast) > 3)
    rows = np.flatnonzero(breast.any(axis=1))
    edges[rows[0] + len(rows) * 2 // 3 :] = False
    return edges


def _merit(line: Line, smooth: Pixels, breast: Mask) -> float:
    """0 unless the line runs from the top of the breast to the chest wall, with brighter tissue behind it."""
    rows, wall = np.flatnonzero(breast.any(axis=1)), np.flatnonzero(breast.any(axis=0))[0]
    cosine, sine = np.cos(line.angle), np.sin(line.angle)
    across = (line.offset - rows * sine) / cosine
    down, across = rows[across > wall + REACH], across[across > wall + REACH]
    muscle = line.muscle(breast.shape) & breast
    if not 20 <= len(down) <= LONGEST * len(rows) or not 0 < muscle.sum() <= LARGEST * breast.sum():
        return 0

    def beside(values: Pixels, distance: float) -> Pixels:
        places = [down + distance * sine, across + distance * cosine]
        return np.asarray(ndimage.map_coordinates(values, places, order=0, mode="nearest"))

    behind, before = beside(smooth, -REACH), beside(smooth, REACH)
    if beside(breast, 0).mean() < 0.9 or np.percentile(smooth[muscle], 25) < np.percentile(before, 25):
        return 0
    # The skin is a step too, but one with no tissue before it.
    steps = (behind - before) / np.maximum(behind, 1) * (beside(smooth, 3 * REACH) > 0.4 * behind)
    support = np.mean(steps > LEAST_STEP)
    return float(np.clip(steps, -0.05, 0.15).sum() * support**2) if support >= LEAST_SUPPORT else 0
