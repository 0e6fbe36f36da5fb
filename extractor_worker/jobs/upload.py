"""Describes a query image that is not to join the collection."""

from datetime import timedelta

from cbidr_sql.errors import Unavailable
from cbidr_sql.sources import Source
from cbidr_sql.sources.decoder import Decoder
from extractor_worker.describing import Result, describe, load_extractors
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed, JobGone


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    if engine.call("default_is_being_fitted", job.collection):
        return job.postpone(engine, None, timedelta(seconds=1))
    ready, missing = load_extractors(engine, job.collection)
    if not ready:
        raise missing or JobFailed("the collection's descriptors are fitted on its images, and none has been yet")
    query = "select image, frame, region from uploads where id = %s"
    row = engine.connection.execute(query, [job.id], binary=True).fetchone()
    if row is None:
        raise JobGone
    done: dict[int, list[Result]] = {}
    try:
        for descriptor, results in describe(
            {job.id: ready}, ready, lambda _: Source(*row), decoder, lambda d, _: done.get(d, [])
        ):
            done[descriptor] = results
    except Unavailable as error:
        missing = error
    found = {descriptor: result for descriptor, results in done.items() for result in results}
    if all(result.vector is None for result in found.values()):
        cause = next((result.cause for result in found.values() if result.cause), None)
        raise missing if missing and not cause else JobFailed(cause or "there is nothing to describe in it")
    for descriptor, result in found.items():
        engine.call("store_upload", job.id, descriptor, result.vector, result.cause)
