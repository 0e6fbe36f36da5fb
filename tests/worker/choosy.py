"""A step that the decoding process can import, and an upload that does not wait."""

from dataclasses import dataclass

import numpy as np

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import ImageError
from tests.support.engine import one
from tests.support.pictures import png


@dataclass(frozen=True)
class Choosy:
    """Finds nothing in drawn image 1, and fails on image 2."""

    def __call__(self, picture):
        if np.array_equal(picture.display, decode(png(2)).display):
            raise ImageError("too plain")
        return None if np.array_equal(picture.display, decode(png(1)).display) else np.ones(16)


def submit_upload(db, image):
    return one(db, "select cbidr.submit('cases', 'upload', jsonb_build_object('image', %b::text))", image)
