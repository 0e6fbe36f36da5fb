"""Each step finds what was drawn, and says so where there is nothing."""

import cv2
import numpy as np
import pytest

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.picture import Picture
from cbidr_sql.images.regions import crop, mask_text
from extractor_worker.extractors.mammogram import preparation
from extractor_worker.extractors.mammogram.content import FAMILIES
from extractor_worker.extractors.mammogram.lesions import Circle
from extractor_worker.extractors.mammogram.preparation import equalise, prepare
from extractor_worker.extractors.mammogram.registration import register, standard_contour
from extractor_worker.extractors.mammogram.sheet import draw
from extractor_worker.extractors.mammogram.steps import Content, LesionCrop, Location, Thumbnail
from tests.images.samples import dataset_of, item, written
from tests.support.mammograms import HEIGHT, MUSCLE, WIDTH, film, png

STEPS = [
    Content(tuple(FAMILIES), False),
    Location("convergence"),
    Location("otsu"),
    Thumbnail(False),
    LesionCrop("otsu", True),
]


def dicom(grey, **attributes):
    return decode(written(dataset_of(np.ascontiguousarray(grey), **attributes)))


@pytest.mark.parametrize("finder", ["convergence", "otsu"])
@pytest.mark.parametrize("zoom", [1, 5])
def test_the_drawn_parts_are_found_at_any_size(finder, zoom):
    mammogram = prepare(Picture(cv2.resize(film()[:, ::-1], None, fx=zoom, fy=zoom)))
    assert mammogram.mirrored
    assert not mammogram.breast[:, 2 * 300 :].any()  # the label and the border
    assert mammogram.breast[2 * 220, : 2 * 265].all()
    angle, offset = mammogram.pectoral
    assert (offset / np.cos(angle) / 2, offset / np.sin(angle) / 2) == pytest.approx(MUSCLE, rel=0.04)
    assert not mammogram.tissue[: 2 * 100, : 2 * 50].any()
    x, y, radius = mammogram.in_original(mammogram.lesion(finder)).scaled(1 / zoom)
    assert (x, y) == pytest.approx((WIDTH - 150, 320), abs=4)
    assert 10 < radius < 50


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_dark_fat_of_a_digital_image_belongs_to_the_breast(mirrored):
    grey = np.zeros((HEIGHT, WIDTH), np.uint8)
    for axes, level in (((250, 230), 150), ((246, 226), 20)):  # skin, fat
        cv2.ellipse(grey, (0, 256), axes, 0, 0, 360, level, cv2.FILLED)
    whole = np.kron(grey > 0, np.ones((2, 2), bool))
    cv2.fillPoly(grey, [np.array([(40, 256), (170, 140), (170, 372)])], 170)  # glands, widest towards the nipple
    grey[20:30, 320:370] = 255
    mammogram = prepare(Picture(grey[:, ::-1] if mirrored else grey))
    assert mammogram.mirrored == mirrored
    assert (mammogram.breast != whole).sum() < 0.03 * whole.sum()


def test_a_fogged_film_on_black_padding_is_not_all_breast():
    plain, padded = (np.pad(film(), ((0, 0), (56, 56)), constant_values=level) for level in (8, 0))
    padded[padded > 0] = 30 + 0.8 * padded[padded > 0]
    assert prepare(Picture(padded)).breast.mean() == pytest.approx(prepare(Picture(plain)).breast.mean(), abs=0.02)


def test_raw_counts_are_prepared_as_their_attenuation():
    counts = (16000 * np.exp(-(film(marks=False) / 50))).astype(np.uint16)
    raw = {"PresentationIntentType": "FOR PROCESSING", "PixelIntensityRelationship": "LIN"}
    mammogram, expected = prepare(dicom(counts, photometric="MONOCHROME1", **raw)), prepare(Picture(film(marks=False)))
    assert np.corrcoef(mammogram.film[expected.tissue], expected.film[expected.tissue])[0, 1] > 0.99
    assert mammogram.lesion("convergence") == pytest.approx(expected.lesion("convergence"), abs=4)


def test_a_mirrored_film_is_prepared_alike():
    left, right = prepare(Picture(film())), prepare(Picture(film()[:, ::-1]))
    assert (left.mirrored, right.mirrored) == (False, True)
    assert np.array_equal(left.enhanced * left.tissue, right.enhanced * right.tissue)


