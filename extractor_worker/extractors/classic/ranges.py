"""Brings features of unlike scale between 0 and 1, by ranges that are fitted on a sample."""

import numpy as np
from numpy.typing import NDArray

TAIL = 0.05  # the share of the sample that is left out at each end of a range
MARGIN = 0.1  # the room for what lies beyond each end
NOISE = 1e-6  # a narrower range, relative to its values or to 1, is taken for rounding


def fit_ranges(features: NDArray[np.floating]) -> NDArray[np.float64]:
    """The low and high ends, 2 x D, of finite features, N x D: the 5th and 95th percentiles, rounded inwards.

    Where those meet, the least and greatest value serve. Where those do too, the range lies around the one value x,
    and is |x| wide, or at least 1.
    """
    values = features.astype(np.float64)
    centre = np.median(values, axis=0)
    size = np.maximum(np.abs(centre), 1)
    ranges = np.stack([centre - size / 2, centre + size / 2])
    inner = np.quantile(values, TAIL, axis=0, method="higher"), np.quantile(values, 1 - TAIL, axis=0, method="lower")
    for low, high in ((values.min(axis=0), values.max(axis=0)), inner):
        ranges = np.where(high - low > NOISE * size, [low, high], ranges)
    return ranges


def scale(features: NDArray[np.floating], ranges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Linear from 0.1 at a range's low end to 0.9 at its high end. Beyond, a hyperbola of the same slope goes on.

    So the order of any two values is kept, and none reaches 0 or 1.
    """
    low, high = ranges
    linear = MARGIN + (1 - 2 * MARGIN) * (features - low) / (high - low)
    inside = np.clip(linear, MARGIN, 1 - MARGIN)
    beyond = linear - inside
    left = MARGIN**2 / (MARGIN + np.abs(beyond))  # of the margin
    scaled: NDArray[np.float64] = np.where(beyond < 0, left, np.where(beyond > 0, 1 - left, inside))
    return scaled
