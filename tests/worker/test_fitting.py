"""Descriptors that are fitted on the collection."""

import numpy as np
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.errors import Unavailable
from cbidr_sql.images.decoding import decode
from cbidr_sql.sources.decoder import Decoder
from extractor_worker.candidates import Model
from extractor_worker.engine import Engine
from extractor_worker.extractors import classic
from extractor_worker.extractors.classic.ranges import fit_ranges, scale
from extractor_worker.jobs import fit
from extractor_worker.material import Material
from tests.support.engine import drain, one, refused, work
from tests.support.pictures import create_cases, png, vectors
from tests.worker.choosy import submit_upload


def insert(db, ids):
    db.cursor().executemany("insert into cases (id, image) values (%s, %b)", [(n, png(n)) for n in ids])


def raw(ids, name="haralick"):
    return np.stack([classic.Features(name)(decode(png(n))) for n in ids])


def assert_fitted_on(db, sample, name="haralick"):
    found = vectors(db, name)
    assert len(found) >= len(sample)
    np.testing.assert_allclose(list(found.values()), scale(raw(found, name), fit_ranges(raw(sample, name))), atol=1e-6)


def versions(client):
    return [(row["descriptor"], row["version"], row["described"], row["pending"]) for row in client.status()]


def test_a_table_that_starts_empty_is_fitted_again_as_it_doubles(db, url, client):
    db.execute("update cbidr_engine.extractors set sample = 8 where name = 'haralick'")
    create_cases(db, 0)
    client.attach("cases", descriptors=["haralick"])
    early = submit_upload(db, png(2))
    drain(url)
    with refused("22000", "none has been yet"):
        db.execute("call cbidr.wait('cases', %s)", [early])

    insert(db, [0])
    upload = submit_upload(db, png(2))  # it waits for the first fit, and follows the later ones
    drain(url)
    assert vectors(db, "haralick")[0].tolist() == [0.5] * 24
    for ids, version, sample in [([1, 2, 3, 4], 2, range(5)), ([5, 6, 7, 8], 2, range(5))]:
        insert(db, ids)
        drain(url)
        assert versions(client) == [("haralick", version, ids[-1] + 1, 0)]
        assert_fitted_on(db, sample)
    for ids in ([9], range(10, 20)):  # a full sample is the last
        insert(db, ids)
        drain(url)
        assert versions(client) == [("haralick", 3, ids[-1] + 1, 0)]
    seeded = "select array(select n from generate_series(0, 9) n order by hashint8extended(n, 0) limit 8)"
    assert_fitted_on(db, one(db, seeded))
    (nearest,) = client.knn("cases", like_upload=upload, k=1)
    assert (nearest.id, nearest.distance) == (2, 0)

    client.add_descriptor("cases", "haralick", renew=True)
    client.wait("cases", timeout=60)
    assert versions(client) == [("haralick", 4, 20, 0)]


def test_one_decode_serves_the_fits_and_their_samples(db, url, client, monkeypatch):
    decodes, prepare = [], Decoder.prepare
    monkeypatch.setattr(Decoder, "prepare", lambda *arguments: decodes.append(1) or prepare(*arguments))
    create_cases(db, 5)
    client.attach("cases", descriptors=["haralick", "haar", "daubechies"])
    drain(url)
    assert len(decodes) == 5
    for name in ("haralick", "haar", "daubechies"):
        assert_fitted_on(db, range(5), name)


def test_bad_images_alone_then_mended_then_truncated(db, url, client):
    create_cases(db, 3)
    db.execute("update cases set image = case when id > 0 then 'not a picture'::bytea end")
    client.attach("cases", descriptors=["haralick"])
    drain(url)
    client.submit("cases", "retry")
    drain(url)
    assert [client.status()[0][key] for key in ("failed", "absent", "pending")] == [2, 1, 0]
    db.cursor().executemany("update cases set image = %b where id = %s", [(png(n), n) for n in range(3)])
    drain(url)
    assert versions(client) == [("haralick", 1, 3, 0)]
    assert_fitted_on(db, range(3))

    db.execute("truncate cases")
    drain(url)
    insert(db, [7, 8])
    drain(url)
    assert versions(client) == [("haralick", 2, 2, 0)]
    assert_fitted_on(db, [7, 8])


