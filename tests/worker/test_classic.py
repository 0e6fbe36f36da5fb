"""The classic features, worked out on paper and beside scikit-image and PyWavelets."""

from math import log, sqrt

import numpy as np
import pytest
import pywt

from benchmarks import classic_peer
from cbidr_sql.images.picture import Picture
from extractor_worker.extractors import classic
from extractor_worker.extractors.classic.cooccurrence import FLAT, cooccurrence, haralick, texture
from extractor_worker.extractors.classic.histograms import histogram
from extractor_worker.extractors.classic.ranges import fit_ranges, scale
from extractor_worker.extractors.classic.wavelets import ROUNDING, transform, wavelet_features
from tests.support.engine import drain
from tests.support.pictures import create_cases, vectors

SIZES = {"histogram": 256, "haralick": 24, "haar": 16, "daubechies": 16}
SHAPES = [(1, 1), (1, 7), (2, 1), (3, 3), (16, 16), (37, 50)]
FOUR_LEVELS = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]], np.uint8) * 64


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def features(name, pixels, mask=None):
    return classic.Features(name)(Picture(pixels, mask=mask))


def test_histogram_on_paper():
    assert (histogram(FOUR_LEVELS, bins=4) * 16).tolist() == [5, 4, 5, 2]
    assert histogram(FOUR_LEVELS, FOUR_LEVELS > 100)[[0, 128, 192]].tolist() == [0, 5 / 7, 2 / 7]
    red_green_blue = np.eye(3, dtype=np.uint8)[None] * 255
    assert np.flatnonzero(features("histogram", red_green_blue)).tolist() == [29, 76, 150]


def test_cooccurrence_on_paper():
    across = [[4, 2, 1, 0], [2, 4, 0, 0], [1, 0, 6, 1], [0, 0, 1, 2]]
    assert cooccurrence(FOUR_LEVELS, None, (0, 1), 4).tolist() == across
    rising = [[4, 1, 0, 0], [1, 2, 2, 0], [0, 2, 4, 1], [0, 0, 1, 0]]
    assert cooccurrence(FOUR_LEVELS, None, (1, -1), 4).tolist() == rising
    # Σi = 31, Σi² = 65 and Σij = 58 over the 24 counts.
    entropy = log(24) - (8 * log(4) + 6 * log(2) + 6 * log(6)) / 24
    np.testing.assert_allclose(
        texture(np.array(across, float)), [84 / 576, 14 / 24, 431 / 599, 599 / 576, 19.4 / 24, entropy]
    )
    assert cooccurrence(FOUR_LEVELS, FOUR_LEVELS > 100, (0, 1), 4)[2:, 2:].tolist() == [[6, 1], [1, 2]]


