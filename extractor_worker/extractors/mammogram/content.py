"""The four families of content features, each of the pixels under a mask."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from cbidr_sql.images.picture import Display
from cbidr_sql.images.regions import Mask
from extractor_worker.extractors.classic.cooccurrence import haralick
from extractor_worker.extractors.classic.histograms import histogram

WINDOWS = (2, 4, 8, 16, 32)
DIRECTIONS = 16
LEAST_SLOPE = 12  # Tamura's threshold, on Prewitt's differences
HU_DEGREES = np.array([1, 2, 2, 2, 4, 3, 4])  # of each invariant, as a polynomial in the moments


def tamura(grey: Display, mask: Mask) -> NDArray[np.float64]:
    """Coarseness, contrast and directionality (Tamura, Mori and Yamawaki, 1978). A flat image has 2, 0 and 0."""
    return np.array([coarseness(grey, mask), contrast(grey[mask]), directionality(grey, mask)])


def coarseness(grey: Display, mask: Mask) -> float:
    """The mean side of the window that differs most from the next one, across or down."""
    inside, differences = mask.astype(np.float32), np.zeros((len(WINDOWS), *grey.shape), np.float32)
    for difference, side in zip(differences, WINDOWS, strict=True):
        sums, counts = (cv2.boxFilter(x, -1, (side, side), normalize=False) for x in (grey * inside, inside))
        means = np.where(counts == side**2, sums / side**2, np.nan)  # the mask's edge is no texture
        for gap, mean in ((difference, means), (difference.T, means.T)):
            middle = gap[side // 2 : -(side // 2)]
            np.fmax(middle, np.abs(mean[side:] - mean[:-side]), out=middle)
    return float(np.take(WINDOWS, differences[:, mask].argmax(axis=0)).mean())


def contrast(levels: Display) -> float:
    """The standard deviation over the fourth root of the kurtosis."""
    squares = (levels - levels.mean()) ** 2
    return float(squares.mean() / (squares**2).mean() ** 0.25) if squares.any() else 0.0


def directionality(grey: Display, mask: Mask) -> float:
    """1 where all edges run one way, and near 0 where none is preferred: the sharpness of their histogram's peak."""
    prewitt = np.array([[-1, 0, 1]] * 3, np.float32)
    across, down = (cv2.filter2D(grey, cv2.CV_32F, kernel) for kernel in (prewitt, prewitt.T))
    edges = (np.abs(across) + np.abs(down) >= 2 * LEAST_SLOPE) & (cv2.erode(mask.astype(np.uint8), np.ones((3, 3))) > 0)
    if not edges.any():
        return 0.0
    bins = np.rint(np.arctan2(down[edges], across[edges]) / np.pi * DIRECTIONS).astype(int) % DIRECTIONS
    shares = np.bincount(bins, minlength=DIRECTIONS) / len(bins)
    gaps = (np.arange(DIRECTIONS) - shares.argmax() + DIRECTIONS // 2) % DIRECTIONS - DIRECTIONS // 2
    return float(1 - shares @ gaps**2 / np.mean(gaps**2))


def hu(grey: Display, mask: Mask) -> NDArray[np.float64]:
    """The seven invariants, each as the signed root of its degree. The usual logarithm jumps where one passes 0."""
    invariants = cv2.HuMoments(cv2.moments(grey * mask / 255)).ravel()
    return np.asarray(np.sign(invariants) * np.abs(invariants) ** (1 / HU_DEGREES))


FAMILIES: dict[str, Callable[[Display, Mask], NDArray[np.float64]]] = {
    "glcm": haralick,
    "tamura": tamura,
    "hu": hu,
    "histogram": partial(histogram, bins=32),
}