def test_a_fit_on_rows_that_have_gone_is_dropped(db, url, client, monkeypatch):
    create_cases(db, 3)
    client.attach("cases", descriptors=["haralick"])
    fitting = classic.fit

    def truncate_meanwhile(inputs, options):
        if len(inputs) == 3:
            db.execute("truncate cases")
            insert(db, [7, 8])
            db.execute("select cbidr_engine.apply_changes(1, ids, changes) from cbidr_engine.take_changes(1, 100)")
        return fitting(inputs, options)

    monkeypatch.setattr(classic, "fit", truncate_meanwhile)
    drain(url)
    assert_fitted_on(db, [7, 8])


def test_a_fit_that_breaks_loses_nothing_and_holds_up_no_other(db, url, client, monkeypatch):
    create_cases(db, 3)
    client.attach("cases", descriptors=["haralick", "haar", "histogram"])
    fitting = classic.fit
    with monkeypatch.context() as patch:  # between the model and the rows' jobs
        patch.setattr(fit, "store", lambda job, engine, descriptor, results: results and 1 / 0)
        work(url)
    assert one(db, "select count(*) from cbidr_engine.models") == 0
    with monkeypatch.context() as patch:
        patch.setattr(classic, "fit", lambda given, options: fitting(given * (options["features"] == "haar"), options))
        work(url)
    assert versions(client) == [("haar", 1, 3, 0), ("haralick", 1, 0, 3), ("histogram", 1, 3, 0)]
    assert client.status()[0]["problem"] == "ValueError; the worker's log shows where"
    drain(url)
    assert_fitted_on(db, range(3))


def test_a_worker_fits_only_on_all_rows_and_others_cannot_read_the_model(db, url, client):
    db.execute("create role fitter login in role cbidr_worker; create role onlooker in role cbidr_reader")
    create_cases(db, 2)
    client.attach("cases", descriptors=["haralick"])
    drain(fitter := make_conninfo(url, user="fitter"))
    db.execute("alter table cases enable row level security; create policy few on cases using (id < 2)")
    insert(db, [2, 3])
    work(fitter)
    assert "row security" in client.status()[0]["problem"]
    db.execute("create policy cbidr_worker on cases for select to cbidr_worker using (true)")
    drain(fitter)
    assert_fitted_on(db, range(4))
    db.execute("grant select on cases to onlooker; set role onlooker")
    assert [row.id for row in client.knn("cases", like_id=0)] == [1]
    assert one(db, "select count(*) from cbidr_engine.models") == 0


def test_a_trained_descriptor_keeps_the_version_that_it_learned_from(db, url, client):
    create_cases(db, 30)
    db.execute("alter table cases add label int generated always as (id % 3) stored")
    client.attach("cases", label="label", descriptors=["haralick"])
    client.submit("cases", "train", {"method": "probe"})
    drain(url)
    before = vectors(db, "probe")
    db.execute("insert into cases (id, image) select id + 30, image from cases")
    drain(url)
    assert versions(client) == [("haralick", 2, 60, 0), ("haralick@1", 1, 60, 0), ("probe", 1, 60, 0)]
    after = vectors(db, "probe")
    np.testing.assert_allclose([after[n + 30] for n in before], list(before.values()), atol=1e-5)
    assert client.search("cases", like_id=0)[0].descriptor == "haralick"

    client.submit("cases", "train", {"method": "probe"})
    drain(url)
    assert versions(client) == [("haralick", 2, 60, 0), ("probe", 2, 60, 0)]


def test_learning_fits_what_is_not_stored_and_never_mixes_versions(db, url, client):
    create_cases(db, 4)
    client.attach("cases", descriptors=["haralick"])
    drain(url)
    ids = np.arange(4)
    with Engine(url) as engine:
        engine.learn_vectors()
        material = Material(engine, 1)
        expected = scale(raw(ids, "haar"), fit_ranges(raw(ids[:3], "haar")))
        np.testing.assert_allclose(material.vectors("haar", ids[:3]), expected[:3], atol=1e-6)
        np.testing.assert_allclose(material.vectors("haar", ids), expected, atol=1e-6)

        material.vectors("haralick", ids[:2])
        client.add_descriptor("cases", "haralick", renew=True)
        drain(url)
        with pytest.raises(Unavailable, match="new version"):
            material.vectors("haralick", ids)
        with pytest.raises(Unavailable, match="new version"):
            Model({}, ["haralick"], {}, b"", ids).store(material, "probe")