def test_haar_on_paper():
    pixels = np.array([[8, 8, 0, 0], [0, 0, 0, 0]], np.uint8)
    # The approximation and the horizontal detail are (8, 0). From the first, level 2 gets 8 and a vertical detail of 8.
    shares = np.array([64 + ROUNDING, ROUNDING]) / (64 + 2 * ROUNDING)
    uneven = [sqrt(32 + ROUNDING), -shares @ np.log(shares) - log(2)]
    nothing, eight = [sqrt(ROUNDING), 0], [sqrt(64 + ROUNDING), 0]
    expected = [uneven, uneven, nothing, nothing, eight, nothing, eight, nothing]
    np.testing.assert_allclose(wavelet_features(pixels, None, "haar"), np.ravel(expected), atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("wavelet", ["haar", "db2"])
def test_the_transform_is_that_of_pywavelets(shape, wavelet):
    family, pixels = pywt.Wavelet(wavelet), noise(shape).astype(np.float32)
    approximation, details = pywt.dwt2(pixels, wavelet)
    bands = transform(pixels, np.array([family.dec_lo[::-1], family.dec_hi[::-1]], np.float32))
    np.testing.assert_allclose(bands, [approximation, *details], atol=1e-3)


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize("shape", SHAPES[3:])
def test_all_equal_scikit_image_and_pywavelets(shape):
    for pixels in (noise(shape), np.sort(noise(shape), axis=1)):
        for name, expected in zip(SIZES, classic_peer.describe(pixels), strict=True):
            np.testing.assert_allclose(features(name, pixels), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("level", [0, 255])
def test_a_flat_image(shape, level):
    flat = np.full(shape, level, np.uint8)
    assert (histogram(flat)[level], haralick(flat).tolist()) == (1, list(FLAT) * 4)
    expected = [[sqrt((gain * level) ** 2 + ROUNDING), 0] for gain in (2, 0, 0, 0, 4, 0, 0, 0)]
    for name in ("haar", "daubechies"):
        np.testing.assert_allclose(features(name, flat), np.ravel(expected), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", SIZES)
def test_nothing_outside_the_mask_counts(name):
    rows, columns = np.indices((40, 40))
    disc = np.hypot(rows - 20, columns - 20) < 18
    for mask in (disc, rows == columns, (rows == 3) & (columns == 5)):
        ours, other = noise(mask.shape), np.where(mask, noise(mask.shape), noise(mask.shape, 1))
        found = features(name, ours, mask)
        assert np.isfinite(found).all()
        np.testing.assert_array_equal(found, features(name, other, mask))
        flat = np.full(mask.shape, 90, np.uint8)  # nor does the region's outline
        np.testing.assert_allclose(features(name, flat * mask, mask), features(name, flat), rtol=1e-6, atol=1e-6)


def test_a_mask_leaves_the_coefficients_of_the_region_alone():
    pixels, mask = noise((32, 32)), np.zeros((32, 32), bool)
    mask[4:20, 8:32] = True
    for name in ("haralick", "haar"):
        np.testing.assert_allclose(features(name, pixels, mask), features(name, pixels[4:20, 8:]), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", SIZES)
def test_a_huge_image_is_reduced(name, monkeypatch):
    monkeypatch.setattr(classic, "MAX_TEXTURE_PIXELS", 400)
    pixels, mask = noise((20, 20)), np.tri(20, dtype=bool)
    huge, huge_mask = (array.repeat(3, 0).repeat(3, 1) for array in (pixels, mask))
    np.testing.assert_allclose(features(name, huge, huge_mask), features(name, pixels, mask))


def test_ranges_on_paper():
    ranges = fit_ranges(np.array([[*range(20), 1e9], [7] * 21, [0] * 20 + [3]]).T)
    assert ranges.T.tolist() == [[1, 19], [3.5, 10.5], [0, 3]]
    # A whole range beyond an end, the line would be 0.8 past it, and 0.1² / (0.1 + 0.8) of the margin is left.
    scaled = scale(np.array([[-17], [1], [10], [19], [37]]), ranges[:, :1])
    np.testing.assert_allclose(scaled.ravel(), [1 / 90, 0.1, 0.5, 0.9, 89 / 90])


@pytest.mark.parametrize("count", [1, 2, 3, 5, 200])
def test_scaling_keeps_the_order_and_stays_positive(count):
    random = np.random.default_rng(count)
    ranges = fit_ranges(random.normal(size=(count, 3)) * [1e-3, 1, 1e6])
    scaled = scale(np.sort(random.standard_cauchy((500, 3)), axis=0) * [1e-3, 1, 1e6], ranges)
    assert (np.diff(scaled, axis=0) > 0).all()
    assert 0 < scaled.min() < scaled.max() < 1


def test_one_outlier_flattens_no_feature():
    values = np.array([[1.0], [2], [3], [4], [1e12]])
    assert np.diff(scale(values, fit_ranges(values)).ravel())[1:3] == pytest.approx([0.4, 0.4])


def test_they_are_stored_with_the_stated_sizes(db, url, client):
    create_cases(db, 4)
    client.attach("cases", descriptors=list(SIZES))
    drain(url)
    for name, size in SIZES.items():
        stored = np.array(list(vectors(db, name).values()))
        assert stored.shape == (4, size)
        assert 0 <= stored.min() < stored.max() <= 1
