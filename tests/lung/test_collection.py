"""The preset, the method wssln and re-ranking, through the real worker."""

import threading
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.client import Client
from cbidr_sql.images.decoding import decode
from cbidr_sql.images.frames import split_frames
from extractor_worker.engine import Engine
from extractor_worker.extractors.lung import trained
from extractor_worker.loop import Lifetime, Worker
from extractor_worker.material import Material
from extractor_worker.training.slices import read_slices
from tests.images.samples import item, nifti
from tests.support.chests import chest, chest_file, ct_file
from tests.support.commands import cbidr_json
from tests.support.engine import build_index, counting_reads, drain, one, refused, until
from tests.support.pictures import png

TINY = {"method": "wssln", "side": 64, "epochs": 1, "pairs": 16, "batch_size": 8}
LEVELS = [40, 8, -8, 32, 0]  # the third has no lung
PATIENTS = 12


@contextmanager
def working(url):
    worker = Worker(url, threads=1, lifetime=Lifetime())
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        with psycopg.connect(url, autocommit=True) as db:
            until(lambda: one(db, "select cardinality(cbidr_engine.live_workers())"))
        yield
    finally:
        worker.lifetime = Lifetime(idle_seconds=0)
        with psycopg.connect(url, autocommit=True) as db:
            db.execute("notify cbidr")
        thread.join()


@pytest.fixture(scope="module")
def trained_database(server):
    """A slice's id is 100 times its patient's number, plus 10, plus its level."""
    with psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute("create role radiologist in role cbidr_reader; create role surgeon in role cbidr_reader")
        admin.execute("create database lungs template installed")
    url = make_conninfo(server.url, dbname="lungs")
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("create table ct (id int primary key, patient int, image bytea, finding text)")
        rows = [(100 * p + 10 + z, p, chest_file(z, p), "ab"[p % 2]) for p in range(PATIENTS) for z in LEVELS]
        db.cursor().executemany("insert into ct values (%s, %s, %b, %s)", rows)
        Client(db).attach("ct", image="image", patient="patient", descriptors=["lung"])
        db.execute("select cbidr.apply_preset('ct', 'lung-ct'); grant select on ct to radiologist, surgeon")
        Client(db).submit("ct", "train", TINY)
    drain(url)
    return "lungs"


@pytest.fixture
def url(new_database, trained_database):
    return new_database(trained_database)


def networks_of(db):
    query = "select parameters, tensors from cbidr_engine.models where parameters->>'part' = 'both'"
    return trained.make(*db.execute(query, binary=True).fetchall()[0])


def test_search_and_fuse_use_what_was_trained(db, client, url):
    result = one(db, "select result from cbidr.jobs where kind = 'train'")
    assert (result["trained_on"], result["series"], result["left_out"]) == (48, PATIENTS, {"no_lung": PATIENTS})
    assert result["in_use"]
    assert {(row["described"], row["absent"]) for row in client.status("ct")} == {(48, PATIENTS)}

    found = client.search("ct", like_id=50)
    assert {match.descriptor for match in found} == {"wssln"}
    assert [id for (id,) in db.execute("select id from cbidr.fuse('ct', like_id => 50)")] == [row.id for row in found]
    contour, detail = (
        client.knn("ct", like_id=50, descriptor=f"wssln_{part}", among=[found[0].id])[0].distance
        for part in ("contour", "detail")
    )
    assert found[0].image_distance ** 2 == pytest.approx((contour**2 + detail**2) / 2, rel=1e-3)

    build_index(url)
    with counting_reads(db) as reads:
        assert [match.id for match in client.search("ct", like_id=50)] == [match.id for match in found]
    assert reads["blocks"]


def test_training_again_and_refusals(db, client, url):
    db.execute("create table photos (id int primary key, image bytea)")
    db.execute("insert into photos values (1, %b), (2, %b)", [png(0), chest_file(40)])
    client.attach("photos", descriptors=["lung"])
    settings = client.configure("ct", {"descriptor": "lung", "distance": "cosine"})
    again, long, hopeless = (
        client.submit(table, "train", TINY | options)
        for table, options in [("ct", {}), ("ct", {"as": "x" * 60}), ("photos", {})]
    )
    drain(url)
    jobs = {job["id"]: job for job in client.jobs()}
    assert (jobs[again]["result"]["version"], jobs[again]["result"]["in_use"]) == (2, False)
    assert client.configure("ct", {}) == settings
    assert client.search("ct", like_id=50)[0].descriptor == "lung"
    assert "cannot be called" in jobs[long]["message"]
    assert "of 2 rows, 1 show lung" in jobs[hopeless]["message"]
    with working(url), refused("55000", "photos has no pair networks"):
        client.rerank("photos", like_id=2)


@pytest.mark.parametrize("layer", ["configured", "tuned"])
@pytest.mark.parametrize(
    "chosen", ['{"descriptor": "lung"}', '{"auto": true}', '{"criteria": [{"descriptor": "lung"}]}']
)
def test_an_earlier_choice_gives_way_only_to_use(db, layer, chosen):
    db.execute("update cbidr_engine.collections set configured = '{}'")
    db.execute(f"update cbidr_engine.collections set {layer} = %s", [chosen])
    for overrule in (False, True):
        db.execute("select cbidr_engine.use_descriptor(1, 'wssln', %s)", [overrule])
        assert one(db, "select cbidr_engine.is_in_use(1, 'wssln')") is overrule


def test_a_dropped_result_does_not_count_as_a_choice(db):
    db.execute("select cbidr.drop_descriptor('ct', 'wssln'), cbidr_engine.use_descriptor(1, 'wssln_contour', false)")
    assert one(db, "select cbidr_engine.is_in_use(1, 'wssln_contour')")


