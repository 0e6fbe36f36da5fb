from io import BytesIO

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.pixels import apply_modality_lut, apply_voi_lut, convert_color_space

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import ImageError
from tests.images.samples import COLOUR, GREY, compressed_dicom, dataset_of, dicom, item, pillow, written

CT = {"Modality": "CT", "RescaleSlope": 2, "RescaleIntercept": -1000}
# Black at -100 and white at 155, so that a tone is its value plus 100.
WINDOW = {"WindowCenter": [28, 500], "WindowWidth": [256, 10]}


def row(*values, dtype=np.int16):
    return np.array([values], dtype)


def lut(first, bits, table):
    made = item()
    made.add_new("LUTDescriptor", "US", [len(table), first % 65536, bits])
    made.add_new("LUTData", "OW", np.array(table, "<u2").tobytes())
    return [made]


def test_rescale_then_first_window_then_inversion():
    stored = row(-5, 450, 500, 550, 2000)
    picture = decode(dicom(stored, **CT, **WINDOW))
    assert (picture.values.tolist(), picture.units) == ([[-1010, -100, 0, 100, 3000]], "HU")
    assert picture.display.tolist() == [[0, 0, 100, 200, 255]]
    inverse = decode(dicom(stored, "MONOCHROME1", PresentationLUTShape="INVERSE", **CT, **WINDOW))
    assert_array_equal(inverse.display, 255 - picture.display)
    assert_array_equal(inverse.values, picture.values)


@pytest.mark.parametrize(
    ("function", "tones"),
    [("LINEAR", [0, 102, 255]), ("LINEAR_EXACT", [0, 85, 212]), ("SIGMOID", [30, 87, 202])],
)
def test_window_functions(function, tones):
    data = dicom(row(7, 9, 12), WindowCenter=10, WindowWidth=6, VOILUTFunction=function)
    assert decode(data).display.tolist() == [tones]


def test_a_window_of_no_width_is_ignored():
    assert decode(dicom(row(-10, 0, 40), WindowCenter=0, WindowWidth=0)).display.tolist() == [[0, 51, 255]]


def test_lookup_tables_come_before_rescale_and_window():
    tables = {
        "ModalityLUTSequence": lut(-1, 16, [300, 301, 302]),
        "VOILUTSequence": lut(300, 12, [0, 819, 4095]),
    }
    picture = decode(dicom(row(-9, -1, 0, 1, 9), **tables, **CT, **WINDOW))
    assert picture.values.tolist() == [[300, 300, 301, 302, 302]]
    assert picture.display.tolist() == [[0, 0, 51, 255, 255]]


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("vr", "padding"), [("SS", -2000), ("US", 63536)])
def test_padding_is_black_and_left_out_of_the_range(photometric, vr, padding):
    dataset = dataset_of(row(-2000, 1000, 1100, 1500), photometric)
    dataset.add_new("PixelPaddingValue", vr, padding)
    picture = decode(written(dataset))
    inverse = photometric == "MONOCHROME1"
    assert picture.display.tolist() == [[0, 255, 204, 0] if inverse else [0, 0, 51, 255]]
    assert picture.values[0, 0] == (1500 if inverse else 1000)


def test_unused_high_bits_are_dropped_and_the_sign_kept():
    assert decode(dicom(row(0x0FFF, 0x7001), BitsStored=12, HighBit=11)).values.tolist() == [[-1, 1]]


def test_a_rescale_that_is_no_number_is_refused_without_quoting_it():
    data = dicom(GREY, RescaleSlope="1234").replace(b"1234", b"Jane")
    with pytest.raises(ImageError, match=r"RescaleSlope is not a number$"):
        decode(data)


@pytest.mark.parametrize("implicit", [True, False])
def test_no_preamble_and_no_file_meta(implicit):
    dataset, out = dataset_of(GREY), BytesIO()
    assert_array_equal(decode(written(dataset)[132:]).display, GREY)
    del dataset.file_meta
    pydicom.dcmwrite(out, dataset, implicit_vr=implicit, little_endian=True)
    assert_array_equal(decode(out.getvalue()).display, GREY)


def test_ybr_is_converted_once():
    flat = np.full((16, 16, 3), (200, 90, 30), np.uint8)
    forms = (
        dicom(convert_color_space(flat, "RGB", "YBR_FULL"), "YBR_FULL"),
        compressed_dicom(flat, uid.JPEGBaseline8Bit, [pillow(flat, "JPEG")], "YBR_FULL"),
        compressed_dicom(flat, uid.JPEGBaseline8Bit, [pillow(flat, "JPEG", keep_rgb=True)], "RGB"),
    )
    for data in forms:
        assert_allclose(decode(data).display, flat, atol=3)


def test_jpeg_of_12_bits_and_lossless_jpeg():
    deep = np.full((16, 16), 3001, np.uint16)
    stream = imagecodecs.jpeg8_encode(deep, level=100, bitspersample=12)
    data = compressed_dicom(deep, uid.JPEGExtended12Bit, [stream], BitsStored=12, HighBit=11)
    assert_allclose(decode(data).values, deep, atol=1)
    signed = GREY.astype(np.int16) - 100
    stream = imagecodecs.jpeg8_encode(signed.view(np.uint16), lossless=True, bitspersample=16)
    assert_array_equal(decode(compressed_dicom(signed, uid.JPEGLosslessSV1, [stream])).values, signed)


def test_video_is_refused_by_name():
    with pytest.raises(ImageError, match="MPEG2"):
        decode(compressed_dicom(COLOUR, uid.MPEG2MPML, [b"video!"], "RGB"))


def test_every_real_file_shows_a_picture(shared_data):
    files = sorted((shared_data / "dicom").glob("*.dcm"))
    assert len(files) == 27
    for file in files:
        assert np.ptp(decode(file.read_bytes()).display) > 150, file.name


@pytest.mark.parametrize("pattern", ["emri_small*", "OBXXXX1A*", "color-p*", "SC_rgb*"])
def test_real_files_of_the_same_pixels_agree(shared_data, pattern):
    first, *others = (decode(file.read_bytes()) for file in (shared_data / "dicom").glob(pattern))
    assert others
    for other in others:
        assert_array_equal(other.display, first.display)


@pytest.mark.parametrize("name", ["dicom/MR2_J2KI.dcm", "dicom/vlut_04.dcm", "lung-ct/dx-a0002/1-01.dcm"])
def test_real_files_agree_with_pydicoms_own_pipeline(shared_data, name):
    dataset, picture = pydicom.dcmread(shared_data / name), decode((shared_data / name).read_bytes())
    values = apply_modality_lut(dataset.pixel_array, dataset)
    assert_allclose(picture.values, values, rtol=1e-6)
    shown = apply_voi_lut(values, dataset).astype(float)
    assert_allclose(picture.display, (shown - shown.min()) * 255 / np.ptp(shown), atol=1)


def test_a_real_enhanced_ct_is_in_hounsfield_units(shared_data):
    assert decode((shared_data / "dicom/eCT_Supplemental.dcm").read_bytes()).values.min() == -1024
