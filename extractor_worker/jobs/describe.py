"""Describes a few of a collection's rows."""

from psycopg import RawCursor

from cbidr_sql.sources import Source
from extractor_worker.decoder import Decoder
from extractor_worker.describing import Result, describe, load_extractors
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    rows = engine.rows("rows_of_job", job.collection, job.id)
    ready, missing = load_extractors(engine, job.collection, {d for row in rows for d in row.descriptors})
    query = "select source_sql(collection_for_worker(%s))"
    read = engine.connection.execute(query, [job.collection]).fetchall()[0][0]

    def source_of(id: int) -> Source | None:
        row = RawCursor(engine.connection).execute(read, [id], binary=True).fetchone()
        return None if row is None or row[0] is None else Source(*row)

    sources = ((row.id, source_of(row.id), row.descriptors) for row in rows if ready)
    for descriptor, results in describe(sources, ready, decoder):
        _store(job, engine, descriptor, results)
    if missing:
        raise missing


def give_up(job: Job, engine: Engine, cause: str) -> None:
    for row in engine.rows("rows_of_job", job.collection, job.id):
        for descriptor in row.descriptors:
            _store(job, engine, descriptor, [Result(row.id, cause=f"the worker met an error: {cause}")])


def _store(job: Job, engine: Engine, descriptor: int, results: list[Result]) -> None:
    engine.call(
        "store_results", job.collection, job.id, descriptor,
        [result.id for result in results], [result.vector for result in results],
        [result.cause for result in results],
    )  # fmt: skip
