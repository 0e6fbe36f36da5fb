"""A deleted patient's keys and values are in none of cbidr's tables after the next upkeep."""

import re

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.client import Client
from extractor_worker.jobs import evaluate
from tests.operations.furnishing import HIDDEN, HIDDEN_COMPONENT, OPEN
from tests.support.engine import drain, one

# An evaluation keeps the names of concepts, as the manual says.
THEIRS = "|".join(["(?<!TAG-2-)HIDDEN", re.escape(HIDDEN_COMPONENT + ","), *map(str, HIDDEN)])
DELETING = "delete from cases where ward = 'HIDDEN'"


@pytest.fixture
def db(furnished):
    with psycopg.connect(furnished, autocommit=True) as connection:
        connection.execute("select cbidr.unlink_pacs('linked')")
        yield connection


@pytest.fixture
def worker(furnished):
    return make_conninfo(furnished, user="daemon")


def traces(db, pattern=THEIRS):
    """The kinds of table that hold any."""
    query = "select schemaname || '.' || tablename, tablename from pg_tables where schemaname like 'cbidr%'"
    return {
        name.rstrip("_0123456789")
        for table, name in db.execute(query).fetchall()
        if one(db, f"select exists (select from {table} t where t::text ~ %s)", pattern)
    }


@pytest.mark.parametrize("first", ["", "select cbidr.add_descriptor('cases', 'v', renew => true)"])
def test_deleting(db, worker, first):
    assert traces(db) == {
        "vectors", "tail", "slots", "profiles", "skips", "pending", "log", "trained", "marks", "annotations",
        "readings", "reranks", "learned", "meta_learners", "evaluation_queries",
    }  # fmt: skip
    if first:  # which leaves a retired version for some minutes
        db.execute(f"select cbidr.drop_descriptor('cases', 'probe'); {first}")
        drain(worker)
        assert one(db, "select count(*) from cbidr_engine.descriptors where state = 'retired'") == 1
    db.execute(DELETING)
    drain(worker)
    assert traces(db) == set()

    sketches = "select count(value) from cbidr_store.blocks_1 b, jsonb_each_text(to_jsonb(b) - 'block')"
    assert one(db, sketches) == one(db, "select count(*) from cbidr_store.slots_1") <= len(OPEN)
    for view, left in (("annotations", 2), ("readings", 2), ("marks", 1)):
        assert one(db, f"select count(*) from cbidr_engine.{view}") == left
    assert one(db, "select sum(n::int) from cbidr_engine.models, jsonb_array_elements(parameters->'counts') n") == len(
        OPEN
    )
    assert len(Client(db).search("cases", like_id=OPEN[0], descriptor="auto")) == 10


def test_truncating(db, worker):
    db.execute("truncate cases")
    drain(worker)
    assert traces(db, f"{THEIRS}|PATIENT-|SEX-") == set()


def test_after_the_label_has_been_given_up(db, worker):
    db.execute("select cbidr.drop_descriptor('cases', 'probe'), cbidr.attach('cases', label => '')")
    db.execute(DELETING)
    drain(worker)
    assert traces(db) == set()


def test_during_an_evaluation(db, worker, monkeypatch):
    """It has read the rows, and stores its results only after their deletion has been folded in."""

    def render(summary):
        db.execute(DELETING)
        db.execute("call cbidr.wait('cases')")
        return ""

    monkeypatch.setattr(evaluate, "render", render)
    job = Client(db).submit("cases", "evaluate", {"folds": 2, "descriptors": ["v"]})
    drain(worker)
    assert one(db, "select count(distinct id) from cbidr.evaluation_queries where evaluation = %s", job) == len(OPEN)
    assert traces(db) == set()
