"""Takes a turn at a linked collection, because a user asked."""

from cbidr_sql.sources.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job
from extractor_worker.pacs.syncing import take_turn


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    take_turn(engine, job.collection)
