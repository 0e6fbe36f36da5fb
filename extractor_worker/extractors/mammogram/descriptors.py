"""The two descriptors that are fitted on a collection: content, by its features' ranges, and location."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from extractor_worker.extractors.classic.ranges import fit_ranges, scale
from extractor_worker.extractors.mammogram.preparation import VERSION
from extractor_worker.extractors.mammogram.registration import Points, register, standard_contour
from extractor_worker.extractors.mammogram.steps import Content, Located, Location


@dataclass(frozen=True)
class ContentExtractor:
    step: Content
    fingerprint: str
    ranges: NDArray[np.float64]

    def describe(self, inputs: Sequence[list[NDArray[np.float64]]]) -> NDArray[np.float32]:
        # Each family counts alike, however many numbers it has.
        weights = np.concatenate([np.full(len(family), len(family) ** -0.5) for family in inputs[0]])
        return np.asarray(scale(_joined(inputs), self.ranges) * weights, np.float32)


@dataclass(frozen=True)
class LocationExtractor:
    """Gives the circle on the standard breast, then the circle in the original's pixels."""

    step: Location
    fingerprint: str
    standard: Points

    def describe(self, inputs: Sequence[Located]) -> NDArray[np.float32]:
        circles = [(*register(x.contour, self.standard).circle(x.lesion), *x.original) for x in inputs]
        return np.array(circles, np.float32)


def step(options: dict[str, Any]) -> Content | Location:
    if "finder" in options:
        return Location(options["finder"])
    return Content(tuple(options["families"]), options.get("equalised", False))


def fit(inputs: Sequence[Any], options: dict[str, Any]) -> bytes:
    if "finder" in options:
        return safetensors.numpy.save({"standard": standard_contour(np.stack([input.contour for input in inputs]))})
    return safetensors.numpy.save({"ranges": fit_ranges(_joined(inputs))})


def make(options: dict[str, Any], model: bytes) -> ContentExtractor | LocationExtractor:
    own, tensors, fingerprint = step(options), safetensors.numpy.load(model), f"mammogram-{VERSION}"
    if isinstance(own, Location):
        return LocationExtractor(own, fingerprint, tensors["standard"])
    return ContentExtractor(own, fingerprint, tensors["ranges"])


def _joined(inputs: Sequence[list[NDArray[np.float64]]]) -> NDArray[np.float64]:
    return np.stack([np.concatenate(families) for families in inputs])
