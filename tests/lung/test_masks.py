"""Lung masks and views, on drawn slices and on real ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import binary_dilation, binary_erosion

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import ImageError
from extractor_worker.extractors.lung.masks import find_lungs
from extractor_worker.extractors.lung.views import LungView
from tests.support.chests import as_picture, chest, chest_file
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
