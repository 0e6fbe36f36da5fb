"""Describes a query image that is not to join the collection."""

from cbidr_sql.sources import Source
from extractor_worker.decoder import Decoder
from extractor_worker.describing import describe, load_extractors
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    ready, missing = load_extractors(engine, job.collection)
    if missing and not ready:
        raise missing
    query = "select image, frame, region from uploads where id = %s"
    uploads = engine.connection.execute(query, [job.id], binary=True).fetchall()
    for descriptor, results in describe([(job.id, Source(*row), ready) for row in uploads], ready, decoder):
        for result in results:
            if result.vector is None:
                raise JobFailed(result.cause or "the region holds no pixel")
            engine.call("store_upload", job.id, descriptor, result.vector)


def give_up(job: Job, engine: Engine, cause: str) -> None:
    """Nothing is left behind; the job's failure tells the caller."""
