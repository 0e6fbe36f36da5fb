"""Describes a query image that is not to join the collection."""

from cbidr_sql.sources import Source
from extractor_worker.decoder import Decoder
from extractor_worker.describing import Result, describe, load_extractors
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed, JobGone


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    ready, missing = load_extractors(engine, job.collection)
    if missing and not ready:
        raise missing
    query = "select image, frame, region from uploads where id = %s"
    row = engine.connection.execute(query, [job.id], binary=True).fetchone()
    if row is None:
        raise JobGone
    done: dict[int, list[Result]] = {}
    for descriptor, results in describe(
        {job.id: ready}, ready, lambda _: Source(*row), decoder, lambda d, _: done.get(d, [])
    ):
        done[descriptor] = results
        for result in results:
            if result.vector is None:
                raise JobFailed(result.cause or "the region holds no pixel")
            engine.call("store_upload", job.id, descriptor, result.vector)
