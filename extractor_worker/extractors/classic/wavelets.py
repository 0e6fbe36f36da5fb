"""Energy and entropy of the bands of a two-level discrete wavelet transform."""

from typing import Any

import cv2
import numpy as np
import pywt
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from extractor_worker.extractors.classic.histograms import Grey, Mask

LEVELS = 2
ROUNDING = 1 / 12  # the variance that rounding to whole grey levels leaves in every coefficient


def wavelet_features(grey: Grey, mask: Mask | None, wavelet: str) -> NDArray[np.float64]:
    """16 numbers: `band_features` of the approximation and the horizontal, vertical and diagonal detail of each level.

    Only coefficients that come from pixels under the mask alone count. At a level where there are none, all count,
    and the pixels outside the mask have the mean of those under it.
    """
    family = pywt.Wavelet(wavelet)
    filters = np.array([family.dec_lo[::-1], family.dec_hi[::-1]], np.float32)
    plane = grey.astype(np.float32)
    if mask is not None:
        plane[~mask] = grey.mean(where=mask)
    features: list[float] = []
    for _ in range(LEVELS):
        bands = transform(plane, filters)
        plane, mask = bands[0], None if mask is None else _wholly_inside(mask, family.dec_len)
        for band in bands:
            features += band_features(band if mask is None else band[mask])
    return np.array(features)


def band_features(band: NDArray[np.float32]) -> tuple[float, float]:
    """With e = c² + ROUNDING for each of the n coefficients c: √(Σe / n), and the entropy of e / Σe less ln n.

    Neither grows with n. The second is 0 where the energy is spread evenly, as in a flat image, and else negative.
    """
    energies = np.square(band)
    energies += ROUNDING
    mean = _mean(energies)
    energies /= mean
    terms = np.log(energies)
    terms *= energies
    # Σ(r ln r - r + 1) is the same sum, since Σr = n, but the rounding of the mean cancels in it.
    terms -= energies - 1
    return mean**0.5, -_mean(terms)


def transform(plane: NDArray[np.float32], filters: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """One level, equal to `pywt.dwt2` with its symmetric edges. `filters` are the reversed low and high pass.

    Only whole rows are combined, with a transposition in between, which is several times as fast.
    """
    halves = _halve(plane, filters)
    low, high = (_halve(np.asarray(cv2.transpose(half)), filters) for half in halves)
    return [band.T for band in (low[0], high[0], low[1], high[1])]


def _halve(plane: NDArray[np.float32], filters: NDArray[np.float32]) -> NDArray[np.float32]:
    windows = _windows(plane, filters.shape[1])
    halves = np.empty((2, len(windows), plane.shape[1]), np.float32)
    np.matmul(filters, windows, out=halves.swapaxes(0, 1))
    return halves


def _windows(plane: NDArray[Any], taps: int) -> NDArray[Any]:
    """For each row of coefficients, the `taps` rows that it is made from."""
    before, after = taps - 2, taps - 2 + len(plane) % 2
    padded = cv2.copyMakeBorder(plane, before, after, 0, 0, cv2.BORDER_REFLECT) if after else plane
    return sliding_window_view(padded, taps, axis=0)[::2].swapaxes(1, 2)


def _wholly_inside(mask: Mask, taps: int) -> Mask | None:
    inside = mask.view(np.uint8)
    for _ in range(2):
        inside = _windows(inside, taps).min(axis=1).T
    return inside.view(np.bool_) if inside.any() else None


def _mean(values: NDArray[np.float32]) -> float:
    return float(values.sum()) / values.size
