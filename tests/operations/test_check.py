"""The check finds each kind of damage, and only damage, and mends it."""

import json

import pytest

from cbidr_sql.sources.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, check
from tests.operations.films import create_films, film
from tests.support.commands import cbidr
from tests.support.engine import build_index, drain, one
from tests.support.labelled import finished
from tests.support.pictures import vectors
from tests.support.world import SHAPES, World

SLOT = "(select min(id) from slots_1)"
DAMAGE = [
    (f"delete from vectors_1 where id = {SLOT}", "neither described nor queued"),
    ("insert into vectors_1 select 999999, v from vectors_1 limit 1", "rows that are gone"),
    (f"insert into skips_1 select {SLOT}, 1", "two states"),
    (f"insert into skips_1 select {SLOT}, 1; delete from vectors_1 where id = {SLOT}", "skipped though"),
    (f"update vectors_1 set v = v + v where id = {SLOT}", "differ from the column"),
    (f"insert into tail_1 select {SLOT}", "stray in it"),
    ("update blocks_1 set s0 = s1, s1 = s0", "misplaced"),
    ("delete from bounds_1 where block = 0", "without bounds"),
    ("update axes_1 set axis = axis + axis where n = 2", "axes"),
    ("update profiles_1 set rows = rows + 1 where id = (select min(id) from profiles_1)", "wrong count"),
    ("update profiles_1 set a3 = 'x'", "wrong patient or clinical"),
    (f"update slots_1 set patient = 'x' where id = {SLOT}", "wrong patient or clinical"),
    (f"update slots_1 set fine = fine + fine where id = {SLOT}", "differ from their vectors"),
    ("update bounds_1 set radius = radius / 2", "outside their block's bounds"),
    ("update bounds_1 set far = near", "outside their block's bounds"),
    *((f"update cbidr_engine.indexes set {change}", "running sums") for change in (
        "rows = rows + 1", "sums[3] = sums[3] + 0.001", "squares = squares * 1.00001", "scatter = scatter * 1.00001",
        "mean = array_fill(1, '{24}')",
    )),
]  # fmt: skip


def indexed_world(db, url, shape="clusters"):
    world = World(db, seed=1, shape=shape).create(300)
    drain(url)
    build_index(url)
    world.change(40)
    drain(url)
    world.change(20)  # these stay in the log
    return world


def findings(url):
    """Without a worker, so that nothing else changes meanwhile."""
    with Engine(url) as engine:
        engine.learn_vectors()
        query = "insert into jobs (collection, kind, state, worker) values (1, 'check', 'running', 0) returning id"
        job = Job(one(engine.connection, query), 1, "check", {}, 0, 1)
        result = check.run(job, engine, Decoder())
        job.finish(engine)
    return [line["finding"] for line in result["lines"] if line["count"]]


@pytest.mark.parametrize("shape", SHAPES)
def test_what_is_sound_passes(db, url, shape):
    indexed_world(db, url, shape)
    assert findings(url) == []


def test_each_damage_is_found_and_mended(db, url):
    world = indexed_world(db, url)
    drain(url)
    db.execute("set search_path = public, cbidr_store")
    for damage, finding in DAMAGE:
        db.execute(damage)
        assert finding in "; ".join(findings(url)), damage
        if "vectors_1" in damage or "skips_1" in damage:
            assert not finished(world.client, url, "check", rebuild=True)["sound"]
        else:
            db.execute("select cbidr_engine.reset_index(1)")
        build_index(url)
        assert findings(url) == [], damage
    world.check(3)


def test_the_command_computes_vectors_again(db, url, client, monkeypatch):
    create_films(db, 40)
    client.attach("films", descriptors=["histogram"])
    drain(url)
    db.execute("create view cbidr.cases_descriptors as table cbidr.films_descriptors")
    right = vectors(db, "histogram")
    db.execute("update cbidr_store.vectors_1 set v = v + v where id % 2 = 1")
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)

    (line,) = json.loads(cbidr("check", "films", "--all", "--format", "json", status=3).stdout)
    assert (line["count"], line["examples"]) == (20, [1, 3, 5, 7, 9])
    assert "mended" in cbidr("check", "--rebuild", "--sample", "21").stderr  # which takes in the other 19 rows too
    assert "sound; 40 vectors computed again" in cbidr("check").stdout
    assert all((vector == right[id]).all() for id, vector in vectors(db, "histogram").items())


def test_an_image_that_was_passed_over_is_found(db, url, client, monkeypatch):
    create_films(db, 4)
    db.execute("insert into films values (9, null)")
    client.attach("films", descriptors=["histogram"])
    drain(url)
    db.execute("""
        delete from cbidr_store.vectors_1 where id = 2; delete from cbidr_store.tail_1 where id = 2;
        insert into cbidr_store.skips_1 values (2, 1)""")
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)

    (line,) = json.loads(cbidr("check", "--rebuild", "--format", "json").stdout)
    assert line["examples"] == [2]
    assert [(row["described"], row["absent"]) for row in client.status()] == [(4, 1)]


def test_a_rebuild_keeps_the_vectors_of_files_that_cannot_be_read(db, url, client, tmp_path, logging_worker):
    folder = tmp_path / "films"
    folder.mkdir()
    db.execute("create table films (id int primary key, image text)")
    for n in range(4):
        (folder / f"{n}.png").write_bytes(film(n))
        db.execute("insert into films values (%s, %s)", [n, str(folder / f"{n}.png")])
    client.attach("films", image="image", descriptors=["histogram"])
    logging_worker(url, f"--root={folder}")
    db.execute("call cbidr.wait('films')")
    query = "select id, histogram::text from cbidr.films_descriptors"
    before = dict(db.execute(query).fetchall())
    (folder / "1.png").unlink()
    (folder / "2.png").write_bytes(film(3))

    result = cbidr("check", f"--database={url}", "--rebuild", "--format", "json", status=3)
    assert {line["finding"]: line["examples"] for line in json.loads(result.stdout)} == {
        "vectors that differ from a new computation": [2],
        "rows that can no longer be described": [1],
    }
    assert dict(db.execute(query).fetchall()) == before | {2: before[3]}
