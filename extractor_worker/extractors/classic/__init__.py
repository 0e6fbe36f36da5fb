"""The classic descriptors: histogram, Haralick, Haar and Daubechies. The option "features" says which."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from cbidr_sql.images.picture import Picture
from extractor_worker.extractors.classic.cooccurrence import haralick
from extractor_worker.extractors.classic.histograms import Grey, Mask, grey_of, histogram
from extractor_worker.extractors.classic.ranges import fit_ranges, scale
from extractor_worker.extractors.classic.wavelets import wavelet_features

PREPARATION = 1  # part of each fingerprint: raise it whenever the same file would give other features
MAX_TEXTURE_PIXELS = 4096 * 4096
WAVELETS = {"haar": "haar", "daubechies": "db2"}


@dataclass(frozen=True)
class Features:
    """The step: a picture's features before they are scaled."""

    name: str

    def __call__(self, picture: Picture) -> NDArray[np.float64]:
        grey = grey_of(picture.display)
        if self.name == "histogram":
            return histogram(grey, picture.mask)
        grey, mask = _within_limit(grey, picture.mask)
        return haralick(grey, mask) if self.name == "haralick" else wavelet_features(grey, mask, WAVELETS[self.name])


@dataclass(frozen=True)
class Classic:
    step: Features
    fingerprint: str
    ranges: NDArray[np.float64] | None

    def describe(self, inputs: Sequence[NDArray[np.float64]]) -> NDArray[np.float32]:
        features = np.stack(inputs)
        return (features if self.ranges is None else scale(features, self.ranges)).astype(np.float32)


def step(options: dict[str, Any]) -> Features:
    return Features(options["features"])


def fit(inputs: Sequence[NDArray[np.float64]], options: dict[str, Any]) -> bytes:
    return safetensors.numpy.save({"ranges": fit_ranges(np.stack(inputs))})


def make(options: dict[str, Any], model: bytes | None) -> Classic:
    ranges = safetensors.numpy.load(model)["ranges"] if model else None
    return Classic(step(options), f"{options['features']}-{PREPARATION}", ranges)


def _within_limit(grey: Grey, mask: Mask | None) -> tuple[Grey, Mask | None]:
    """Reduced by the least whole factor that it takes. A new pixel is in the region if all its old ones were."""
    factor = math.ceil(math.sqrt(grey.size / MAX_TEXTURE_PIXELS))
    if factor == 1:
        return grey, mask
    height, width = (side // factor for side in grey.shape)

    def reduced(pixels: Grey) -> Grey:
        whole = pixels[: height * factor, : width * factor]
        return np.asarray(cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), np.uint8)

    inside = None if mask is None else reduced(mask * np.uint8(255)) == 255
    return reduced(grey), inside if inside is not None and inside.any() else None
