import pickle
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from cbidr_sql.images.decoding import decode
from tests.images.samples import COLOUR, GREY, dicom, header_of, nifti, pillow, tiff

WIDE = GREY.astype(np.uint16)
TWELVE = np.rint(GREY * (4095 / 255)).astype(np.uint16)
OPAQUE = np.full_like(GREY, 255)


def pgm(array, maximum):
    return b"P5\n# note\n%d %d\n%d\n" % (*array.shape[::-1], maximum) + array.astype(">u2").tobytes()


def reversed_palette():
    image = Image.fromarray(255 - GREY)
    image.putpalette(np.repeat(np.arange(255, -1, -1, dtype=np.uint8), 3).tobytes())
    return image


GREY_FORMS = {
    **{format: pillow(GREY, format) for format in ("PNG", "BMP", "PPM", "TIFF", "GIF")},
    "webp": pillow(GREY, "WebP", lossless=True),
    "rgb": pillow(np.dstack([GREY] * 3)),
    "rgba": pillow(np.dstack([GREY] * 3 + [OPAQUE])),
    "grey and alpha": pillow(np.dstack([GREY, OPAQUE])),
    "palette": pillow(reversed_palette()),
    "palette tiff": pillow(reversed_palette(), "TIFF"),
    "16 bits": pillow(WIDE * 257),
    "16 bits, shifted": pillow(WIDE << 8),
    "8 bits in 16": pillow(WIDE),
    "12 bits in 16": pillow(TWELVE),
    "12 bits, shifted": pillow(WIDE << 4),
    "12 bits in 16-bit rgb": imagecodecs.png_encode(np.dstack([TWELVE] * 3)),
    "16-bit pgm": pgm(WIDE * 257, 65535),
    "12-bit pgm": pgm(TWELVE, 4095),
    "plain pgm": b"P2 32 24 4095\n" + " ".join(map(str, TWELVE.ravel())).encode(),
    "big-endian lzw": tiff(WIDE * 257, byteorder=">", compression="lzw"),
    "tiled bigtiff": tiff(GREY, tile=(16, 16), bigtiff=True),
    "white is zero": tiff(~(WIDE * 257), photometric="miniswhite"),
    "float32 to 1": tiff(GREY.astype(np.float32) / 255),
    "float64 to 255": tiff(GREY.astype(float)),
    "int32": tiff(GREY.astype(np.int32)),
    "dicom": dicom(GREY),
    "16-bit dicom": dicom(WIDE * 257),
    "inverse dicom": dicom(~GREY, "MONOCHROME1"),
    "nifti": nifti(GREY.T, np.diag([-1, -1, 1, 1])),
}
COLOUR_FORMS = {
    **{format: pillow(COLOUR, format) for format in ("PNG", "BMP", "PPM", "TIFF")},
    "webp": pillow(COLOUR, "WebP", lossless=True),
    "cmyk": pillow(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"),
    "planes": tiff(np.moveaxis(COLOUR, 2, 0), photometric="rgb", planarconfig="separate"),
    "12 bits in 16": imagecodecs.png_encode(COLOUR.astype(np.uint16) << 4),
    "16-bit tiff": tiff(COLOUR.astype(np.uint16) * 257, photometric="rgb"),
    "dicom": dicom(COLOUR, "RGB"),
}


@pytest.mark.parametrize("form", GREY_FORMS)
def test_a_grey_picture_is_the_same_in_every_lossless_form(form):
    picture, header = decode(GREY_FORMS[form]), header_of(GREY_FORMS[form])
    assert_array_equal(picture.display, GREY, strict=True)
    assert (header.height, header.width) == picture.values.shape == GREY.shape


@pytest.mark.parametrize("form", COLOUR_FORMS)
def test_a_colour_picture_is_the_same_in_every_lossless_form(form):
    assert_array_equal(decode(COLOUR_FORMS[form]).display, COLOUR, strict=True)


def test_deep_values_are_kept_and_stretched_whatever_their_scale():
    deep = np.array([[1001, 1103], [1205, 1511]], np.uint16)
    for data in (pillow(deep), pgm(deep, 4095), pillow(deep << 4), tiff(deep / 4095), tiff(deep - 9000.0)):
        assert decode(data).display.tolist() == [[0, 51], [102, 255]]
    assert_array_equal(decode(pgm(deep, 4095)).values, deep)


def test_values_that_are_not_finite_do_not_spoil_the_rest():
    values = np.array([[np.nan, -np.inf, 1.5], [2.5, 6.5, np.inf]])
    assert decode(tiff(values)).display.tolist() == [[0, 0, 0], [51, 255, 255]]


def test_transparent_parts_are_black():
    pixels = np.array([[[200, 255], [200, 51], [200, 0]]], np.uint8)
    assert decode(pillow(pixels)).display.tolist() == [[200, 40, 0]]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "PPM"])
def test_one_bit_is_black_or_white(format):
    assert_array_equal(decode(pillow(GREY > 99, format)).display, (GREY > 99) * 255)


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [("RGB", "JPEG", {}), ("CMYK", "JPEG", {}), ("YCbCr", "TIFF", {"compression": "jpeg"})],
)
def test_jpeg_colours(mode, format, options):
    data = pillow(Image.new("RGB", (16, 16), (200, 90, 30)).convert(mode), format, **options)
    assert decode(data).display[8, 8].tolist() == pytest.approx([200, 90, 30], abs=4)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WebP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(format, orientation):
    stored = Image.fromarray(decode(pillow(GREY, format, lossless=True)).display)
    stored.getexif()[0x0112] = orientation
    expected = ImageOps.exif_transpose(stored)
    data = pillow(GREY, format, lossless=True, exif=stored.getexif())
    assert_array_equal(decode(data).display, expected)
    assert (header_of(data).width, header_of(data).height) == expected.size


@pytest.mark.parametrize("form", ["PNG", "16-bit dicom", "nifti"])
def test_a_picture_can_go_to_another_process(form):
    picture = decode(GREY_FORMS[form])
    assert_array_equal(pickle.loads(pickle.dumps(picture)).values, picture.values)


def test_a_png_loads_no_other_format_library():
    script = (
        "import sys; from cbidr_sql.images.decoding import decode; decode(sys.stdin.buffer.read());"
        "print({'pydicom', 'nibabel', 'tifffile', 'imagecodecs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=pillow(GREY)).strip() == b"set()"
