import gzip
import tracemalloc
from io import BytesIO

import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from pydicom import uid
from pydicom.pixels import pack_bits

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.frames import split_frames
from tests.images.samples import GREY, dataset_of, dicom, header_of, item, nifti, pillow, tiff, written

STACK = np.random.default_rng(2).integers(0, 4000, (5, 7, 9)).astype(np.int16)
BYTES = STACK.astype(np.uint8)


def enhanced():
    shared = item(PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])])
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 2.5 * n])],
            PixelValueTransformationSequence=[item(RescaleSlope=n + 1, RescaleIntercept=-n, RescaleType="HU")],
            FrameVOILUTSequence=[item(WindowCenter=1000 * n + 128, WindowWidth=256)],
        )
        for n in range(5)
    ]
    return dataset_of(STACK, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=groups)


def compressed(syntax, **options):
    dataset = enhanced()
    dataset.compress(syntax, **options)
    return written(dataset)


def animation(format):
    first, *rest = map(Image.fromarray, BYTES)
    return pillow(first, format, save_all=True, append_images=rest, lossless=True)


def checked_pieces(data):
    pieces = list(split_frames(BytesIO(data)))
    assert pieces == list(split_frames(BytesIO(data)))
    assert len(set(pieces)) == header_of(data).frames > 1
    for frame, piece in enumerate(pieces, 1):
        alone, within = decode(piece), decode(data, frame)
        assert_array_equal(alone.display, within.display, strict=True)
        assert_array_equal(alone.values, within.values, strict=True)
        assert (alone.frames, alone.units, alone.spacing) == (1, within.units, within.spacing)
    return pieces


ENHANCED = {
    "explicit": written(enhanced()),
    "implicit": written(enhanced(), uid.ImplicitVRLittleEndian),
    "deflated": written(enhanced(), uid.DeflatedExplicitVRLittleEndian),
    "no preamble": written(enhanced())[132:],
    "rle": compressed(uid.RLELossless),
    "jpeg-ls": compressed(uid.JPEGLSLossless, encapsulate_ext=True),
}
PLAIN = {
    "tiff": tiff(BYTES, photometric="minisblack", compression="zlib"),
    "cine": dicom(BYTES, FrameIncrementPointer=0x00181065, FrameTimeVector=[0, 1, 2, 3, 4]),
    **{format: animation(format) for format in ("PNG", "WebP", "GIF")},
}


@pytest.mark.parametrize("form", ENHANCED)
def test_each_frame_keeps_its_own_position_rescale_and_window(form):
    for n, piece in enumerate(checked_pieces(ENHANCED[form])):
        picture, values = decode(piece), STACK[n] * (n + 1) - n
        assert_array_equal(picture.values, values)
        assert_array_equal(picture.display, np.clip(values - 1000 * n, 0, 255))
        assert (header_of(piece).slice_position, picture.units) == (2.5 * n, "HU")


@pytest.mark.parametrize("form", PLAIN)
def test_pages_and_clips(form):
    assert_array_equal([decode(piece).display for piece in checked_pieces(PLAIN[form])], BYTES)


def test_frames_of_one_bit_that_start_within_a_byte():
    bits = BYTES & 1
    data = dicom(bits, BitsAllocated=1, BitsStored=1, HighBit=0, PixelData=pack_bits(bits))
    assert_array_equal([decode(piece).display for piece in checked_pieces(data)], bits * 255)


def test_a_tiff_thumbnail_is_no_frame():
    out = BytesIO()
    with tifffile.TiffWriter(out) as writer:
        writer.write(GREY)
        writer.write(GREY[::2, ::2], subfiletype=1)
    assert list(split_frames(out)) == [out.getvalue()]


@pytest.mark.parametrize("form", [*ENHANCED, *PLAIN])
def test_an_open_file_decodes_as_its_bytes_do(form, tmp_path):
    data = (ENHANCED | PLAIN)[form]
    (tmp_path / "volume").write_bytes(data)
    with (tmp_path / "volume").open("rb") as file:
        picture = decode(file, 4)
    assert_array_equal(picture.values, decode(data, 4).values, strict=True)


def test_no_frame_means_the_middle_one():
    picture = decode(PLAIN["tiff"])
    assert (picture.frame, picture.frames) == (3, 5)
    assert_array_equal(picture.display, BYTES[2])


@pytest.mark.parametrize("frame", [-1, 0, 6])
def test_a_frame_that_is_not_there(frame):
    with pytest.raises(ImageError, match=f"no frame {frame}: the file has 5"):
        decode(PLAIN["tiff"], frame)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("fields", [{}, {"sform_code": 0, "qform_code": 1}])
def test_nifti_slices_keep_values_and_position(kind, fields):
    affine = nibabel.affines.from_matvec(np.diag([-0.5, -0.75, 2]), [4, 5, -10])
    data = gzip.compress(nifti(STACK.T, affine, kind, scl_slope=2, scl_inter=-1024, **fields))
    pieces = checked_pieces(data)
    assert_array_equal([decode(piece).values for piece in pieces], STACK * 2 - 1024)
    assert [header_of(piece).slice_position for piece in pieces] == pytest.approx([-10, -8, -6, -4, -2])
    assert decode(data).spacing == (0.75, 0.5)
    assert_array_equal(kind.from_bytes(pieces[1]).get_fdata()[..., 0].T, STACK[1] * 2 - 1024)


@pytest.mark.parametrize(
    ("codes", "corner"),
    [("RAS", (0, 0)), ("LPS", (0, 0)), ("PRI", (0, 0)), ("LSA", (-1, 0)), ("IRP", (-1, 0)), ("ASL", (-1, 0))],
)
def test_nifti_is_shown_as_radiologists_see_it(codes, corner):
    volume = np.zeros((4, 4, 4), np.uint8)
    volume[-1, -1, 0] = 255  # the patient's right, anterior, inferior
    turn = nibabel.orientations.axcodes2ornt
    change = nibabel.orientations.ornt_transform(turn("RAS"), turn(codes))
    data = nibabel.Nifti1Image(volume, np.eye(4)).as_reoriented(change).to_bytes()
    shown = sum(decode(data, frame).display for frame in range(1, 5))
    assert shown[corner] == shown.sum() == 255


def test_nifti_volumes_follow_one_another_under_the_files_display_range():
    series = np.stack([STACK.T, STACK.T - 100], axis=3)
    pieces = checked_pieces(nifti(series, np.diag([-1, -1, 1, 1]), cal_min=1000, cal_max=1255))
    assert [header_of(piece).slice_position for piece in pieces] == [0, 1, 2, 3, 4] * 2
    assert_array_equal(decode(pieces[6]).display, np.clip(STACK[1] - 1100, 0, 255))


@pytest.mark.parametrize("write", [dicom, tiff, lambda stack: gzip.compress(nifti(stack.T), 1)])
def test_splitting_holds_one_frame_at_a_time(write):
    stack = np.ones((100, 256, 256), np.int16)
    file = BytesIO(write(stack))
    next(split_frames(file))  # imports are not to be counted
    tracemalloc.start()
    count = sum(1 for _ in split_frames(file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 100
    assert peak < stack.nbytes / 5


@pytest.mark.parametrize("pattern", ["emri_small*", "eCT*", "*2frame*"])
def test_real_files(shared_data, pattern):
    assert [checked_pieces(file.read_bytes()) for file in (shared_data / "dicom").glob(pattern)]
