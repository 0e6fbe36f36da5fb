"""Every search equals brute force in its own snapshot, while writers and workers run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.support.engine import build_index, drain, one, work
from tests.support.reference import Reference
from tests.support.world import World

LEVELS = ["read committed", "repeatable read", "serializable"]


@pytest.mark.parametrize("level", LEVELS)
def test_searches_among_writers_and_workers(db, url, level):
    world = World(db, seed=1).create(700)
    drain(url)
    build_index(url)
    done = threading.Event()

    def write(seed):
        commits = 0
        with psycopg.connect(url, autocommit=True) as connection:
            writer = World(connection, seed)
            writer.centres, writer.next_id = world.centres, seed * 1_000_000
            while not done.wait(0.01):
                with (
                    suppress(psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected),
                    connection.transaction(),
                ):
                    connection.execute(f"set transaction isolation level {level}")
                    writer.change(4)
                    commits += 1
        return commits

    def keep_working():
        while not done.is_set():
            work(url)

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, seed) for seed in (2, 3)]
        workers = [pool.submit(keep_working) for _ in range(2)]
        try:
            for _ in range(12):
                with db.transaction():
                    db.execute("set transaction isolation level repeatable read")
                    world.check(3)
        finally:
            done.set()
    assert min(writer.result() for writer in writers) > 5
    assert [worker.result() for worker in workers] == [None, None]

    drain(url)
    assert set(Reference(db).vectors) == {id for (id,) in db.execute("select id from cases where v is not null")}
    assert one(db, "select indexed from cbidr.status")
    world.check(10)


@pytest.mark.parametrize("level", LEVELS)
def test_a_writer_with_an_old_snapshot_leaves_no_old_descriptor(db, url, client, level):
    db.execute("create table cases (id int primary key, v vector(1))")
    client.attach("cases", embedding="v")
    db.execute("insert into cases values (1, '[1]'), (2, '[2]')")
    with psycopg.connect(url) as writer:
        writer.execute(f"set transaction isolation level {level}")
        writer.execute("select count(*) from cases")
        drain(url)  # the writer cannot see the descriptor made here
        writer.execute("update cases set v = '[9]' where id = 1")
        drain(url)
        assert [row.distance for row in client.knn("cases", like_vector=[0])] == [1, 2]
    assert [row.distance for row in client.knn("cases", like_vector=[0])] == [2]
    drain(url)
    assert [row.distance for row in client.knn("cases", like_vector=[0])] == [2, 9]


def test_a_transaction_sees_its_own_changes_and_a_rollback_leaves_none(db, url):
    world = World(db, seed=4).create(300)
    drain(url)
    build_index(url)
    query = {"like_vector": world.vector(), "clinical": world.clinical(0)}
    before = world.client.search("cases", **query)
    with db.transaction(force_rollback=True):
        world.change(60)
        world.check(8)
    assert world.client.search("cases", **query) == before
