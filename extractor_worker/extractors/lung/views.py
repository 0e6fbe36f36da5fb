"""What the lung networks see of a slice."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from cbidr_sql.images.picture import Picture
from extractor_worker.extractors.lung.masks import AIR, Image, find_lungs

FIELD = 340  # millimetres across
PREPARATION = 1  # part of each fingerprint: raise it whenever the same file would give another view

View = NDArray[np.uint8]


@dataclass(frozen=True)
class LungView:
    """2 x `side` x `side`: the lungs' mask, and what lies within it. None for a slice with no lung.

    It is centred on the body and has one scale, so neither the table's height nor the scanner's zoom counts.
    """

    side: int

    def __call__(self, picture: Picture) -> View | None:
        lungs = find_lungs(picture)
        if lungs is None:
            return None
        centre = np.array(lungs.centre) / lungs.mask.shape[::-1]
        extent = FIELD / np.array(lungs.mask.shape[::-1])
        mask = lungs.mask.astype(np.float32)
        # From air to water. The root lifts small vessels, which fill only part of a pixel.
        tones = np.sqrt(np.clip(1 - lungs.values / AIR, 0, 1))
        tones *= cv2.resize(mask, tones.shape[::-1], interpolation=cv2.INTER_LINEAR)
        return np.stack([self._cut(image, centre, extent) for image in (mask, tones)])

    def _cut(self, image: Image, centre: Image, extent: Image) -> View:
        """`centre` and `extent` are shares of the image's width and height."""
        window = np.maximum(extent * image.shape[::-1], 1)
        # Shrunk before it is cut, so that a small, fine image is never padded out at its own resolution.
        size = np.maximum(np.round(np.array(image.shape[::-1]) * self.side / window), 1).astype(int)
        small = cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA)
        left, top = np.round(self.side / 2 - centre * size)
        moved = cv2.warpAffine(small, np.array([[1, 0, left], [0, 1, top]]), (self.side, self.side))
        return np.asarray(np.round(255 * moved), np.uint8)
