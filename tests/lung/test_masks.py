"""Lung masks and views, on drawn slices and on real ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import binary_dilation, binary_erosion

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import ImageError
from extractor_worker.extractors.lung.masks import find_lungs
from extractor_worker.extractors.lung.views import LungView
from tests.support.chests import as_picture, chest, chest_file, ct_file
from tests.support.pictures import png


def overlap(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.mark.parametrize("level", [0, 40, 90])
def test_the_mask_is_the_lungs_with_their_vessels_and_nothing_else(level):
    values, truth = chest(level, side=400)
    mask = find_lungs(as_picture(values)).mask
    assert overlap(mask, truth) > 0.97
    assert mask[binary_erosion(truth, iterations=7) & (values > 0)].all()
    assert not mask[values == -1000].any()  # the air outside, the table's hollow and the windpipe


def test_a_nodule_is_inside_and_the_liver_is_not():
    values, _ = chest(90, side=400)
    values[190:210, 115:135] = values[175:225, 255:295] = 40
    mask = find_lungs(as_picture(values)).mask
    assert (mask[200, 125], mask[200, 275]) == (True, False)


def test_a_lung_that_the_field_cuts_is_kept():
    values, truth = chest(90, side=220, field=220)
    assert truth[:, 0].any()
    assert overlap(find_lungs(as_picture(values, field=220)).mask, truth) > 0.97


@pytest.mark.parametrize("padding", [-3024, -1024, 0, 62512])
def test_so_is_one_that_a_round_field_cuts_whatever_lies_around_it(padding):
    values, truth = chest(90, side=220, field=220)
    outside = np.hypot(*np.mgrid[:220, :220] - 109.5) > 110
    mask = find_lungs(as_picture(np.where(outside, padding, values), field=220)).mask
    assert overlap(mask, truth & ~outside) > 0.96


@pytest.mark.parametrize(
    ("turn", "cosines"),
    [
        (lambda values: values[::-1, ::-1], [-1, 0, 0, 0, -1, 0]),  # prone
        (lambda values: values[:, ::-1], [-1, 0, 0, 0, 1, 0]),  # seen from the head
        (np.rot90, [0, 1, 0, -1, 0, 0]),  # on one side
        (lambda values: np.rot90(values, -1), [0, -1, 0, 1, 0, 0]),
        (np.array, [1, 0, 0, 0, 0.87, -0.5]),  # a tilted gantry
        (np.array, [0] * 6),
    ],
)
def test_the_view_is_the_same_however_the_patient_lay(turn, cosines):
    values, view = chest(50)[0][::2], LungView(64)
    spacing = [4, 2] if turn(values).shape == values.shape else [2, 4]
    turned = ct_file(turn(values), ImageOrientationPatient=cosines, PixelSpacing=spacing)
    assert (view(decode(turned)) == view(decode(ct_file(values, PixelSpacing=[4, 2])))).all()


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "not an axial"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"Modality": "MR"}, "modality is MR"),
    ],
)
def test_other_images_of_a_study_are_refused(attributes, cause):
    with pytest.raises(ImageError, match=cause):
        find_lungs(decode(chest_file(50, **attributes)))


def test_neither_the_windpipe_nor_gas_in_the_gut_is_lung():
    values, _ = chest(-1, side=400)
    assert find_lungs(as_picture(values)) is None
    gas, bubble = values.copy(), values.copy()
    gas[200:230, 100:130], bubble[110:140, 230:260] = -1000, -800
    assert find_lungs(as_picture(gas)) is find_lungs(as_picture(bubble)) is None


def test_the_view_ignores_window_zoom_and_table_height():
    view = LungView(64)
    lung_window, soft_window = (chest_file(50, WindowCenter=centre, WindowWidth=400) for centre in (-800, 40))
    assert (decode(lung_window).display != decode(soft_window).display).any()
    plain = view(decode(lung_window))
    assert (plain == view(decode(soft_window))).all()
    moved = view(as_picture(chest(50, side=300, lift=32, field=480)[0], field=480))
    assert overlap(plain[0] > 127, moved[0] > 127) > 0.9
    assert not plain[1][~binary_dilation(plain[0])].any()


def test_a_picture_without_hounsfield_units_is_refused():
    with pytest.raises(ImageError, match="Hounsfield"):
        find_lungs(decode(png(0)))
    assert find_lungs(as_picture(chest(50)[0], units=None))


@pytest.mark.parametrize("spacing", [None, (1e-9, 1e-9), (1e9, 1.0)])
def test_an_unlikely_spacing_counts_as_unknown(spacing):
    lungs = find_lungs(replace(as_picture(chest(50)[0]), spacing=spacing))
    assert lungs.mask.shape == (360, 360)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (40, 40)])
@pytest.mark.parametrize("value", [-1000, 40, np.nan])
def test_a_flat_picture_has_no_lung(shape, value):
    assert LungView(64)(as_picture(np.full(shape, value, np.float32))) is None


def test_real_slices(shared_data):
    def area(file):
        lungs = find_lungs(decode((shared_data / "lung-ct" / file).read_bytes()))
        return lungs and lungs.mask.sum()

    assert area("dx-a0001/1-04.dcm") is area("dx-a0001/1-64.dcm") is None  # the neck, and the stomach
    assert 20_000 < area("dx-a0001/1-38.dcm") < 35_000
