"""TIFF, through tifffile: Pillow reads neither 64-bit floats nor all of 16-bit colour."""

import logging
import math
from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from cbidr_sql.images.errors import CutShort, ImageError
from cbidr_sql.images.formats.orientation import ORIENTATION_TAG, upright, upright_size
from cbidr_sql.images.formats.reader import Header
from cbidr_sql.images.limits import check_bytes, check_frames, check_pixels
from cbidr_sql.images.picture import Picture, Pixels
from cbidr_sql.images.tones import flatten, palette_tones, plain_picture

# What matters among its complaints is raised here, and need not be printed too.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)


class FileReader:
    def __init__(self, file: BinaryIO, format: str, size: int) -> None:
        self._tiff = tiff = tifffile.TiffFile(file, name="image.tif")
        self._numbers: list[int] = []
        for number, page in enumerate(tiff.pages):
            check_frames(number + 1)
            page = page.aspage()
            if number and (page.is_reduced or page.is_mask):
                continue
            self._numbers.append(number)
            _check_page(page, len(self._numbers), size)
        self.frames = len(self._numbers)
        # tifffile stops quietly at a page that lies past the end.
        if not self.frames or self._points_to_another_page():
            raise CutShort("the TIFF file is cut short: pages are missing")

    def header(self) -> Header:
        page = self._page(0)
        size = upright_size(page.imagewidth, page.imagelength, page.tags.valueof(ORIENTATION_TAG))
        return Header("TIFF", self.frames, *size)

    def picture(self, index: int) -> Picture:
        return plain_picture(_samples(self._page(index)))

    def pieces(self) -> Iterator[bytes]:
        for page in map(self._page, range(self.frames)):
            yield write_tiff(_samples(page))

    def _page(self, index: int) -> TiffPage:
        return self._tiff.pages[self._numbers[index]].aspage()

    def _points_to_another_page(self) -> bool:
        handle = self._tiff.filehandle
        handle.seek(self._tiff.pages.next_page_offset or 0)
        return any(handle.read(self._tiff.tiff.offsetsize))


def write_tiff(samples: Pixels) -> bytes:
    """Uncompressed, so that the bytes depend on no compressor's version."""
    samples = flatten(samples)
    photometric = "rgb" if samples.ndim == 3 else "minisblack"
    out = BytesIO()
    tifffile.imwrite(out, samples, photometric=photometric, metadata=None, software=False)
    return out.getvalue()


def _check_page(page: TiffPage, frames: int, size: int) -> None:
    check_pixels(page.imagewidth, page.imagelength, frames)
    check_bytes(max(page.nbytes, math.prod(page.chunks) * page.bitspersample // 8))
    if page.imagedepth > 1:
        raise ImageError("TIFF volumes within one page are not supported: save a page for each slice")
    ends = [start + length for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if not ends or max(ends) > size:
        raise CutShort("the TIFF file is cut short: it ends before its pixels do")


def _samples(page: TiffPage) -> Pixels:
    """Upright grey or RGB, with alpha where it has yet to be applied."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    return upright(_colours(samples, page), page.tags.valueof(ORIENTATION_TAG))


def _colours(samples: Pixels, page: TiffPage) -> Pixels:
    kind = page.photometric
    alpha = int(page.extrasamples[:1] == (EXTRASAMPLE.UNASSALPHA,))
    if kind == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return palette_tones(page.colormap).T[samples[..., 0].astype(np.uint16)]
    top = 2**page.bitspersample - 1
    if page.bitspersample in (1, 2, 4):
        samples, top = samples.astype(np.uint8) * np.uint8(255 // top), 255
    if kind == PHOTOMETRIC.MINISWHITE:
        grey = samples[..., 0]
        grey[:] = top - grey if grey.dtype.kind == "u" else -1 - grey if grey.dtype.kind == "i" else 1 - grey
    if kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        if samples.shape[2] > 1 and not set(page.extrasamples) - {EXTRASAMPLE.UNSPECIFIED}:
            raise ImageError(f"the TIFF file has {samples.shape[2]} channels that are neither grey nor RGB")
        return samples[..., : 1 + alpha]
    # The JPEG codec has already turned YCbCr into RGB.
    if kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and page.compression in _JPEG):
        return samples[..., : 3 + alpha]
    mode = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr"}.get(PHOTOMETRIC(kind))
    if mode is None or samples.dtype != np.uint8:
        raise ImageError(f"TIFF colours in {samples.dtype} {PHOTOMETRIC(kind).name} are not supported")
    bands = samples[..., : Image.getmodebands(mode)]
    return np.asarray(Image.frombytes(mode, bands.shape[1::-1], bands.tobytes()).convert("RGB"))
