import errno
import gzip
import struct
import tracemalloc
import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid

from cbidr_sql.images import limits
from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import ImageError, NotAnImage
from cbidr_sql.images.frames import split_frames
from cbidr_sql.images.headers import read_header
from tests.images.samples import (
    GREY,
    compressed_dicom,
    dataset_of,
    dicom,
    header_of,
    nifti,
    pillow,
    tiff,
    written,
)

NOISE = np.tile(GREY, (3, 2))
STACK = np.stack([NOISE, ~NOISE, NOISE // 2])
STREAMS = {
    uid.JPEGBaseline8Bit: pillow(NOISE, "JPEG"),
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_encode(NOISE, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode(NOISE),
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_encode(NOISE, codecformat="j2k"),
}
FILES = {
    **{format: pillow(NOISE, format) for format in ("PNG", "JPEG", "TIFF", "BMP", "PPM", "WebP", "GIF")},
    **{syntax.keyword: compressed_dicom(NOISE, syntax, [stream]) for syntax, stream in STREAMS.items()},
    "deep png": imagecodecs.png_encode(np.dstack([NOISE] * 3).astype(np.uint16)),
    "dicom": dicom(STACK),
    "deflated": written(dataset_of(NOISE), uid.DeflatedExplicitVRLittleEndian),
    "tiff pages": tiff(STACK, photometric="minisblack"),
    "nifti": nifti(STACK.T),
    "nifti.gz": gzip.compress(nifti(STACK.T)),
}


def all_frames(data):
    return [decode(piece).display for piece in split_frames(BytesIO(data))]


def png_claiming(width, height):
    data = pillow(GREY)
    chunk = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


def test_an_empty_file():
    with pytest.raises(ImageError, match="empty"):
        decode(b"")


@pytest.mark.parametrize("form", FILES)
def test_a_cut_file_fails_unless_every_pixel_is_there(form):
    data = FILES[form]
    whole = all_frames(data)
    for length in np.linspace(360, len(data) - 1, 25, dtype=int):
        try:
            assert_array_equal(all_frames(data[:length]), whole)
        except ImageError as error:
            assert "cut short" in str(error)
            assert not isinstance(error, NotAnImage)


@pytest.mark.parametrize("syntax", STREAMS, ids=lambda syntax: syntax.keyword)
def test_a_cut_stream_in_a_whole_file(syntax):
    with pytest.raises(ImageError, match="no end marker"):
        decode(compressed_dicom(NOISE, syntax, [STREAMS[syntax][:-200]]))


@pytest.mark.parametrize("syntax", STREAMS, ids=lambda syntax: syntax.keyword)
def test_a_stream_of_another_size_than_its_header(syntax):
    with pytest.raises(ImageError, match="not of the size"):
        decode(compressed_dicom(NOISE.T, syntax, [STREAMS[syntax]]))


def test_a_real_cut_file_fails_on_its_header(shared_data):
    with pytest.raises(ImageError, match="cut short"):
        header_of((shared_data / "lung-ct/lidc-0001/1-084.dcm").read_bytes())


@pytest.mark.parametrize("read", [decode, header_of, all_frames])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (png_claiming(60000, 60000), "image is too large"),
        (b"P5 9000000 2 255\n", "image is too large"),
        (dicom(GREY, Rows=60000, Columns=60000), "image is too large"),
        (dicom(GREY, NumberOfFrames=10**6), "too many frames"),
        (nifti(GREY, dim=[3, 9000, 9000, 9000, 1, 1, 1, 1]), "volume is too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_refuse_before_decoding(read, data, cause):
    with pytest.raises(ImageError, match=cause):
        read(data)


def test_real_sizes_are_within_the_limits():
    assert header_of(png_claiming(7000, 9000)).height == 9000
    assert header_of(gzip.compress(nifti(GREY, dim=[3, 1024, 1024, 2000, 1, 1, 1, 1]))).frames == 2000


def test_too_many_bytes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 100)
    with pytest.raises(ImageError, match="limit of 100 bytes"):
        decode(FILES["PNG"])


def test_a_deflated_file_is_not_inflated_past_the_limit(monkeypatch):
    data = written(dataset_of(np.zeros((8000, 8000), np.uint8)), uid.DeflatedExplicitVRLittleEndian)
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    tracemalloc.start()
    with pytest.raises(ImageError, match="too large"):
        decode(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 10**6


def test_a_failing_disk_is_not_the_files_fault():
    class Failing(BytesIO):
        def read(self, size=-1):
            if self.tell():
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    with pytest.raises(OSError, match="Input/output"):
        read_header(Failing(FILES["PNG"]))
