"""Mammograms in the database: the preset, overlap, lesions, training and `cbidr steps`."""

from functools import partial

import numpy as np
import pytest
from PIL import Image

from cbidr_sql.images.picture import Picture
from extractor_worker.extractors.mammogram import deep
from extractor_worker.extractors.mammogram.steps import LesionCrop, Thumbnail
from tests.support.commands import cbidr_json, error_of
from tests.support.engine import drain, one, refused
from tests.support.labelled import finished
from tests.support.mammograms import WIDTH, film, png
from tests.support.pictures import vectors

NO_LESION, MARKED = 12, 13


def drawn(id):
    lesion = None if id == NO_LESION else (60 + 30 * (id % 4), 260 + 40 * (id // 4), 18)
    return film(lesion, reach=250 + 3 * id, grain=4 * (id % 2), seed=id)


@pytest.fixture
def films(db, url, client):
    db.execute("create table cases (id int primary key, image bytea, mark circle, dx text)")
    for id in range(14):
        mark = "<(90,300),30>" if id == MARKED else None
        db.execute("insert into cases values (%s, %s, %s, %s)", [id, png(drawn(id)), mark, f"kind {id % 2}"])
    client.attach("cases", region="mark", label="dx", descriptors=[])
    client.apply_preset("cases", "mammogram")
    drain(url)


def upload(client, url, grey):
    id = one(client.connection, "select cbidr_engine.submit_upload('cases', %s, null, null, null)", png(grey))
    drain(url)
    return id


def lesion(db, argument):
    query = f"select (center(c))[0], (center(c))[1], radius(c) from cbidr.lesion('cases', {argument}) c"
    return db.execute(query).fetchone()


def test_overlap_equals_a_count_of_points(client):
    random = np.random.default_rng(0)
    down, across = np.mgrid[-1:2:900j, -1:2:900j]
    pairs = [*random.uniform([0, 0, 0.1], [1, 1, 0.9], (25, 2, 3)), [[0.5, 0.5, 0.2], [0.5, 0.5, 0.4]]]
    for a, b in pairs:
        p, q = (np.hypot(across - x, down - y) <= radius for x, y, radius in (a, b))
        assert client.distance("overlap", a, b) == pytest.approx(1 - (p & q).sum() / (p | q).sum(), abs=2e-3)
    assert client.distance("overlap", [1, 2, 3, 9], [1, 2, 3, 0]) == 0
    assert client.distance("overlap", [0, 0, 1], [2, 0, 1]) == client.distance("overlap", [0, 0, 0], [0, 0, 1]) == 1
    assert client.distance("overlap", [0, 0, 1], [1e-30, 0, 1]) == pytest.approx(0)
    with refused("22000", "[1,2]"):
        client.distance("overlap", [1, 2], [1, 2])


def test_the_preset(db, url, client, films):
    mirrored = upload(client, url, drawn(5)[:, ::-1])
    first = client.search("cases", like_upload=mirrored)[0]
    assert (first.id, first.image_distance) == (5, 0)
    (best,) = client.fuse("cases", like_upload=mirrored, k=1)
    assert [(x["descriptor"], x["weight"]) for x in best.criteria] == [
        ("mammogram_content", 0.6),
        ("mammogram_location", 0.4),
    ]
    assert lesion(db, 5)[:2] == pytest.approx((90, 300), abs=4)
    assert lesion(db, f"upload => {mirrored}")[:2] == pytest.approx((WIDTH - 90, 300), abs=4)
    assert lesion(db, MARKED) == pytest.approx((90, 300, 30), abs=0.1)
    assert client.knn("cases", like_id=5, descriptor="mammogram_location", k=1)[0].id == MARKED

    assert lesion(db, NO_LESION) == lesion(db, 99) == (None, None, None)
    assert client.failures("cases") == []
    assert len(client.search("cases", like_id=NO_LESION, k=99)) == 13
    assert NO_LESION in [match.id for match in client.search("cases", like_id=0, k=99)]
    db.execute("update cases set image = %s where id = 5", [png(drawn(0))])
    assert lesion(db, 5) == (None, None, None)  # never the old image's


def test_a_lesion_shows_only_to_those_who_may_see_its_image(db, url, client, films):
    others = upload(client, url, drawn(5))
    db.execute(
        "grant select (id, dx) on cases to cbidr_reader; alter table cases enable row level security;"
        "create policy early on cases using (id < 5); set role cbidr_reader"
    )
    with refused("42501", "mammogram_location"):
        lesion(db, 4)
    db.execute("reset role; grant select on cases to cbidr_reader; set role cbidr_reader")
    assert lesion(db, 4)[:2] == pytest.approx((60, 300), abs=4)
    assert lesion(db, 5) == lesion(db, f"upload => {others}") == (None, None, None)


def test_each_family_alone_is_its_part_of_the_content(url, client, films):
    families = [f"mammogram_{name}" for name in ("glcm", "tamura", "hu", "histogram")]
    for name in families:
        client.add_descriptor("cases", name)
    drain(url)
    whole, *parts = (
        client.knn("cases", like_id=0, among=[1], descriptor=name)[0].distance
        for name in ["mammogram_content", *families]
    )
    assert min(parts) > 0
    assert whole == pytest.approx(np.linalg.norm(parts), rel=1e-5)


def test_training(db, url, client, films):
    for method, trained_on in (("cnn", 13), ("dbn", 14)):
        assert finished(client, url, "train", method=method, epochs=1, holdout=0)["trained_on"] == trained_on
    db.execute("update cases set dx = null")
    assert finished(client, url, "train", method="sae", epochs=1, layer_epochs=1)["trained_on"] == 12
    mirrored = upload(client, url, drawn(3)[:, ::-1])
    for name in ("cnn", "dbn", "sae"):
        first, second = client.knn("cases", like_upload=mirrored, descriptor=name, k=2)
        assert (first.id, first.distance) == (3, pytest.approx(0, abs=1e-5))
        assert second.distance > 1e-4
    with refused("22023", "huge"):
        client.submit("cases", "train", {"method": "sae", "sizes": "huge"})


@pytest.mark.parametrize(
    ("method", "step"), [("cnn", partial(LesionCrop, "convergence")), ("dbn", Thumbnail)], ids=["cnn", "dbn"]
)
def test_a_network_reads_the_equalised_picture_on_request(db, url, client, films, method, step):
    finished(client, url, "train", method=method, epochs=1, dsihe=True)
    query = "select parameters, tensors from cbidr_engine.models where parameters->>'module' = 'mammogram.deep'"
    network = deep.make(*db.execute(query).fetchone())
    equalised, plain = network.describe([step(dsihe)(Picture(drawn(5))) for dsihe in (True, False)])
    stored = vectors(db, method)[5]
    assert np.abs(stored - equalised).max() < 1e-5 < 1e-3 < np.abs(stored - plain).max()


def test_an_autoencoder_is_evaluated_on_judgements_without_any_label(db, url, client, films):
    db.execute("update cases set dx = null")
    finished(client, url, "train", method="sae", epochs=1, layer_epochs=1, holdout=0)
    judged = [[query, id] for query in range(14) for id in range(14) if query % 2 == id % 2 and query != id]
    summary = finished(client, url, "evaluate", descriptors=["sae"], relevance=judged, test_fraction=0.2)
    assert (summary["variant"], summary["queries"]) == ("sae", 3)


def test_steps(db, url, films, tmp_path):
    sheet, file = tmp_path / "steps.png", tmp_path / "film.png"
    file.write_bytes(png(drawn(5)[:, ::-1]))
    row = cbidr_json("steps", "cases", "--id", 5, "--sheet", sheet, "--database", url)
    assert tuple(row["circle"]) == lesion(db, 5)
    stored = one(db, "select v::real[] from cbidr_engine.descriptors d, cbidr_engine.results_of(d.id, '{5}') "
                     "where d.name = 'mammogram_location'")  # fmt: skip
    assert row["registered_circle"] == pytest.approx(stored[:3], abs=1e-4)
    assert Image.open(sheet).size > (1000, 500)
    alone = cbidr_json("steps", file, "--region", "300,200,25", "--sheet", sheet)
    assert (alone["chest_wall"], alone["region"], alone["registered_circle"]) == ("right", "given", None)
    assert "no row 99" in error_of("steps", "cases", "--id", 99, "--database", url)
    assert "give --id" in error_of("steps", "cases", status=2)


def test_tune_weighs_a_network_that_some_rows_lack(url, client, films):
    finished(client, url, "train", method="cnn", epochs=1)
    assert finished(client, url, "tune")["cases"] == 14


def test_an_upload_is_searched_although_no_row_has_a_lesion(db, url, client):
    db.execute("create table cases (id int primary key, image bytea)")
    for id in (1, 2):
        db.execute("insert into cases values (%s, %s)", [id, png(np.full((64, 64), 40 * id, np.uint8))])
    client.attach("cases", descriptors=[])
    client.apply_preset("cases", "mammogram")
    drain(url)
    assert {row.id for row in client.search("cases", like_upload=upload(client, url, drawn(1)))} == {1, 2}
