"""Every distance in every operator, against SciPy and brute force."""

import itertools
import json

import numpy as np
import pytest
from scipy.stats import rankdata

from tests.support.engine import build_index, counting_reads, drain, one, refused
from tests.support.reference import DISTANCES, Reference, closeness
from tests.support.world import SHAPES, World


def amounts(db, url, rows=300, seed=0, shape="clusters", dimensions=12):
    world = World(db, seed, dimensions, shape, amounts=True).create(rows)
    drain(url)
    return world


def between(values, share):
    """A radius that no value comes close to."""
    distinct = np.unique(values)
    gaps = np.flatnonzero(np.diff(distinct) > 1e-4 * distinct[1:] + 1e-6 * (distinct[-1] > 1e-3))
    return distinct[gaps[int(share * len(gaps))] + np.array([0, 1])].mean() if len(gaps) else 2 * distinct[-1] + 1


@pytest.mark.parametrize("name", DISTANCES)
def test_a_distance_equals_scipys(client, name):
    random = np.random.default_rng(1)
    for _ in range(10):
        a, b = np.float32(random.normal(size=(2, 40)) * (random.random((2, 40)) < 0.7)).astype(float)
        a, b = (np.abs(a), np.abs(b)) if name == "jeffrey" else (a, b)
        assert client.distance(name, a, b) == pytest.approx(DISTANCES[name](a, b), rel=1e-5)
    assert client.distance(name, [0, 0], [0, 0]) == (name == "cosine")


@pytest.mark.parametrize("name", DISTANCES)
def test_knn_search_and_within_on_the_scan_and_through_the_index(db, url, name):
    world = amounts(db, url, 400)
    for state in (lambda: None, lambda: build_index(url), lambda: world.change(30)):
        state()
        world.check(4, distance=name)
        reference = Reference(db)
        for _ in range(3):
            query = world.query(reference) | {"distance": name}
            ids, matrix, _ = reference.measure(**query)
            radius = between(matrix[:, 0], 0.1)
            found = world.client.within("cases", radius, **query | {"k": None})
            costs = {id: cost for id, cost in zip(ids, matrix[:, 0], strict=True) if cost <= radius}
            reference.check(found, [row.distance for row in found], costs, {"atol": 1e-5}, query | {"k": None})
            assert world.client.within("cases", radius, **query) == found[: query["k"]]


@pytest.mark.parametrize("shape", SHAPES)
def test_no_sieve_drops_a_row_that_is_exactly_at_the_radius(db, url, shape):
    world = World(db, 2, 40, shape, amounts=shape != "clusters").create(120)
    drain(url)
    db.execute("select set_config('search_path', 'cbidr_engine, public', false)")
    for name in ["chebyshev", "canberra", "jeffrey"][: 3 if world.amounts else 2]:
        passed = one(db, "select sieve_sql(%s, '(select id, v) as single', 'ball')", name)
        query = f"""
            with pairs as (
                select a.id, a.v, b.v as q, {name}(a.v, b.v) as radius
                from cbidr.cases_descriptors a, cbidr.cases_descriptors b
                where (a.id + b.id) % 9 = 0 or a.id = b.id)
            select count(*), count(*) filter (where not exists ({passed}))
            from (select *, {one(db, "select sieve_columns(%s, 's')", name)}
                  from (select *, {name}_sieve(q, radius) as s from pairs offset 0) x) ball"""
        pairs, dropped = db.execute(query).fetchone()
        assert (pairs > 1000, dropped) == (True, 0), name


@pytest.mark.parametrize("name", ["chebyshev", "canberra", "jeffrey"])
def test_a_sieve_spares_most_exact_distances(db, url, name):
    world = amounts(db, url, 1500, dimensions=64)
    db.execute("set track_functions = 'all'")
    query = {"like_vector": world.vector(), "distance": name}
    with db.transaction():
        found = world.client.knn("cases", **query)
        assert 10 <= one(db, "select calls from pg_stat_xact_user_functions where funcname = %s", name) < 400
    Reference(db).check_knn(found, **query)


def test_the_index_serves_other_distances_and_ranges(db, url):
    world = amounts(db, url, 2600)
    for name in ("euclidean", "squared_euclidean", "chebyshev"):
        query = {"like_vector": world.vector(), "distance": name}
        with counting_reads(db) as reads:
            nearest = world.client.knn("cases", **query)
            assert world.client.within("cases", nearest[-1].distance, **query) == nearest
        assert reads["blocks"] > 0
        assert reads["vectors"] < 2000
        Reference(db).check_knn(nearest, **query)


