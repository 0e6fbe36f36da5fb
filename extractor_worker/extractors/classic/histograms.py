"""Grey levels, and how often each occurs."""

from collections.abc import Sequence
from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

Grey: TypeAlias = NDArray[np.uint8]
Mask: TypeAlias = NDArray[np.bool_]


def grey_of(display: NDArray[np.uint8]) -> Grey:
    """H x W as it is; of H x W x 3, the luma 0.299 R + 0.587 G + 0.114 B."""
    return display if display.ndim == 2 else np.asarray(cv2.cvtColor(display, cv2.COLOR_RGB2GRAY), np.uint8)


def joint_counts(planes: Sequence[Grey], mask: Mask | None, bins: int) -> NDArray[np.float64]:
    """How many pixels under the mask fall in each of `bins` equal parts of 0 to 255, with an axis for each plane."""
    shape = [bins] * len(planes)
    if not planes[0].size:
        return np.zeros(shape)
    chosen = None if mask is None else mask.view(np.uint8)
    counts = cv2.calcHist(planes, range(len(planes)), chosen, shape, [0, 256] * len(planes))
    return counts.reshape(shape).astype(np.float64)


def histogram(grey: Grey, mask: Mask | None = None, bins: int = 256) -> NDArray[np.float64]:
    """The share of the pixels under the mask in each bin. It sums to 1, or is all 0 for an empty mask."""
    counts = joint_counts([grey], mask, bins)
    return counts / max(float(counts.sum()), 1)
