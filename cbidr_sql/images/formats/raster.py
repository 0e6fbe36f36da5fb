"""PNG, JPEG, BMP, PGM, WebP and GIF, through Pillow."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)
from PIL.ImageFile import ImageFile

from cbidr_sql.images.formats.orientation import ORIENTATION_TAG, upright, upright_size
from cbidr_sql.images.formats.reader import Header
from cbidr_sql.images.limits import check_pixels
from cbidr_sql.images.picture import Picture, Pixels
from cbidr_sql.images.tones import plain_picture

# Image.open would apply Pillow's own pixel limit, and take a JPEG's embedded previews for frames.
_PLUGINS: dict[str, Callable[[BinaryIO], ImageFile]] = {
    "BMP": BmpImagePlugin.BmpImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PGM": PpmImagePlugin.PpmImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
}


class FileReader:
    def __init__(self, file: BinaryIO, format: str, size: int) -> None:
        self._file = file
        self._format = format
        self._image = _PLUGINS[format](file)
        self.frames: int = getattr(self._image, "n_frames", 1)
        check_pixels(*self._image.size, self.frames)

    def header(self) -> Header:
        return Header(self._format, self.frames, *upright_size(*self._image.size, self._orientation()))

    def picture(self, index: int) -> Picture:
        return plain_picture(self._upright_samples(index))

    def pieces(self) -> Iterator[bytes]:
        from cbidr_sql.images.formats.tiff import write_tiff

        for index in range(self.frames):
            yield write_tiff(self._upright_samples(index))

    def _orientation(self) -> object:
        # PNG's own getexif decodes the pixels first.
        return Image.Image.getexif(self._image).get(ORIENTATION_TAG)

    def _upright_samples(self, index: int) -> Pixels:
        self._image.seek(index)
        return upright(self._samples(), self._orientation())

    def _samples(self) -> Pixels:
        image = self._image
        if self._format == "PNG" and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
            return self._deep_png()
        if self._format == "PGM" and image.tile[0].codec_name != "raw" and image.mode != "1":
            return self._deep_pgm()
        if image.mode in ("I", "I;16"):
            return np.asarray(image).astype(np.uint16, copy=False)
        if "transparency" in image.info:
            return np.asarray(image.convert("RGBA"))
        if image.mode in ("L", "LA", "RGB", "RGBA"):
            return np.asarray(image)
        return np.asarray(image.convert({"1": "L", "P": "RGBA"}.get(image.mode, "RGB")))

    def _deep_png(self) -> Pixels:
        """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data nearly black."""
        from imagecodecs import png_decode

        self._file.seek(0)
        return np.asarray(png_decode(self._file.read()))

    def _deep_pgm(self) -> Pixels:
        """Pillow scales samples by the file's maximum, in a Python loop; the values must stay as stored."""
        image, tile = self._image, self._image.tile[0]
        assert isinstance(tile.args, tuple)
        maximum = tile.args[-1]
        if maximum <= 255:
            return np.asarray(image)
        shape = (image.height, image.width, len(image.getbands()))
        self._file.seek(tile.offset)
        body, count = self._file.read(), int(np.prod(shape))
        if tile.codec_name == "ppm_plain":
            return np.fromstring(body, np.uint16, sep=" ")[:count].reshape(shape)
        return np.frombuffer(body, ">u2", count).reshape(shape)
