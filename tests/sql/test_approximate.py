"""exact => false: nearly the same rows, for less reading, and always k of them."""

import numpy as np
import pytest

from tests.support.engine import build_index, counting_reads, drain
from tests.support.reference import Reference
from tests.support.world import World


@pytest.fixture
def world(db, url):
    world = World(db, seed=11, dimensions=100)
    world.centres *= 0.1  # clusters that lie apart would make the exact answer as cheap
    world.create(12_000)
    drain(url)
    return world


def test_it_finds_nearly_all_of_the_best_and_reads_less(db, world):
    recalls, rows_read = [], {True: 0, False: 0}
    for _ in range(12):
        image = {"like_vector": world.vector()}
        both = image | {"clinical": world.clinical(0), "weights": world.pick([[1, 1], [7, 3], [9, 1]])}
        for operator, query in [(world.client.knn, image), (world.client.search, both)]:
            found = {}
            for exact in rows_read:
                with counting_reads(db) as reads:
                    found[exact] = {row.id for row in operator("cases", exact=exact, **query)}
                rows_read[exact] += reads["bounds"] + reads["blocks"] + reads["slots"]
            recalls.append(len(found[True] & found[False]) / 10)
    assert np.mean(recalls) >= 0.97
    assert 0 < rows_read[False] < 0.8 * rows_read[True]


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
