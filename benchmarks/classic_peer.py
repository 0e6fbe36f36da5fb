"""The classic descriptors' features from plain calls of scikit-image and PyWavelets."""

from typing import Any

import numpy as np
import pywt
from numpy.typing import NDArray
from skimage.feature import graycomatrix, graycoprops

PROPERTIES = ("ASM", "contrast", "correlation", "variance", "homogeneity", "entropy")


def describe(grey: NDArray[np.uint8]) -> list[NDArray[Any]]:
    """Histogram, Haralick, Haar and Daubechies, unscaled."""
    counts = np.bincount(grey.ravel(), minlength=256)
    matrices = graycomatrix(grey // 4, [1], np.arange(4) * np.pi / 4, levels=64, symmetric=True, normed=True)
    haralick = np.array([graycoprops(matrices, name)[0] for name in PROPERTIES]).T.ravel()
    return [counts / grey.size, haralick, _wavelet(grey, "haar"), _wavelet(grey, "db2")]


def _wavelet(grey: NDArray[np.uint8], name: str) -> NDArray[Any]:
    approximation, features = grey.astype(np.float32), []  # in float32 like cbidr: PyWavelets would take float64
    for _ in range(2):
        approximation, details = pywt.dwt2(approximation, name)
        for band in (approximation, *details):
            energies = band**2 + 1 / 12
            ratios = energies / energies.mean()
            features += [np.sqrt(energies.mean()), -np.mean(ratios * np.log(ratios))]
    return np.array(features)
