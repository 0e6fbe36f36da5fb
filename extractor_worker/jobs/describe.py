"""Describes a few of a collection's rows."""

from datetime import timedelta
from functools import partial

from cbidr_sql.sources.decoder import Decoder
from extractor_worker.describing import Result, describe, load_extractors, source_reader
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    results_of = partial(stored_results, engine)
    wanted = dict(engine.rows("rows_of_job", job.collection, job.id))
    ready, missing = load_extractors(engine, job.collection, {d for listed in wanted.values() for d in listed})
    for descriptor, results in describe(wanted, ready, source_reader(engine, job.collection), decoder, results_of):
        store(job, engine, descriptor, results)
    if missing:
        raise missing
    if any(entry.inputs for entry in ready.values()) and engine.rows("rows_of_job", job.collection, job.id):
        job.postpone(engine, None, timedelta(seconds=1))  # an input is still with another job


def give_up(job: Job, engine: Engine, cause: str) -> None:
    for row in engine.rows("rows_of_job", job.collection, job.id):
        for descriptor in row.descriptors:
            store(job, engine, descriptor, [Result(row.id, cause=f"the worker met an error: {cause}")])


def stored_results(engine: Engine, descriptor: int, ids: list[int]) -> list[Result]:
    return [Result(*row) for row in engine.rows("results_of", descriptor, ids)]


def store(job: Job, engine: Engine, descriptor: int, results: list[Result]) -> None:
    engine.call(
        "store_results", job.collection, job.id, descriptor,
        [result.id for result in results], [result.vector for result in results],
        [result.cause for result in results],
    )  # fmt: skip