@pytest.mark.parametrize("name", ["euclidean", "canberra", "jeffrey", "cosine"])
def test_diverse_is_brid(db, url, name):
    world = amounts(db, url, dimensions=4)
    reference = Reference(db)
    for _ in range(8):
        query = world.query(reference) | {"distance": name}
        ids, matrix, _ = reference.measure(**query)
        costs, taken = dict(zip(ids, matrix[:, 0], strict=True)), []
        for id in reference.select(costs, **query | {"k": None})[0]:
            if all(DISTANCES[name](reference.vectors[id], reference.vectors[other]) > costs[other] for other in taken):
                taken.append(id)
        found = world.client.diverse("cases", **query)
        assert [(row.rank, row.id) for row in found] == list(enumerate(taken[: query["k"]], 1))


@pytest.mark.parametrize("name", DISTANCES)
def test_pairs(db, url, name):
    world = amounts(db, url, 110, shape="duplicates" if name == "euclidean" else "clusters")
    world.change(10)
    reference = Reference(db)
    every = {
        (a, b): DISTANCES[name](reference.vectors[a], reference.vectors[b])
        for a, b in itertools.combinations(sorted(reference.vectors), 2)
    }
    radius, rows = between(list(every.values()), 0.02), reference.rows
    for query, kept in [
        ({}, lambda a, b: True),
        ({"filter": {"sex": "f"}}, lambda a, b: rows[a]["sex"] == rows[b]["sex"] == "f"),
        ({"same_patient": False}, lambda a, b: rows[a]["patient"] is None or rows[a]["patient"] != rows[b]["patient"]),
        ({"among": []}, lambda a, b: False),
    ]:
        found = world.client.pairs("cases", radius, distance=name, **query)
        expected = {pair: distance for pair, distance in every.items() if distance <= radius and kept(*pair)}
        assert {(row.id_a, row.id_b): row.distance for row in found} == pytest.approx(expected, abs=1e-5)
        assert [row.distance for row in found] == sorted(row.distance for row in found)
        assert len(found) == len(expected)


def fused(matrix, weights, method):
    weights = np.array(weights) / np.sum(weights)
    if method == "topsis":
        return closeness(matrix, weights)
    if method == "rank":
        return np.round(1 - (rankdata(matrix, "min", axis=0) - 1) @ weights / (len(matrix) - 1), 12)
    return 1 - (matrix - matrix.min(axis=0)) / np.maximum(np.ptp(matrix, axis=0), 1e-300) @ weights


@pytest.mark.parametrize("method", ["topsis", "sum", "rank"])
def test_fuse_and_a_configured_fusion(db, url, method):
    world = amounts(db, url, 150)
    world.change(10)
    reference = Reference(db)
    images = [{"descriptor": "v", "weight": 3}, {"descriptor": "v", "distance": "canberra"}]
    world.client.configure("cases", {"criteria": images, "method": method})
    for _ in range(8):
        query = world.query(reference) | {"clinical": world.clinical(0)}
        ids, first, _ = reference.measure(**query)
        matrix = np.c_[first[:, 0], reference.measure(**query, distance="canberra")[1]]
        matrix[:, 2] = matrix[:, 2].round(9)
        found = world.client.fuse("cases", [*images, {"descriptor": "clinical", "weight": 2}], **query)
        costs = dict(zip(ids, -fused(matrix, [3, 1, 2], method), strict=True))
        reference.check(found, [-row.score for row in found], costs, {"atol": 1e-5}, query)
        for row in found:
            np.testing.assert_allclose(row.distances, matrix[ids.index(row.id)], rtol=1e-5)
            assert [criterion["weight"] for criterion in row.criteria] == pytest.approx([1 / 2, 1 / 6, 1 / 3])
        if "like_id" in query:
            combined = np.c_[1 - fused(matrix[:, :2], [3, 1], method), matrix[:, 2]]
            found = world.client.search("cases", **query)
            costs = dict(zip(ids, -closeness(combined, np.ones(2)), strict=True))
            reference.check(found, [-row.score for row in found], costs, {"atol": 1e-5}, query)
            assert {(row.descriptor, row.distance) for row in found} <= {("v+v", method)}


