"""Steps from a picture to an extractor's input."""

import zlib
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


@dataclass(frozen=True)
class Crops:
    """`count` patches, each a quarter to a half of the picture's width and height. The seed decides where."""

    side: int
    count: int
    seed: int

    def __call__(self, picture: Picture) -> Display:
        image = Image.fromarray(picture.display)
        random = np.random.default_rng([self.seed, zlib.crc32(picture.display.tobytes())])
        patches = []
        for _ in range(self.count):
            width, height = random.uniform(0.25, 0.5) * np.array(image.size)
            x, y = random.uniform(0, [image.width - width, image.height - height])
            patch = image.resize((self.side, self.side), Image.Resampling.BICUBIC, (x, y, x + width, y + height))
            patches.append(np.asarray(patch.convert("RGB")))
        return np.stack(patches)
