"""exact => false: nearly the same rows, for less work, and always k of them."""

import numpy as np
import pytest

from tests.support.engine import build_index, drain, one
from tests.support.reference import Reference
from tests.support.world import World


@pytest.fixture
def world(db, url):
    world = World(db, seed=11, dimensions=100)
    world.centres *= 0.1  # clusters that lie apart would make it too easy
    world.create(12_000)
    drain(url)
    return world


def test_it_finds_nearly_all_of_the_best_without_sifting_the_blocks(db, world):
    calls = "select coalesce(sum(calls), 0) from pg_stat_xact_user_functions where funcname = %s"
    queries = []
    for _ in range(12):
        image = {"like_vector": world.vector()}
        both = image | {"clinical": world.clinical(0), "weights": world.pick([[1, 1], [7, 3], [9, 1]])}
        queries += [(world.client.knn, image), (world.client.search, both)]
    db.execute("set track_functions = 'pl'")
    with db.transaction():
        found = [{row.id for row in operator("cases", exact=False, **query)} for operator, query in queries]
        assert one(db, calls, "likely_rows") >= len(queries)
        assert one(db, calls, "sift") == 0
        best = [{row.id for row in operator("cases", **query)} for operator, query in queries]
        assert one(db, calls, "sift") >= len(queries)
    assert np.mean([len(a & b) / 10 for a, b in zip(found, best, strict=True)]) >= 0.97


def test_it_gives_k_live_selected_rows_with_their_true_distances(db, url):
    world = World(db, seed=12).create(1500)
    drain(url)
    build_index(url)
    world.change(60)
    reference = Reference(db)
    for _ in range(40):
        query = world.query(reference)
        for operator, more, value in [
            (world.client.knn, {}, "distance"),
            (world.client.search, {"clinical": world.clinical(0.1)}, "image_distance"),
        ]:
            exact = operator("cases", **query, **more)
            ungrouped = query | {"k": 5000, "group_by": None}
            every = {row.id: getattr(row, value) for row in operator("cases", **ungrouped, **more)}
            found = operator("cases", exact=False, **query, **more)
            assert len({row.id for row in found}) == len(exact)
            assert [getattr(row, value) for row in found] == [every[row.id] for row in found]
            assert all(0 <= getattr(row, "score", 0) <= 1 for row in found)