def test_concepts_as_a_criterion_and_what_the_query_lacks(db, url, client):
    db.execute("create table cases (id int primary key, v vector(1), tags text[], age int)")
    db.execute("""insert into cases values (1, '[0]', '{a,b}'), (2, '[1]', '{c}'), (3, '[2]', '{b,a,a}'),
                                           (4, '[3]', '{a}'), (5, '[4]', null), (6, null, '{a,b}')""")
    client.attach("cases", embedding="v", concepts="tags", clinical=["age"])
    drain(url)
    criteria = [{"descriptor": "v"}, {"descriptor": "concepts", "weight": 3}, {"descriptor": "clinical"}]
    found = client.fuse("cases", criteria, method="sum", like_id=1)
    assert [(row.id, row.distances) for row in found] == [
        (3, [2, 0, None]), (4, [3, 0.5, None]), (2, [1, 1, None]), (5, [4, 1, None]),
    ]  # fmt: skip
    assert [row.id for row in client.fuse("cases", criteria, like_id=6, k=2)] == [1, 3]
    assert client.fuse("cases", criteria, concepts=["c"])[0].id == 2
    with refused("55000", "nothing to compare"):
        client.fuse("cases", criteria[:1], like_id=6)


def test_feedback_moves_the_query_by_rocchio(db, url):
    world = World(db, 3).create(200)
    drain(url)
    reference = Reference(db)
    own, *marked = list(reference.vectors)[:6]
    good, bad = (np.mean([reference.vectors[id] for id in ids], axis=0) for ids in (marked[:3], marked[3:]))
    for query, vector, gone in [
        ({"like_id": own, "same_patient": True, "relevant": marked[:3], "irrelevant": marked[3:]},
         (reference.vectors[own] + 0.75 * good - 0.15 * bad) / 1.6, [own, *marked[3:]]),
        ({"relevant": marked[:3] * 2}, good, marked[:3]),
    ]:  # fmt: skip
        among = set(reference.vectors) - set(gone)
        reference.check_knn(world.client.knn("cases", k=200, **query), like_vector=vector, k=200, among=among)
        assert {row.id for row in world.client.search("cases", k=200, **query)} == among


def test_feedback_keeps_amounts_fit_for_jeffrey(db, url, client):
    db.execute("create table cases (id int primary key, v vector(2))")
    db.execute("insert into cases values (1, '[1,0]'), (2, '[0,9]'), (3, '[1,0]')")
    client.attach("cases", embedding="v")
    drain(url)
    (found,) = client.knn("cases", like_id=1, irrelevant=[2], distance="jeffrey")
    assert found.distance == pytest.approx(DISTANCES["jeffrey"](np.array([1 / 0.85, 0]), np.array([1.0, 0])))


def test_marks_are_stored_for_each_query(db, url):
    world = World(db, 4).create(30)
    client, (query, other, a, b, c) = world.client, list(Reference(db).rows)[:5]
    for id, relevant in [(a, True), (b, True), (b, False), (c, True), (c, None)]:
        client.mark("cases", id, relevant, like_id=query)
    assert [client.marked("cases", relevant, like_id=query) for relevant in (True, False)] == [[a], [b]]
    assert client.marked("cases", True, like_id=other) == []
    db.execute("delete from cases where id = %s", [a])
    assert client.marked("cases", True, like_id=query) == []
    with refused("P0002", str(a)):
        client.mark("cases", a, True, like_id=query)


def test_a_users_own_distance(db, url):
    world = amounts(db, url, 80)
    db.execute("create function public.double(a vector, b vector) returns float8 immutable return 2 * (a <-> b)")
    db.execute("create function public.broken(a vector, b vector) returns float8 return 'NaN'::float8")
    db.execute("select cbidr.add_distance('double', 'double', metric => true), cbidr.add_distance('broken', 'broken')")
    query = {"like_vector": world.vector()}
    for operator in (world.client.knn, world.client.diverse):
        expected = [(row.id, 2 * row.distance) for row in operator("cases", **query)]
        assert [(row.id, row.distance) for row in operator("cases", distance="double", **query)] == expected
    assert len(world.client.pairs("cases", 1, distance="double")) == len(world.client.pairs("cases", 0.5)) > 0
    with refused("22000", "NaN"):
        world.client.search("cases", distance="broken", **query)
    with refused("42710", "cosine"):
        db.execute("select cbidr.add_distance('cosine', 'double')")
    db.execute("select cbidr.drop_distance('double')")
    with refused("42704", "double"):
        world.client.knn("cases", distance="double", **query)


