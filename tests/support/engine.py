"""Driving the real worker from a test."""

import time
from contextlib import contextmanager

import psycopg
import pytest

from extractor_worker.engine import Engine
from extractor_worker.index.storage import StoredIndex
from extractor_worker.loop import Lifetime, Worker


def drain(url):
    """Run a worker in this process until nothing is due, and fail if it had to put anything off."""
    work(url)
    with psycopg.connect(url) as db:
        assert db.execute("select kind, message from cbidr_engine.jobs where state = 'queued'").fetchall() == []


def work(url):
    Worker(url, threads=1, lifetime=Lifetime(idle_seconds=0)).run()


def build_index(url):
    """Index every descriptor, however few rows it has."""
    with Engine(url) as engine:
        engine.learn_vectors()
        for row in engine.connection.execute("select id, collection from descriptors").fetchall():
            with engine.connection.transaction():
                engine.call("lock_upkeep", row.collection)
                StoredIndex(engine, row.collection, row.id).build()


def one(db, query, *values):
    return db.execute(query, values or None).fetchall()[0][0]


@contextmanager
def counting_reads(db):
    """Fills a dict with the rows that PostgreSQL itself counts as read, by kind of stored table."""
    query = (
        "select split_part(relname, '_', 1), sum(seq_tup_read + coalesce(idx_tup_fetch, 0))::int "
        "from pg_stat_xact_user_tables where schemaname = 'cbidr_store' group by 1"
    )
    if one(db, "select cbidr_engine.has_citus()"):
        pytest.skip("the coordinator cannot count what its nodes read")
    reads = {}
    with db.transaction():
        before = dict(db.execute(query).fetchall())
        yield reads
        reads.update({kind: count - before[kind] for kind, count in db.execute(query)})


@contextmanager
def refused(sqlstate, naming):
    """The error has this SQLSTATE, names the offending value, and has a hint."""
    with pytest.raises(psycopg.Error) as caught:
        yield
    diagnosis = caught.value.diag
    assert (diagnosis.sqlstate, naming in diagnosis.message_primary) == (sqlstate, True), diagnosis.message_primary
    assert diagnosis.message_hint


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
