"""search and knn against brute force, on the plain path and through the index."""

import numpy as np
import pytest
from pymcdm.methods import TOPSIS
from pymcdm.normalizations import vector_normalization

from tests.support.engine import build_index, counting_reads, drain, one
from tests.support.reference import Reference
from tests.support.world import SHAPES, World

SELECTING = {"k", "among", "filter", "group_by"}


@pytest.mark.parametrize("rows", [0, 1, 2, 9])
@pytest.mark.parametrize("indexed", [False, True])
def test_a_handful_of_rows(db, url, rows, indexed):
    world = World(db, seed=rows).create(rows)
    drain(url)
    if indexed:
        build_index(url)
    world.check(15)


@pytest.mark.parametrize(
    ("shape", "dimensions"), [*zip(SHAPES, [100, 24, 24, 70, 24, 5], strict=True), ("clusters", 1)]
)
def test_with_the_index_absent_fresh_and_stale(db, url, shape, dimensions):
    world = World(db, seed=dimensions, dimensions=dimensions, shape=shape).create(1200)
    drain(url)
    world.check(8)
    build_index(url)
    world.check(25)
    world.change(80)
    world.check(20)  # the changes are still in the log
    drain(url)
    world.check(15)  # now they are in the tail
    world.insert(250)
    drain(url)
    world.check(15)  # and now in new blocks
    assert one(db, "select indexed from cbidr.status")


@pytest.fixture
def large(db, url):
    """Large enough for the worker to index it unasked."""
    world = World(db, seed=1, dimensions=450).create(4300)
    drain(url)
    return world


def test_the_index_is_used_and_spares_most_vectors(db, url, large):
    def search_reads(**extra):
        reference = Reference(db)
        counts = []
        for weights in ([1, 1], [0.95, 0.05], [0.2, 0.8]):
            query = {"like_vector": large.vector(), **extra}
            with counting_reads(db) as reads:
                reference.check_knn(large.client.knn("cases", **query), **query)
                query |= {"clinical": large.clinical(0), "weights": weights}
                reference.check_search(large.client.search("cases", **query), **query)
            assert reads["blocks"] > 0
            counts.append(reads["vectors"])
        return max(counts)

    assert search_reads() < 430
    assert search_reads(filter={"sex": "f"}, group_by="patient") < 860
    large.change(40)
    assert search_reads() < 600
    large.check(25)


@pytest.mark.parametrize("length", [1, 40])
def test_cosine_takes_the_index_while_all_rows_have_one_length(db, url, length):
    world = World(db, seed=9, dimensions=100).create(1500)
    db.execute("update cases set v = l2_normalize(v) * array_fill(%s::real, '{100}')::vector", [length])
    drain(url)
    build_index(url)

    def blocks_read():
        with counting_reads(db) as reads:
            world.check(10, distance="cosine")
        return reads["blocks"]

    assert blocks_read() > 0
    world.insert(100)  # of other lengths, but still in the tail
    drain(url)
    assert blocks_read() > 0
    world.insert(200)
    drain(url)
    assert blocks_read() == 0


def test_a_query_unlike_every_row_is_left_to_the_scan(db, url):
    world = World(db, seed=10, dimensions=450).create(5000)
    drain(url)
    reference = Reference(db)
    query = {"like_vector": [0] * 400 + [10] * 50, "clinical": world.clinical(0)}
    db.execute("set track_functions = 'pl'")
    with db.transaction():
        reference.check_search(world.client.search("cases", **query), **query)
        called = one(db, "select array_agg(funcname::text) from pg_stat_xact_user_functions")
    assert {"sift", "criteria_sql"} <= set(called)
    del query["clinical"]
    reference.check_knn(nearest := world.client.knn("cases", **query), **query)
    assert len(world.client.within("cases", nearest[-1].distance + 10, **query)) == len(reference.vectors)


