"""A breast's contour, and its registration to a standard one by coherent point drift."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pycpd import AffineRegistration

from cbidr_sql.images.regions import Mask
from extractor_worker.extractors.mammogram.lesions import Circle

POINTS = 80
ITERATIONS = 30

Points = NDArray[np.floating]  # x and y in the last axis


class Affine(NamedTuple):
    matrix: NDArray[np.floating]
    shift: NDArray[np.floating]

    def points(self, points: Points) -> Points:
        return np.asarray(points @ self.matrix + self.shift)

    def circle(self, circle: Circle) -> Circle:
        """It would become an ellipse; this has that ellipse's area."""
        x, y = self.points(np.array(circle[:2])).tolist()
        return Circle(x, y, circle.radius * float(np.sqrt(abs(np.linalg.det(self.matrix)))))


def contour(breast: Mask) -> Points:
    """Evenly spaced points of the Canny outline, clockwise from the chest wall.

    The outline is closed along the chest wall, since an open arc could slide along the standard one.
    """
    edges = cv2.Canny(255 * np.pad(breast, 2).astype(np.uint8), 100, 200)
    points = np.argwhere(edges)[:, ::-1] - 1.5
    across, down = (points - points.mean(axis=0)).T
    ordered = points[np.argsort(np.arctan2(down, across), kind="stable")]
    return ordered[np.arange(POINTS) * len(ordered) // POINTS]


def standard_contour(contours: Points) -> Points:
    """The one nearest to the mean shape, with its top left at 0, 0 and a height of 1."""
    shapes = contours - contours.min(axis=1, keepdims=True)
    shapes /= shapes[..., 1].max(axis=1)[:, None, None]
    return np.asarray(shapes[((shapes - shapes.mean(axis=0)) ** 2).sum(axis=(1, 2)).argmin()])


def register(points: Points, standard: Points) -> Affine:
    """It starts from equal means and spreads, and so depends on neither the film's size nor the breast's place."""
    stretch = standard.std(axis=0) / points.std(axis=0)
    start = Affine(np.diag(stretch), standard.mean(axis=0) - stretch * points.mean(axis=0))
    # A fixed number of steps keeps the result continuous in the points. The small variance keeps the breast upright.
    drift = AffineRegistration(
        X=standard, Y=start.points(points), sigma2=0.01, max_iterations=ITERATIONS, tolerance=1e-9
    )
    _, (matrix, shift) = drift.register()
    return Affine(start.matrix @ matrix, start.shift @ matrix + shift)
