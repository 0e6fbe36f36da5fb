"""Finders of the one most suspicious region. Each takes a grey picture and its tissue, and may find nothing."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from cbidr_sql.images.picture import Display, Pixels
from cbidr_sql.images.regions import Mask
from extractor_worker.extractors.mammogram.breast import depth

THRESHOLDS = 9
RADII = (5, 7, 10, 14, 20)  # at a long side of 256: 4 to 16 mm on a film
SMOOTHING = 1.2
FAINT_SLOPE = 0.3  # in grey levels a pixel; the direction of a fainter slope counts for less
SIZE_POWER = 0.3  # a small ring converges by chance more often
LEAST_SCORE = 1.1
MARGIN = 1.2  # a mass reaches beyond its steepest slopes


class Circle(NamedTuple):
    """The first pixel's centre is at 0.5, 0.5."""

    x: float
    y: float
    radius: float

    @classmethod
    def like(cls, region: Mask) -> Self:
        """With the region's centroid and area."""
        moments = cv2.moments(region.astype(np.uint8), binaryImage=True)
        area = moments["m00"]
        return cls(moments["m10"] / area + 0.5, moments["m01"] / area + 0.5, float(np.sqrt(area / np.pi)))

    def scaled(self, factor: float) -> "Circle":
        return Circle(self.x * factor, self.y * factor, self.radius * factor)


def otsu_thresholds(counts: NDArray[np.integer], thresholds: int) -> list[int]:
    """The first level of each class but the lowest, for the greatest variance between classes.

    Dynamic programming finds the exact optimum in thresholds x levels² steps. A histogram with too few
    levels in use gets fewer thresholds.
    """
    levels = np.flatnonzero(counts)
    weight, moment = (np.r_[0, np.cumsum(x, dtype=float)] for x in (counts[levels], counts[levels] * levels))
    weights, moments = weight - weight[:, None], moment - moment[:, None]
    # gain[a, b] is what a class of the levels from a up to b adds to that variance.
    gain = np.divide(moments**2, weights, out=np.full(weights.shape, -np.inf), where=weights > 0)
    best, starts = gain[0], []
    for _ in range(min(thresholds, len(levels) - 1)):
        totals = best[:, None] + gain
        starts.append(totals.argmax(axis=0))
        best = totals.max(axis=0)
    cuts = [len(levels)]
    for start in reversed(starts):
        cuts.append(start[cuts[-1]])
    return [int(levels[cut]) for cut in reversed(cuts[1:])]


def by_otsu(grey: Display, tissue: Mask) -> Circle | None:
    """The paper's: the largest connected region above the largest of nine Otsu thresholds."""
    thresholds = otsu_thresholds(np.bincount(grey[tissue]), THRESHOLDS)
    if not thresholds:
        return None
    _, parts, statistics, _ = cv2.connectedComponentsWithStats(((grey >= thresholds[-1]) & tissue).astype(np.uint8))
    return Circle.like(parts == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax())


def by_convergence(grey: Display, tissue: Mask) -> Circle | None:
    """The bright place that the slopes on a ring around it point at most consistently.

    Only their directions count, so a faint mass in fat scores as well as a strong one, and a ridge of glands poorly.
    """
    if not tissue.any():
        return None
    values, inside = grey.astype(np.float32), tissue.astype(np.float32)
    across, down = (part * inside for part in _directions(values, inside))
    depths, darker = depth(tissue), np.cumsum(np.bincount(grey[tissue], minlength=256)) / tissue.sum()
    scores = []
    for radius in RADII:
        inwards = _ring(radius)
        convergence = cv2.filter2D(across, -1, inwards) + cv2.filter2D(down, -1, inwards.T)
        brightness = np.interp(_blurred(values, radius / 3), np.arange(256), darker)
        scores.append(convergence * brightness * radius**SIZE_POWER * (depths > max(0.7 * radius, 4)))
    size, y, x = np.unravel_index(np.argmax(scores), (len(RADII), *grey.shape))
    return Circle(int(x) + 0.5, int(y) + 0.5, MARGIN * RADII[size]) if scores[size][y, x] > LEAST_SCORE else None


def _directions(values: Pixels, inside: Pixels) -> tuple[Pixels, Pixels]:
    """Uphill, at nearly unit length. The tissue is first continued past its border, which would be a slope too."""
    beyond = _blurred(values * inside, 5) / np.maximum(_blurred(inside, 5), 1e-6)
    smooth = _blurred(np.where(inside > 0, values, beyond), SMOOTHING)
    across, down = (cv2.Sobel(smooth, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    length = np.hypot(across, down) + FAINT_SLOPE
    return across / length, down / length


def _ring(radius: int) -> Pixels:
    """The horizontal parts of the unit vectors from a ring to its centre, divided by their number."""
    reach = int(1.4 * radius)
    down, across = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    distance = np.hypot(across, down)
    ring = (distance >= 0.4 * radius) & (distance <= 1.4 * radius)
    return np.asarray(-across / np.maximum(distance, 1) * ring / ring.sum(), np.float32)


def _blurred(values: Pixels, sigma: float) -> Pixels:
    return cv2.GaussianBlur(values, (0, 0), sigma)
