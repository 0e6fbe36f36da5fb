import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import EmptyRegion, ImageError
from cbidr_sql.images.picture import Picture
from cbidr_sql.images.regions import crop, mask_text, parse_shape
from tests.images.samples import GREY, dicom, pillow, tiff

PICTURE = Picture(GREY)
MASK = np.zeros_like(GREY)
MASK[3:9, 2:12] = 255


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1, 2, 30, 40.5", ("box", "(30,40.5),(1,2)")),
        ("(30,2),(1,40)", ("box", "(30,40),(1,2)")),
        ("5 6 7", ("circle", "<(5,6),7>")),
        ("<(-5,6e1),7>", ("circle", "<(-5,60),7>")),
        ("[[0,0],[4,0],[0,4]]", ("polygon", "((0,0),(4,0),(0,4))")),
    ],
)
def test_shapes_become_postgresql_literals(text, shape):
    assert parse_shape(text) == shape == parse_shape(shape[1])


@pytest.mark.parametrize("text", ["", "1,2", "1,2,-3", "1,2,3,4,5", "1,2,nan", "1,2,3,inf", "case1_2_3.png"])
def test_what_is_no_shape(text):
    with pytest.raises(ImageError, match="is not a region"):
        parse_shape(text)


@pytest.mark.parametrize(
    "region",
    [
        "(12,9),(2,3)",
        "((2,3),(12,3),(12,9),(2,9))",
        mask_text(pillow(MASK)),
        mask_text(pillow(MASK // 255)),
        mask_text(pillow(MASK, "JPEG")),
        mask_text(pillow(np.dstack([MASK, 0 * MASK, 0 * MASK]))),
        mask_text(pillow(np.dstack([np.full_like(MASK, 255), MASK]))),
        mask_text(tiff(MASK == 0, photometric="miniswhite")),
    ],
    ids=["box", "polygon", "mask", "labels", "jpeg", "red", "alpha", "white is zero"],
)
def test_a_rectangle_is_the_same_in_every_form(region):
    assert_array_equal(crop(PICTURE, region).display, GREY[3:9, 2:12])


def test_a_circle_is_black_outside_and_keeps_its_values():
    inside = np.array([[0, 1, 1, 0], [1, 1, 1, 1], [1, 1, 1, 1], [0, 1, 1, 0]], bool)
    whole = decode(dicom(GREY, Modality="CT", RescaleIntercept=-1000, WindowCenter=-872, WindowWidth=256))
    part = crop(whole, "<(10,5),2>")
    assert_array_equal(part.mask, inside)
    assert_array_equal(part.display, GREY[3:7, 8:12] * inside)
    assert_array_equal(part.values, GREY[3:7, 8:12] - 1000.0)
    assert part.units == "HU"


def test_a_concave_polygon():
    part = crop(PICTURE, "((0,0),(3,0),(3,2),(2,2),(2,1),(1,1),(1,2),(0,2))")
    assert part.mask.tolist() == [[1, 1, 1], [1, 0, 1]]


def test_a_shape_is_cut_at_the_edge():
    assert_array_equal(crop(PICTURE, "(900,5),(30,-5)").display, GREY[:5, 30:])


def test_colour_outside_the_region_leaves_it_grey():
    marked = np.dstack([GREY] * 3)
    marked[0, 0] = 255, 0, 0
    part = crop(Picture(marked), "2,3,12,9")
    assert_array_equal(part.display, GREY[3:9, 2:12])
    assert_array_equal(part.values, GREY[3:9, 2:12])


def test_a_mask_volume_gives_the_pictures_frame():
    masks = mask_text(dicom(np.stack([MASK, 0 * MASK, 0 * MASK])))
    assert crop(decode(dicom(np.stack([GREY] * 3)), 1), masks).display.shape == (6, 10)
    with pytest.raises(ImageError, match="3 frames and the image has 1"):
        crop(PICTURE, masks)


@pytest.mark.parametrize("region", [mask_text(pillow(0 * MASK)), "(0,0),(0,0)", "<(5,5),0>", "<(5,5),0.2>"])
def test_nothing_to_describe(region):
    with pytest.raises(EmptyRegion):
        crop(PICTURE, region)


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ("(40,9),(32,3)", "outside the image of 32 x 24"),
        ("<(-5,-5),6>", "outside the image of 32 x 24"),
        (mask_text(pillow(MASK.T)), "mask is 24 x 32 pixels and the image 32 x 24"),
        (mask_text(pillow(MASK | 68)), "no black background"),
        (mask_text(b""), "mask cannot be used: the file is empty"),
    ],
    ids=["box", "circle", "size", "background", "empty"],
)
def test_a_wrong_region_fails_and_is_not_taken_for_an_empty_one(region, cause):
    with pytest.raises(ImageError, match=cause) as raised:
        crop(PICTURE, region)
    assert raised.type is ImageError
