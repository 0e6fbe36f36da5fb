"""The one way into a file: recognise it, check the limits, and hand it to its format's reader."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import BinaryIO

from cbidr_sql.images.errors import ImageError, NotAnImage, blaming_the_file
from cbidr_sql.images.formats.reader import Reader
from cbidr_sql.images.formats.signatures import HEAD_BYTES, recognise
from cbidr_sql.images.limits import MAX_FRAMES, check_bytes

_MODULES = {"DICOM": "dicom", "NIfTI": "nifti", "TIFF": "tiff"}


@contextmanager
def open_image(file: BinaryIO) -> Iterator[Reader]:
    """Read a seekable file from its start. Within the block, a bad file raises only ImageError."""
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise ImageError("the file is empty")
    file.seek(0)
    format = recognise(file.read(HEAD_BYTES))
    if format is None:
        raise NotAnImage("the file is not a DICOM, NIfTI, PNG, JPEG, TIFF, BMP, PGM, WebP or GIF image")
    check_bytes(size, MAX_FRAMES)
    module = import_module(f"{__package__}.{_MODULES.get(format, 'raster')}")
    file.seek(0)
    with blaming_the_file(format):
        reader: Reader = module.FileReader(file, format, size)
        check_bytes(size, reader.frames)
        yield reader
