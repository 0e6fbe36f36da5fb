"""Steps from a picture to an extractor's input."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from cbidr_sql.images.picture import Display, Picture


@dataclass(frozen=True)
class Square:
    """The whole picture, resized to `side` x `side`. No border is cut off, since a lesion may lie there."""

    side: int

    def __call__(self, picture: Picture) -> Display:
        resized = Image.fromarray(picture.display).resize((self.side, self.side), Image.Resampling.BICUBIC)
        return np.asarray(resized.convert("RGB"))