def test_scores_equal_pymcdm(db, url):
    world = World(db, seed=3).create(600)
    drain(url)
    for _ in range(2):
        query = {"like_vector": world.vector(), "clinical": world.clinical(0)}
        ids, matrix, _ = Reference(db).measure(**query)
        expected = TOPSIS(vector_normalization)(matrix, np.array([0.7, 0.3]), np.array([-1, -1]))
        found = world.client.search("cases", weights=[7, 3], k=25, **query)
        assert [row.id for row in found] == [ids[n] for n in np.argsort(-expected)[:25]]
        np.testing.assert_allclose([row.score for row in found], np.sort(expected)[::-1][:25], atol=1e-6)
        build_index(url)


def test_deleting_a_far_outlier_leaves_no_drift_in_the_norm(db, url):
    world = World(db, seed=4).create(500)
    db.execute("insert into cases (id, v) values (99999, %s)", [str([1e12] * 24)])
    drain(url)
    build_index(url)
    db.execute("delete from cases where id = 99999")
    world.check(6)
    drain(url)
    world.check(6)


def test_rows_and_queries_far_outside_the_index(db, url):
    world = World(db, seed=5).create(600)
    drain(url)
    build_index(url)
    query = {"like_vector": [3e3] * 24}
    Reference(db).check_knn(world.client.knn("cases", **query), **query)
    world.centres *= 500
    world.insert(200)
    drain(url)
    world.check(10)


def test_identical_rows_all_score_one_and_go_by_id(db, url, client):
    db.execute("create table cases (id int primary key, v vector(2), sex text)")
    db.execute("insert into cases select n, '[1,2]', 'f' from generate_series(300, 1, -1) n")
    client.attach("cases", embedding="v", clinical=["sex"])
    drain(url)
    for _ in range(2):
        for query in (
            {"like_id": 2},
            {"like_vector": [5, 5], "clinical": {"sex": "m"}, "among": [4, 3, 1, 9]},
        ):
            found = client.search("cases", k=3, **query)
            assert [(row.id, row.score) for row in found] == [(1, 1), (3, 1), (4, 1)]
        build_index(url)


def test_clinical_data_alone(db, url):
    world = World(db, seed=6).create(1500)
    drain(url)
    for prepare in (lambda: None, lambda: build_index(url), lambda: world.change(60)):
        prepare()
        reference = Reference(db)
        for _ in range(15):
            query = {key: value for key, value in world.query(reference).items() if key in SELECTING}
            query["clinical"] = world.clinical(world.pick([0, 0.8])) | {"sex": "f"}
            found = world.client.search("cases", **query)
            reference.check_search(found, **query)
            assert all((row.image_distance, row.weights) == (None, [0, 1]) for row in found)
    with counting_reads(db) as reads:
        world.client.search("cases", clinical=world.clinical(0))
    assert reads["vectors"] < 150


def test_an_empty_among_selects_nothing(db, url):
    world = World(db, seed=7).create(100)
    drain(url)
    for _ in range(2):
        assert world.client.search("cases", like_vector=world.vector(), among=[]) == []
        assert world.client.knn("cases", like_vector=world.vector(), among=[]) == []
        build_index(url)


def test_searching_writes_nothing(db, url):
    world = World(db, seed=8).create(200)
    drain(url)
    build_index(url)
    with db.transaction():
        db.execute("set transaction read only")
        world.check(4)
        assert one(db, "select pg_current_xact_id_if_assigned()") is None


def test_a_component_at_the_edge_of_float32_does_not_underflow(db, url, client):
    db.execute("create table cases (id int primary key, v vector(2))")
    db.execute("insert into cases select n, array[n, 1.4e-45 * (n % 7)]::real[] from generate_series(1, 64) n")
    client.attach("cases", embedding="v")
    drain(url)
    build_index(url)
    for id in range(1, 65):
        assert [row.id for row in client.knn("cases", like_vector=[id + 0.25, 0], k=1)] == [id]
