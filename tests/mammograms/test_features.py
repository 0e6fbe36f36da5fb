"""Thresholds and features against brute force, and against what is worked out on paper."""

from itertools import combinations

import numpy as np
import pytest

from extractor_worker.extractors.mammogram.content import coarseness, contrast, directionality, hu, tamura
from extractor_worker.extractors.mammogram.lesions import otsu_thresholds

ALL = np.ones((128, 128), bool)


def squares(side):
    down, across = np.indices(ALL.shape) // side
    return (200 * ((down + across) % 2)).astype(np.uint8)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("thresholds", [1, 3, 9])
def test_otsu_thresholds_equal_an_exhaustive_search(seed, thresholds):
    random = np.random.default_rng(seed)
    levels = np.sort(random.choice(256, 13, replace=False))
    values = np.repeat(levels, random.integers(1, 40, 13))

    def scatter(cuts):
        return sum(part.var() * len(part) for part in np.split(values, np.searchsorted(values, cuts)))

    best = min(map(scatter, combinations(levels[1:], thresholds)))
    found = otsu_thresholds(np.bincount(values), thresholds)
    assert (len(found), scatter(found)) == (thresholds, pytest.approx(best))


def test_few_levels_get_few_thresholds():
    assert otsu_thresholds(np.bincount([3, 3, 7, 9]), 9) == [7, 9]
    assert otsu_thresholds(np.bincount([3, 3]), 9) == []


def test_tamura():
    assert tamura(np.full(ALL.shape, 77, np.uint8), ALL).tolist() == [2, 0, 0]
    assert contrast(squares(4).ravel()) == pytest.approx(100)  # deviation 100, kurtosis 1
    assert coarseness(squares(2), ALL) < coarseness(squares(8), ALL) < coarseness(squares(32), ALL)
    stripes = np.tile(squares(8)[0], (128, 1))
    assert directionality(stripes, ALL) == directionality(stripes.T.copy(), ALL) == 1
    assert abs(directionality(np.random.default_rng(0).integers(0, 256, ALL.shape, np.uint8), ALL)) < 0.1


def test_pixels_outside_the_mask_do_not_count():
    random = np.random.default_rng(0)
    mask = np.tril(ALL)
    grey, other = random.integers(0, 256, (2, *ALL.shape), np.uint8)
    for features in (tamura, hu):
        assert features(grey, mask) == pytest.approx(features(np.where(mask, grey, other), mask))


def test_hu_moments_ignore_a_turn():
    grey = np.random.default_rng(0).integers(0, 256, ALL.shape, np.uint8)
    mask = np.tril(ALL, -20)
    assert hu(np.rot90(grey), np.rot90(mask)) == pytest.approx(hu(grey, mask))
    assert hu(np.full(ALL.shape, 255, np.uint8), ALL)[0] == pytest.approx(1 / 6, rel=1e-3)
