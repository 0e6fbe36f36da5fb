"""Steps from a picture to each mammogram descriptor's input. All share the picture's one preparation."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from cbidr_sql.images.picture import Display, Picture
from extractor_worker.extractors.mammogram.content import FAMILIES
from extractor_worker.extractors.mammogram.lesions import Circle
from extractor_worker.extractors.mammogram.preparation import prepare
from extractor_worker.extractors.mammogram.registration import Points

NETWORK_SIDE = 128
CROP_RADII = 1.5  # a lesion's margin tells most, so the crop reaches beyond it


@dataclass(frozen=True)
class Content:
    """The features of each family, before they are scaled."""

    families: tuple[str, ...]
    equalised: bool

    def __call__(self, picture: Picture) -> list[NDArray[np.float64]]:
        mammogram = prepare(picture)
        grey, window = mammogram.grey(self.equalised), mammogram.window()
        return [FAMILIES[name](grey[window], mammogram.tissue[window]) for name in self.families]


class Located(NamedTuple):
    """The contour and the lesion in working pixels, and the lesion in the original's."""

    contour: Points
    lesion: Circle
    original: Circle


@dataclass(frozen=True)
class Location:
    finder: str

    def __call__(self, picture: Picture) -> Located | None:
        mammogram = prepare(picture)
        lesion = mammogram.lesion(self.finder)
        return lesion and Located(mammogram.contour, lesion, mammogram.in_original(lesion))


@dataclass(frozen=True)
class Thumbnail:
    """The box around the tissue, stretched to a square."""

    equalised: bool

    def __call__(self, picture: Picture) -> Display:
        mammogram = prepare(picture)
        return _square((mammogram.grey(self.equalised) * mammogram.tissue)[mammogram.window()])


@dataclass(frozen=True)
class LesionCrop:
    finder: str
    equalised: bool

    def __call__(self, picture: Picture) -> Display | None:
        mammogram = prepare(picture)
        if (lesion := mammogram.lesion(self.finder)) is None:
            return None
        side = max(round(2 * CROP_RADII * lesion.radius), 8)
        crop = cv2.getRectSubPix(mammogram.grey(self.equalised), (side, side), (lesion.x - 0.5, lesion.y - 0.5))
        return _square(np.asarray(crop))


def _square(grey: Display) -> Display:
    how = cv2.INTER_AREA if min(grey.shape) > NETWORK_SIDE else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(grey, (NETWORK_SIDE, NETWORK_SIDE), interpolation=how))