def test_slices_are_placed_by_header_or_by_frame(db, client, url):
    volume = nifti(np.stack([chest(level)[0].T for level in range(0, 48, 8)], 2), np.diag([2.0, 2, 8, 1]))
    pieces = list(split_frames(BytesIO(volume)))
    rows = [(None, None, chest_file(level)) for level in (40, 0, 8)] + [(None, frame, volume) for frame in (6, 1, 2)]
    rows += [("pieces", None, pieces[n]) for n in (5, 0, 1)] + [(None, None, pieces[3])]
    levels = (0, 40, 8)
    groups = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, -level])]) for level in levels]
    enhanced = ct_file([chest(level)[0] for level in levels], PerFrameFunctionalGroupsSequence=groups)
    rows += [("enhanced", frame, enhanced) for frame in (2, 1, 3)]
    db.execute("create table mixed (id serial primary key, series text, frame int, image bytea)")
    db.cursor().executemany("insert into mixed (series, frame, image) values (%s, %s, %b)", rows)
    client.attach("mixed", image="image", frame="frame", series="series", descriptors=["lung"])
    with Engine(url) as engine:
        slices = read_slices(Material(engine, 2), 64, 0, lambda *_: None)

    assert slices.left_out == {"no_series_or_position": 1}
    everyone, ids = np.arange(12), slices.ids
    neighbours = {tuple(sorted(ids[pair])) for pair in np.argwhere(slices.places.adjacent(everyone))}
    distant = {tuple(sorted(ids[pair])) for pair in np.argwhere(slices.places.distant(everyone))}
    assert neighbours == {(2, 3), (5, 6), (8, 9), (12, 13)}
    assert distant == {(first, first + step) for first in (1, 4, 7, 11) for step in (1, 2)}


def test_rerank_gives_the_pair_networks_scores(db, client, url, tmp_path):
    networks, file = networks_of(db), tmp_path / "query.dcm"
    file.write_bytes(chest_file(20, patient=99))

    def view(id):
        return networks.step(decode(one(db, "select image from ct where id = %s", id)))

    with working(url):
        upload = client.upload("ct", file.read_bytes())
        for asked, query in (
            ({"like_id": 50}, view(50)),
            ({"like_upload": upload}, networks.step(decode(file.read_bytes()))),
        ):
            candidates = [match.id for match in client.search("ct", k=8, **asked)]
            scores = networks.similarities(query, list(map(view, candidates))) @ [0.8, 0.2]
            best = np.argsort(-scores)[:3]
            answer = client.rerank("ct", alpha=0.8, k=3, candidates=8, **asked)
            assert [(row.id, row.search_rank) for row in answer] == [(candidates[n], n + 1) for n in best]
            assert [row.score for row in answer] == pytest.approx(scores[best], abs=1e-6)

        assert client.rerank("ct", like_id=50, among=[]) == []
        rows = cbidr_json("--database", url, "rerank", "ct", file, "--group-by", "patient", "--alpha", 0)
        assert len({row["id"] // 100 for row in rows}) == 10
        assert all(row["score"] == row["detail"] for row in rows)

        for state, naming, arguments in [
            ("22023", "alpha is 1.5", {"alpha": 1.5}),
            ("22023", "alpha is NaN", {"alpha": np.nan}),
            ("22023", "501 candidates", {"candidates": 501}),
            ("22023", "k is 0", {"k": 0}),
            ("22023", "one query image", {"like_id": None}),
            ("55000", "wssln_detail", {"descriptor": "wssln_detail"}),
            ("55000", "nothing to describe", {"like_id": 2}),
        ]:
            with refused(state, naming):
                client.rerank("ct", **{"like_id": 50} | arguments)
        with refused("2D000", "cbidr.rerank"), db.transaction():
            client.rerank("ct", like_id=50)


def test_rerank_keeps_to_the_callers_rights(db, client, url):
    db.execute("alter table ct enable row level security; create policy own on ct using (patient < 3)")
    with working(url):
        anothers = client.upload("ct", chest_file(20))
        db.execute("set role radiologist")
        job = one(db, "call cbidr.rerank('ct', like_id => 50, k => 30)")

    def patients():
        return {id // 100 for (id,) in db.execute("select id from cbidr.reranked('ct', %s)", [job])}

    assert patients() == {1, 2}
    insert = (
        "insert into cbidr_engine.reranks (collection, descriptor, alpha, k, like_id, like_upload, candidates) "
        "select collection, descriptor, alpha, k, %s::bigint, %s::bigint, %s::bigint[] "
        "from cbidr_engine.reranks limit 1"
    )
    db.execute(insert, [50, None, [150]])
    for hidden in ([50, None, [150, 550]], [550, None, [150]], [None, anothers, [150]], [50, None, [150] * 501]):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute(insert, hidden)

    db.execute("reset role; alter policy own on ct using (patient < 2); set role radiologist")
    assert patients() == {1}
    db.execute("set role surgeon")
    assert one(db, "select count(*) from cbidr_engine.reranks") == 0
    with refused("P0002", str(job)):
        patients()


def test_calibration_tune_and_evaluate_take_it(db, client, url):
    client.attach("ct", label="finding")
    jobs = [
        client.submit("ct", "evaluate", {"folds": 2}),
        client.submit("ct", "tune", {"add": False}),
    ]
    drain(url)
    assert [(job["state"], job["message"]) for job in client.jobs("ct") if job["id"] in jobs] == [("done", None)] * 2
    assert {variant["variant"] for variant in client.evaluations("ct")[0]["summary"]["variants"]} >= {"wssln", "lung"}
    assert client.search("ct", like_id=50)[0].descriptor == "wssln"
    assert client.diagnose("ct", like_id=50)[0].calibrated
