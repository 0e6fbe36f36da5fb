"""Folds the change log in, lets finished versions take over, and keeps the indexes current."""

from functools import partial

from psycopg import sql

from cbidr_sql.sources.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.index.storage import StoredIndex
from extractor_worker.jobs import Job

NEVER_FAILS = True
CHANGES_AT_ONCE = 20_000
WORTH_A_VACUUM = 2_000


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    if fold(engine, job.collection) >= WORTH_A_VACUUM:
        _vacuum(engine, job.collection, "log")
    engine.call("activate_versions", job.collection)
    if engine.rows("outgrown_fits", job.collection):
        engine.call("start_refits", job.collection, False)
    for descriptor, work in engine.rows("due_index_work", job.collection):
        with engine.connection.transaction():
            engine.call("lock_upkeep", job.collection)
            index = StoredIndex(engine, job.collection, descriptor)
            built = work == "build" or not index.pack()
            if built:
                index.build(partial(_report, job, engine))
        if built:  # index-only scans, and a tail without dead rows, need it now
            _vacuum(engine, descriptor, "tail", "axes", "slots", "blocks", "bounds", "profiles")


def fold(engine: Engine, collection: int) -> int:
    """Apply the log, and return how many entries it had."""
    folded = 0
    while True:
        with engine.connection.transaction():
            engine.call("lock_upkeep", collection)
            ids, changes = engine.call("take_changes", collection, CHANGES_AT_ONCE)
            moved = [id for id, change in zip(ids, changes, strict=True) if change != "label"]  # no index holds labels
            if moved and "all" not in changes:
                query = "select descriptor from indexes join descriptors on id = descriptor where collection = %s"
                for (descriptor,) in engine.connection.execute(query, [collection]).fetchall():
                    StoredIndex(engine, collection, descriptor).evict(moved)
            engine.call("apply_changes", collection, ids, changes)
        folded += len(ids)
        if len(ids) < CHANGES_AT_ONCE:
            return folded


def _report(job: Job, engine: Engine, share: float) -> None:
    """On a connection of its own, since the build's transaction shows nothing until it ends."""
    with Engine(engine.url) as other:
        job.report(other, share, "indexing")


def _vacuum(engine: Engine, owner: int, *kinds: str) -> None:
    """Before PostgreSQL 17 only a table's owner may; for others this is skipped, and autovacuum does it."""
    tables = sql.SQL(", ").join(sql.SQL(engine.call("store", kind, owner)) for kind in kinds)
    engine.connection.execute(sql.SQL("vacuum (analyze, skip_locked) {}").format(tables))