def test_laterality_decides_unless_the_picture_plainly_differs():
    round_breast = cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (200, 250), 150, 140, cv2.FILLED)
    assert prepare(dicom(round_breast, ImageLaterality="R")).mirrored
    assert not prepare(dicom(round_breast, Laterality="L")).mirrored
    assert prepare(dicom(film(), ImageLaterality="L")).notes["side"] == "from laterality L"
    stored_mirrored = prepare(dicom(film(), ImageLaterality="R"))
    assert not stored_mirrored.mirrored
    assert "against laterality R" in stored_mirrored.notes["side"]


@pytest.mark.parametrize(
    ("attributes", "removed"),
    [
        ({"ViewPosition": "CC"}, False),
        ({"ViewPosition": "LCC"}, False),
        ({"ViewPosition": "LMLO"}, True),
        ({"ViewCodeSequence": [item(CodeValue="399162004")]}, False),
        ({"ViewCodeSequence": [item(CodeValue="R-10226")]}, True),
        ({"ViewPosition": ["CC", "MLO"], "ImageLaterality": ["L", "R"]}, True),
    ],
)
def test_no_muscle_is_removed_from_a_view_from_above(attributes, removed):
    assert (prepare(dicom(film(), **attributes)).pectoral is not None) == removed


def test_a_given_region_replaces_the_found_one_and_the_breast_stays_whole():
    whole = Picture(film()[:, ::-1])
    mask = cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (300, 200), 25, 255, cv2.FILLED)
    for region in ("<(300.5,200.5),25>", mask_text(png(mask))):
        picture = crop(whole, region)
        located = Location("convergence")(picture)
        assert located.original == pytest.approx((300.5, 200.5, 25), abs=0.2)
        assert located.lesion == pytest.approx((199, 401, 50), abs=0.4)
        assert np.array_equal(Thumbnail(False)(picture), Thumbnail(False)(whole))


def test_steps_that_find_nothing_say_so():
    _, found = draw(Picture(film(None, muscle=False)), "convergence", None, "")
    assert (found["muscle"], found["region"], found["circle"]) == ("none found", "none found", None)
    _, found = draw(Picture(np.full((64, 64), 90, np.uint8)), "otsu", None, "")
    assert (found["side"], found["region"]) == ("not found", "none found")
    assert found["breast"].startswith("no breast found")


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (3000, 2), (90, 700), (300, 200, 3)])
def test_any_picture_has_finite_content(shape):
    noise = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    for picture in (Picture(noise), Picture(0 * noise), crop(Picture(noise), "0,0,1,1")):
        content, located, *_ = (step(picture) for step in STEPS)
        assert np.isfinite(np.concatenate(content)).all()
        if located:
            standard = standard_contour(located.contour[None])
            assert np.isfinite(register(located.contour, standard).circle(located.lesion)).all()


def test_all_descriptors_share_one_preparation(monkeypatch):
    calls, real = [], preparation.find_pectoral
    monkeypatch.setattr(preparation, "find_pectoral", lambda *given: calls.append(1) or real(*given))
    picture = Picture(film())
    assert all(step(picture) is not None for step in STEPS)
    assert len(calls) == 1


def test_dsihe_equalises_each_side_of_the_median_within_its_range():
    grey = np.array([[90, 95, 98, 100, 101, 102, 103, 110, 250]], np.uint8)
    assert equalise(grey, grey < 250).tolist() == [[25, 50, 75, 100, 140, 178, 216, 255, 0]]


def test_registration_undoes_a_change_of_shape():
    standard = standard_contour(np.stack([prepare(Picture(film(reach=r))).contour for r in (150, 220, 290)]))
    assert standard.max(axis=0) == pytest.approx((220 / 490, 1), abs=0.02)
    matrix, shift = np.array([[700, 40], [-60, 900]]), np.array([200, 30])
    moved = Circle(*(np.array([0.3, 0.6]) @ matrix + shift), 0.05 * np.sqrt(np.linalg.det(matrix)))
    assert register(standard @ matrix + shift, standard).circle(moved) == pytest.approx((0.3, 0.6, 0.05), abs=1e-3)


def test_the_side_of_real_films(shared_data):
    for file in sorted((shared_data / "mammograms/images").iterdir())[::6]:
        assert prepare(decode(file.read_bytes())).mirrored == bool(int(file.stem[3:]) % 2), file.name