def test_what_makes_no_sense_is_refused(db, url):
    world = amounts(db, url, 40)
    client, (a, b) = world.client, list(Reference(db).vectors)[:2]
    for state, naming, call in [
        ("22023", "negative", lambda: client.distance("jeffrey", [1, -1], [1, 1])),
        ("22023", "negative", lambda: client.knn("cases", like_vector=[-1] * 12, distance="jeffrey")),
        ("22000", "1.0e+30", lambda: client.distance("cosine", [1e30, 0], [1, 0])),
        ("22023", "concepts", lambda: client.fuse("cases", like_id=a, concepts=["x"])),
        ("22023", "-1", lambda: client.within("cases", -1, like_id=a)),
        ("22023", "NaN", lambda: client.pairs("cases", float("nan"))),
        ("22023", "both", lambda: client.knn("cases", like_id=a, relevant=[b], irrelevant=[b])),
        ("P0002", "-77", lambda: client.knn("cases", like_id=a, relevant=[-77])),
        ("54000", "1001", lambda: client.knn("cases", relevant=range(1001))),
        ("22023", "magic", lambda: client.fuse("cases", method="magic", like_id=a)),
        ("22023", "criteria", lambda: client.fuse("cases", [], like_id=a)),
        ("22023", "wieght", lambda: client.fuse("cases", [{"descriptor": "v", "wieght": 1}], like_id=a)),
        ("22023", "clinical", lambda: client.fuse("cases", like_id=a, clinical={"age": 3})),
        ("42704", "w", lambda: client.configure("cases", {"criteria": [{"descriptor": "w"}]})),
        ("42704", "knee", lambda: client.apply_preset("cases", "knee")),
    ]:
        with refused(state, naming):
            call()
    db.execute("update cases set v = %s where id = %s", [json.dumps([-1] * 12), b])
    drain(url)
    for call in (
        lambda: client.knn("cases", like_id=a, distance="jeffrey"),
        lambda: client.configure("cases", {"distance": "jeffrey"}),
    ):
        with refused("22023", "negative"):
            call()


@pytest.fixture
def twins(db, url, client):
    """Of many rows, only 7 and 8 have something to describe."""
    db.execute("create table cases (id int primary key, v vector(12))")
    db.execute("insert into cases select generate_series(1, 5000)")
    db.execute("update cases set v = array_fill(1, array[12]) where id in (7, 8)")
    client.attach("cases", embedding="v")
    drain(url)


def test_pairs_among_rows_that_mostly_lack_the_descriptor(client, twins):
    assert [(row.id_a, row.id_b) for row in client.pairs("cases", 1)] == [(7, 8)]


def test_a_huge_radius_holds_every_row(client, twins):
    for name, radius in itertools.product(["chebyshev", "canberra", "jeffrey"], 10.0 ** np.arange(18, 40)):
        assert [row.id for row in client.within("cases", radius, like_id=7, distance=name)] == [8], (name, radius)


def test_fuse_computes_nothing_from_a_void_vector(db, url, client, twins):
    db.execute("update cases set v = array_fill(-0.5, array[12]) where id = 9")
    drain(url)
    db.execute("delete from cases where id = 9")
    assert [row.id for row in client.fuse("cases", [{"descriptor": "v", "distance": "jeffrey"}], like_id=7)] == [8]


def test_pairs_reads_a_long_vector_out_of_toast_once(db, url):
    world = World(db, 5, 2048).create(60)
    drain(url)
    query = "select sum(idx_scan)::int from pg_stat_xact_all_tables where schemaname = 'pg_toast'"
    with db.transaction():
        before = one(db, query)
        assert world.client.pairs("cases", 0.1, distance="cosine")
        assert 50 < one(db, query) - before < 300


def test_feedback_reads_its_rows_in_one_statement(db, url):
    """Under a row policy, each statement lists all visible keys."""
    world = World(db, 6).create(100)
    drain(url)
    marked = list(Reference(db).vectors)[:50]
    db.execute("set track_functions = 'all'")
    with db.transaction():
        assert len(world.client.knn("cases", like_id=marked[1], relevant=marked)) == 10
        assert one(db, "select calls from pg_stat_xact_user_functions where funcname = 'vector_of_row'") == 1
    db.execute("update cases set v = %s where id = %s", [str(world.vector()), marked[0]])
    with refused("55000", "still waiting"):
        world.client.knn("cases", relevant=marked)
