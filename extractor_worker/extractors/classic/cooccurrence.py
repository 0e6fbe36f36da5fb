"""Texture features of the grey-level co-occurrence matrix (Haralick, Shanmugam and Dinstein, 1973)."""

import numpy as np
from numpy.typing import NDArray

from extractor_worker.extractors.classic.histograms import Grey, Mask, joint_counts

LEVELS = 64
DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))  # rows down, columns to the right
FEATURES = ("angular second moment", "contrast", "correlation", "variance", "homogeneity", "entropy")
FLAT = (1.0, 0.0, 1.0, 0.0, 1.0, 0.0)


def cooccurrence(grey: Grey, mask: Mask | None, offset: tuple[int, int], levels: int = LEVELS) -> NDArray[np.float64]:
    """Symmetric counts, levels x levels, of the pairs of pixels that lie `offset` apart and both under the mask."""
    first = tuple(slice(max(-step, 0), -step if step > 0 else None) for step in offset)
    second = tuple(slice(max(step, 0), step if step < 0 else None) for step in offset)
    counts = joint_counts([grey[first], grey[second]], None if mask is None else mask[first] & mask[second], levels)
    return counts + counts.T


def texture(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """FEATURES of a symmetric matrix. With p its shares, and m and v the mean and variance of the level i:

    Σp², Σp(i - j)², Σp(i - m)(j - m) / v, v, Σp / (1 + (i - j)²), -Σp ln p. One level alone, or no pair, gives FLAT.
    """
    i, j = np.nonzero(counts)
    if len(i) <= 1:
        return np.array(FLAT)
    p = counts[i, j] / counts.sum()
    mean, gaps = p @ i, (i - j) ** 2
    variance = p @ (i - mean) ** 2
    correlation = p @ ((i - mean) * (j - mean)) / variance
    return np.array([p @ p, p @ gaps, correlation, variance, p @ (1 / (1 + gaps)), -p @ np.log(p)])


def haralick(grey: Grey, mask: Mask | None = None, levels: int = LEVELS) -> NDArray[np.float64]:
    """24 numbers: FEATURES for each of the DIRECTIONS in turn."""
    return np.concatenate([texture(cooccurrence(grey, mask, offset, levels)) for offset in DIRECTIONS])
