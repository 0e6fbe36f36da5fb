"""The short cuts of the operators that scan: an embedding read in place, and the sketches and batches of pairs."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from tests.support.engine import counting_reads, drain, one
from tests.support.reference import Reference
from tests.support.world import SHAPES, World

CRITERIA = [{"descriptor": "v"}, {"descriptor": "v", "distance": "cosine"}, {"descriptor": "clinical"}]


@pytest.fixture
def world(db, url):
    world = World(db, 7).create(150)
    db.execute("update cases set note = 'label ' || abs(id) % 3 where id % 10 <> 0")
    drain(url)
    world.client.attach("cases", label="note")
    world.change(20)
    return world


def test_an_embedding_read_in_place_gives_the_answers_of_its_stored_copy(db, world):
    reference = Reference(db)
    queries = [world.query(reference) | {"clinical": world.clinical(0)} for _ in range(6)]

    def answers():
        with counting_reads(db) as reads:
            fused = [world.client.fuse("cases", CRITERIA, **query) for query in queries]
        world.check(6, distance="cosine")
        return [[(row.id, round(row.score, 9), row.distances) for row in rows] for rows in fused], reads["vectors"]

    in_place, few = answers()
    db.execute("alter table cases add long text storage external; update cases set long = repeat('x', 3000)")
    stored, many = answers()
    assert (in_place == stored, any(in_place), few < 20, many > 600) == (True, True, True, True)


def test_parallel_workers_keep_each_rows_values_together(db, url):
    world = World(db, 11, 200).create(1500)
    db.execute("update cases set note = 'label ' || abs(id) % 3")
    drain(url)
    world.client.attach("cases", label="note")
    query = {"like_vector": world.vector(), "clinical": world.clinical(0)}

    def answers():
        fused = world.client.fuse("cases", CRITERIA, **query)
        return [row.id for row in fused], [row.ids for row in world.client.diagnose("cases", **query)]

    alone = answers()
    db.execute("set min_parallel_table_scan_size = 0; set cpu_operator_cost = 1; set parallel_leader_participation = 0")
    db.execute("load 'auto_explain'; set auto_explain.log_min_duration = 0; set auto_explain.log_level = notice")
    db.execute("set auto_explain.log_nested_statements = on")
    plans = []
    db.add_notice_handler(lambda notice: plans.append(notice.message_primary))
    assert answers() == alone
    assert sum("Partial" in plan and "array_agg" in plan for plan in plans) >= 2


def test_diagnose_scores_a_sample_first_and_loses_no_case(db, url):
    world = World(db, 12).create(900)
    db.execute("update cases set note = 'label ' || abs(id) % 2")
    drain(url)
    world.client.attach("cases", label="note")
    label_of = dict(db.execute("select id, note from cases").fetchall())
    for weights in ([1, 1], [9, 1], [1, 0], [0, 1]):
        query = {"like_vector": world.vector(), "clinical": world.clinical(0.5), "weights": weights}
        ranked = [row.id for row in world.client.search("cases", k=900, **query)]
        found = {row.label: row.ids for row in world.client.diagnose("cases", k=5, **query)}
        assert found == {label: [id for id in ranked if label_of[id] == label][:5] for label in set(label_of.values())}


def test_a_refused_embedding_is_no_alternative(db, url, world):
    db.execute("insert into cases (id, v) values (9000, array_fill(1e30, array[24]))")
    drain(url)
    found = world.client.fuse("cases", CRITERIA[:2], like_vector=world.vector(), k=1000)
    assert len(found) == one(db, "select count(v) - 1 from cases")
    assert 9000 not in [row.id for row in found]


def test_diagnose_without_a_calibration_hears_the_selected_rows_alone(db, world):
    reference = Reference(db)
    query = {"like_vector": world.vector(), "clinical": world.clinical(0), "filter": {"sex": "f"}}
    ranked = [row for row in world.client.search("cases", k=1000, **query) if reference.rows[row.id]["note"]]
    labels = np.array([reference.rows[row.id]["note"] for row in ranked])
    squares, clinical = np.array([(row.image_distance**2, row.clinical_distance) for row in ranked]).T
    logits = [
        (logsumexp(-20 * squares[own] / squares.mean()) + logsumexp(-2 * clinical[own])) / 2
        for own in labels == np.unique(labels)[:, None]
    ]
    found = sorted(world.client.diagnose("cases", k=3, **query), key=lambda row: row.label)
    np.testing.assert_allclose([row.probability for row in found], 0.95 * softmax(logits) + 0.05 / 3, atol=1e-6)
    for row in found:
        assert row.ids == [match.id for match, label in zip(ranked, labels, strict=True) if label == row.label][:3]


def check_pairs(db, name, place):
    """With a radius that is exactly the distance of the pair at that place. Tells whether sketches served."""
    every = f"""
        select a.id, b.id, cbidr_engine.{name}(a.v, b.v) from cases a join cases b on a.id < b.id
        where a.v is not null and b.v is not null order by 3, 1, 2 limit 5000"""
    closest = db.execute(every).fetchall()
    radius = closest[place][2]
    calls = "select coalesce(sum(calls), 0) from pg_stat_xact_user_functions where funcname = 'all_pairs'"
    db.execute("set track_functions = 'all'")
    with db.transaction():
        before = one(db, calls)
        found = db.execute("select * from cbidr.pairs('cases', %s, distance => %s)", [radius, name]).fetchall()
        assert found[: len(closest)] == [pair for pair in closest if pair[2] <= radius], name
        return one(db, calls) == before


@pytest.mark.parametrize("shape", SHAPES)
def test_no_sketch_drops_a_pair(db, url, shape):
    """In so few dimensions a projection loses nothing, so the last pair lies at the very edge."""
    World(db, 8, 6, shape).create(320)
    drain(url)
    sketched = [check_pairs(db, name, 60) for name in ("euclidean", "squared_euclidean", "cosine", "cityblock")]
    assert all(sketched) or shape not in ("clusters", "tiny")


def test_sketches_of_long_vectors_with_a_component_that_could_underflow(db, url):
    World(db, 9, 100).create(400)
    db.execute("update cases set v = (array[1e-37 * id] || (v::real[])[2:])::vector where v is not null")
    drain(url)
    assert [check_pairs(db, name, 30) for name in ("euclidean", "cosine")] == [True, True]


def test_pairs_across_batches(db, url):
    World(db, 10, 4000).create(130)
    drain(url)
    assert not check_pairs(db, "cityblock", 300)
