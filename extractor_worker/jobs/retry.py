"""Queues a collection's failed rows again."""

from cbidr_sql.sources.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    engine.call("retry_failures", job.collection)
